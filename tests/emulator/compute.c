/* The part of the stand-in runtimes that takes no memory: counting cards, copies and kernels. */
#include <stdio.h>
#include <string.h>

#include "api.h"

int API(hipInit, cuInit)(unsigned flags)
{
    return link_card(0) < 0 ? NO_DEVICE : OK;
}

int API(hipGetDeviceCount, cuDeviceGetCount)(int *count)
{
    for (*count = 0; link_card(*count) >= 0;)
        ++*count;
    return *count ? OK : NO_DEVICE;
}

int API(hipDeviceGet, cuDeviceGet)(int *device, int ordinal)
{
    *device = ordinal;
    return link_card(ordinal) < 0 ? INVALID_DEVICE : OK;
}

int API(hipMemcpyHtoD, cuMemcpyHtoD_v2)(void *to, const void *from, size_t size)
{
    return driver_write(to, from, size);
}

int API(hipMemcpyDtoH, cuMemcpyDtoH_v2)(void *to, void *from, size_t size)
{
    return driver_read(from, to, size);
}

/* A kernel is just its name. As on a real GPU, its fault shows only in the next call. */
int API(hipModuleLaunchKernel, cuLaunchKernel)(const char *kernel)
{
    int status = driver_status();

    if (status == OK && strcmp(kernel, "illegal-access") == 0)
        driver_poison();
    if (status == OK && strcmp(kernel, "aperture-violation") == 0) {
        fprintf(stderr, ":0:rocdevice.cpp :2992: Callback: Queue 0x0 aborting with error : "
                        "HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION: The agent attempted to access "
                        "memory beyond the largest legal address. code: 0x29\n");
        link_abort();
    }
    return status;
}

static const char *name_of(int status)
{
    switch (status) {
    case OUT_OF_MEMORY:
        return API("hipErrorOutOfMemory", "CUDA_ERROR_OUT_OF_MEMORY");
    case NO_DEVICE:
        return API("hipErrorNoDevice", "CUDA_ERROR_NO_DEVICE");
    case INVALID_DEVICE:
        return API("hipErrorInvalidDevice", "CUDA_ERROR_INVALID_DEVICE");
    case ILLEGAL_ADDRESS:
        return API("hipErrorIllegalAddress", "CUDA_ERROR_ILLEGAL_ADDRESS");
    case LAUNCH_FAILED:
        return API("hipErrorLaunchFailure", "CUDA_ERROR_LAUNCH_FAILED");
    default:
        return API("hipErrorUnknown", "CUDA_ERROR_UNKNOWN");
    }
}

#ifdef EMULATE_CUDA

int cuGetErrorName(int status, const char **name)
{
    *name = name_of(status);
    return OK;
}

#else

const char *hipGetErrorName(int status)
{
    return name_of(status);
}

#endif
