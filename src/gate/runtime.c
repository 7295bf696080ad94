#include "gate/runtime.h"

#define POOL_RESERVED_NOW 5
#define POOL_USED_NOW 7

struct helper {
    const char *symbols[RUNTIME_COUNT];
    _Atomic(void *) functions[RUNTIME_COUNT];
};

static void *find(struct helper *helper, enum runtime runtime)
{
    const char *symbol = helper->symbols[runtime];

    return symbol ? hooks_runtime_function(runtime, symbol, &helper->functions[runtime]) : NULL;
}

int runtime_current_device(enum runtime runtime)
{
    static struct helper helper = {.symbols = {"hipGetDevice", "cuCtxGetDevice"}};
    int (*get)(int *) = find(&helper, runtime);
    int device = -1;

    return get && get(&device) == STATUS_SUCCESS ? device : -1;
}

bool runtime_pci_address(enum runtime runtime, int device, char *address, int size)
{
    static struct helper helper = {.symbols = {"hipDeviceGetPCIBusId", "cuDeviceGetPCIBusId"}};
    int (*get)(char *, int, int) = find(&helper, runtime);

    return get && get(address, size, device) == STATUS_SUCCESS;
}

void *runtime_cuda_current_context(void)
{
    static struct helper helper = {.symbols = {NULL, "cuCtxGetCurrent"}};
    int (*get)(void **) = find(&helper, RUNTIME_CUDA);
    void *context = NULL;

    return get && get(&context) == STATUS_SUCCESS ? context : NULL;
}

bool runtime_cuda_primary_active(int device)
{
    static struct helper helper = {.symbols = {NULL, "cuDevicePrimaryCtxGetState"}};
    int (*get)(int, unsigned *, int *) = find(&helper, RUNTIME_CUDA);
    unsigned flags;
    int active = 1;

    return !get || get(device, &flags, &active) != STATUS_SUCCESS || active;
}

int runtime_hip_version(void)
{
    static struct helper helper = {.symbols = {"hipRuntimeGetVersion", NULL}};
    int (*get)(int *) = find(&helper, RUNTIME_HIP);
    int version = 0;

    return get && get(&version) == STATUS_SUCCESS ? version : 0;
}

void runtime_forget_error(enum runtime runtime)
{
    static struct helper helper = {.symbols = {"hipGetLastError", NULL}};
    int (*take)(void) = find(&helper, runtime);

    if (take)
        take();
}

void runtime_record_out_of_memory(enum runtime runtime)
{
    static struct helper helper = {.symbols = {"hipMalloc", NULL}};
    int (*allocate)(void **, size_t) = find(&helper, runtime);
    void *never = NULL;

    if (allocate)
        allocate(&never, (size_t)1 << 60);
}

void *runtime_device_pool(enum runtime runtime, int device)
{
    static struct helper helper = {.symbols = {"hipDeviceGetMemPool", "cuDeviceGetMemPool"}};
    int (*get)(void **, int) = find(&helper, runtime);
    void *pool = NULL;

    return get && get(&pool, device) == STATUS_SUCCESS ? pool : NULL;
}

bool runtime_pool_usage(enum runtime runtime, void *pool, struct pool_usage *usage)
{
    static struct helper helper = {.symbols = {"hipMemPoolGetAttribute", "cuMemPoolGetAttribute"}};
    int (*get)(void *, int, int64_t *) = find(&helper, runtime);

    return get && get(pool, POOL_RESERVED_NOW, &usage->reserved_bytes) == STATUS_SUCCESS &&
           get(pool, POOL_USED_NOW, &usage->used_bytes) == STATUS_SUCCESS;
}

void runtime_trim_pool(enum runtime runtime, void *pool)
{
    static struct helper helper = {.symbols = {"hipMemPoolTrimTo", "cuMemPoolTrimTo"}};
    int (*trim)(void *, size_t) = find(&helper, runtime);

    if (trim)
        trim(pool, 0);
}
