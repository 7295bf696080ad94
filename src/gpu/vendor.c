#include "gpu/vendor.h"

#include <dlfcn.h>

#include "gpu/backend.h"

static struct {
    int (*retain_context)(void **context, int device);
    int (*set_context)(void *context);
    int (*error_name)(int status, const char **name);
} cuda;

static int load_hip(void)
{
    static const struct backend_symbol symbols[] = {
        {"hipInit", &vendor_hip.init},
        {"hipGetDeviceCount", &vendor_hip.count},
        {"hipDeviceGet", &vendor_hip.device},
        {"hipDeviceGetPCIBusId", &vendor_hip.address},
        {"hipMalloc", &vendor_hip.allocate},
        {"hipMemcpyHtoD", &vendor_hip.write},
        {"hipMemcpyDtoH", &vendor_hip.read},
        {"hipSetDevice", &vendor_hip.enter},
        {"hipGetErrorName", &vendor_hip.status_name},
    };

    return backend_bind_rocm("libamdhip64", symbols, COUNT_OF(symbols));
}

static int load_cuda(void)
{
    static const struct backend_symbol symbols[] = {
        {"cuInit", &vendor_cuda.init},
        {"cuDeviceGetCount", &vendor_cuda.count},
        {"cuDeviceGet", &vendor_cuda.device},
        {"cuDeviceGetPCIBusId", &vendor_cuda.address},
        {"cuMemAlloc_v2", &vendor_cuda.allocate},
        {"cuMemcpyHtoD_v2", &vendor_cuda.write},
        {"cuMemcpyDtoH_v2", &vendor_cuda.read},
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

struct vendor vendor_hip = {.name = "hip", .load = load_hip};
struct vendor vendor_cuda = {
    .name = "cuda", .load = load_cuda, .enter = enter_cuda, .status_name = name_cuda_status};
