#include "gpu/vendor.h"

#include <dlfcn.h>

#include "gpu/backend.h"

static struct {
    struct vendor_calls calls;
    int (*set_device)(int device);
    const char *(*error_name)(int status);
} hip;

static struct {
    struct vendor_calls calls;
    int (*retain_context)(void **context, int device);
    int (*set_context)(void *context);
    int (*error_name)(int status, const char **name);
} cuda;

static int load_hip(void)
{
    static const struct backend_symbol symbols[] = {
        {"hipInit", &hip.calls.init},         {"hipGetDeviceCount", &hip.calls.count},
        {"hipDeviceGet", &hip.calls.device},  {"hipDeviceGetPCIBusId", &hip.calls.address},
        {"hipMalloc", &hip.calls.allocate},   {"hipMemcpyHtoD", &hip.calls.write},
        {"hipMemcpyDtoH", &hip.calls.read},   {"hipSetDevice", &hip.set_device},
        {"hipGetErrorName", &hip.error_name},
    };

    return backend_bind_rocm("libamdhip64", symbols, COUNT_OF(symbols));
}

static int enter_hip(int device)
{
    return hip.set_device(device);
}

static const char *name_hip_status(int status)
{
    return hip.error_name(status);
}

static int load_cuda(void)
{
    static const struct backend_symbol symbols[] = {
        {"cuInit", &cuda.calls.init},
        {"cuDeviceGetCount", &cuda.calls.count},
        {"cuDeviceGet", &cuda.calls.device},
        {"cuDeviceGetPCIBusId", &cuda.calls.address},
        {"cuMemAlloc_v2", &cuda.calls.allocate},
        {"cuMemcpyHtoD_v2", &cuda.calls.write},
        {"cuMemcpyDtoH_v2", &cuda.calls.read},
        {"cuDevicePrimaryCtxRetain", &cuda.retain_context},
        {"cuCtxSetCurrent", &cuda.set_context},
        {"cuGetErrorName", &cuda.error_name},
    };
    void *library = dlopen("libcuda.so.1", RTLD_NOW);

    if (!library)
        return error_set(GPUGATE_EDEVICE, "%s", dlerror());
    return backend_bind(library, symbols, COUNT_OF(symbols));
}

static int enter_cuda(int device)
{
    void *context = NULL;
    int status = cuda.retain_context(&context, device);

    return status ? status : cuda.set_context(context);
}

static const char *name_cuda_status(int status)
{
    const char *name = NULL;

    return cuda.error_name(status, &name) == 0 ? name : "an unknown error";
}

const struct vendor vendor_hip = {"hip", load_hip, &hip.calls, enter_hip, name_hip_status};
const struct vendor vendor_cuda = {"cuda", load_cuda, &cuda.calls, enter_cuda, name_cuda_status};
