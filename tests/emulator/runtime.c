/*
 * A stand-in for libamdhip64, or with EMULATE_CUDA for libcuda. It computes nothing. For HIP it has
 * only what the tests of admission need: the real HIP serves those of the gate's other hooks.
 */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"

static _Thread_local int current = API(0, -1);
static _Thread_local int last_error;

static int done(int status)
{
    last_error = status != OK ? status : last_error;
    return status;
}

static int allocate(void **out, size_t size)
{
    return done(current < 0 ? INVALID_CONTEXT : driver_allocate(current, size, out));
}

int API(hipGetDevice, cuCtxGetDevice)(int *device)
{
    link_notice_reset();
    *device = current;
    return current < 0 ? INVALID_CONTEXT : OK;
}

int API(hipDeviceGetPCIBusId, cuDeviceGetPCIBusId)(char *address, int size, int device)
{
    struct description description;

    if (!link_describe(link_card(device), &description))
        return INVALID_DEVICE;
    snprintf(address, (size_t)size, "%s", description.address);
#ifdef EMULATE_CUDA
    for (char *at = address; *at; at++) /* as NVIDIA's driver does */
        *at = (char)toupper(*at);
#endif
    return OK;
}

int API(hipMemGetInfo, cuMemGetInfo_v2)(size_t *available, size_t *total)
{
    struct description description = {0};
    int status = driver_attach(current);

    link_describe(link_card(current), &description);
    *available = description.total - description.used;
    *total = description.total;
    return done(status);
}

/* The image is just the size of the code. */
int API(hipModuleLoadData, cuModuleLoadData)(void **module, const size_t *image)
{
    int status = driver_open_context(current);

    *module = NULL;
    return done(status == OK ? driver_take_hidden(current, *image) : status);
}

int API(hipMalloc, cuMemAlloc_v2)(void **out, size_t size)
{
    return allocate(out, size);
}

int API(hipFree, cuMemFree_v2)(void *pointer)
{
    return done(driver_free(pointer));
}

int API(hipStreamSynchronize, cuStreamSynchronize)(void *stream)
{
    return driver_synchronize();
}

int API(hipMemCreate, cuMemCreate)(void **out, size_t size, const void *where, uint64_t flags)
{
    int device = ((const properties *)where)->location_id;
#ifndef EMULATE_CUDA
    int version;

    if (hipRuntimeGetVersion(&version) == OK && version < 50600000)
        device = ((const early_properties *)where)->location_id;
#endif
    return done(driver_allocate(device, size, out));
}

int API(hipMemRelease, cuMemRelease)(void *handle)
{
    return driver_free(handle);
}

int API(hipMemMap, cuMemMap)(void *address, size_t size, size_t offset, void *handle,
                             uint64_t flags)
{
    return driver_map(address, size, handle);
}

int API(hipMemUnmap, cuMemUnmap)(void *address, size_t size)
{
    return driver_unmap(address, size);
}

int API(hipMemRetainAllocationHandle, cuMemRetainAllocationHandle)(void **out, void *address)
{
    return driver_retain(address, out);
}

#ifdef EMULATE_CUDA

static char contexts[DEVICES_MAX][2]; /* the primary one, and one that was created */
static _Thread_local char *current_context;
static int primary_references[DEVICES_MAX];

int cuCtxSetCurrent(void *context)
{
    current_context = context;
    current = context ? (int)((current_context - contexts[0]) / 2) : -1;
    return OK;
}

int cuCtxGetCurrent(void **context)
{
    *context = current_context;
    return OK;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    int status = driver_open_context(device);

    if (status == OK) {
        primary_references[device]++;
        *context = &contexts[device][0];
    }
    return status;
}

int cuDevicePrimaryCtxRelease_v2(int device)
{
    if (--primary_references[device] == 0)
        driver_close_context(device);
    return OK;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active)
{
    *flags = 0;
    *active = primary_references[device] > 0;
    return OK;
}

int cuCtxCreate_v4(void **context, void *parameters, unsigned flags, int device)
{
    int status = driver_open_context(device);

    if (status == OK)
        cuCtxSetCurrent(*context = &contexts[device][1]);
    return status;
}

int cuCtxCreate_v2(void **context, unsigned flags, int device)
{
    return cuCtxCreate_v4(context, NULL, flags, device);
}

int cuCtxDestroy_v2(void *context)
{
    cuCtxSetCurrent(context);
    driver_close_context(current);
    return cuCtxSetCurrent(NULL);
}

int cuDriverGetVersion(int *version)
{
    *version = 12080;
    return OK;
}

#else

int hipSetDevice(int device)
{
    if (link_card(device) < 0)
        return done(link_card(0) < 0 ? NO_DEVICE : INVALID_DEVICE);
    current = device;
    return OK;
}

int hipDeviceReset(void)
{
    if (driver_status() == OK)
        driver_close_context(current);
    return done(driver_status());
}

/* As in HIP 7, an error stays until it is asked for. */
int hipGetLastError(void)
{
    int error = last_error;

    last_error = OK;
    return driver_status() == OK ? error : driver_status();
}

int hipRuntimeGetVersion(int *version)
{
    const char *chosen = getenv("EMULATED_HIP_VERSION");

    *version = chosen ? (int)strtol(chosen, NULL, 10) : 70051831;
    return OK;
}

int hipStreamQuery(void *stream)
{
    return done(driver_open_context(current));
}

#endif
