#include "gate/runtime.h"

#define POOL_RESERVED_NOW 5
#define POOL_USED_NOW 7

struct lazy_function {
    const char *symbols[RUNTIME_COUNT];
    _Atomic(void *) functions[RUNTIME_COUNT];
};

static void *find(struct lazy_function *lazy_function, enum runtime runtime)
{
    const char *symbol = lazy_function->symbols[runtime];

    return symbol ? hooks_runtime_function(runtime, symbol, &lazy_function->functions[runtime])
                  : NULL;
}

int runtime_current_ordinal(enum runtime runtime)
{
    static struct lazy_function lazy_function = {.symbols = {"hipGetDevice", "cuCtxGetDevice"}};
    int (*get)(int *) = find(&lazy_function, runtime);
    int ordinal = -1;

    return get && get(&ordinal) == STATUS_SUCCESS ? ordinal : -1;
}

bool runtime_pci_address(enum runtime runtime, int ordinal, char *address, int size)
{
    static struct lazy_function lazy_function = {
        .symbols = {"hipDeviceGetPCIBusId", "cuDeviceGetPCIBusId"}};
    int (*get)(char *, int, int) = find(&lazy_function, runtime);

    return get && get(address, size, ordinal) == STATUS_SUCCESS;
}

void *runtime_cuda_current_context(void)
{
    static struct lazy_function lazy_function = {.symbols = {NULL, "cuCtxGetCurrent"}};
    int (*get)(void **) = find(&lazy_function, RUNTIME_CUDA);
    void *context = NULL;

    return get && get(&context) == STATUS_SUCCESS ? context : NULL;
}

bool runtime_cuda_primary_active(int ordinal)
{
    static struct lazy_function lazy_function = {.symbols = {NULL, "cuDevicePrimaryCtxGetState"}};
    int (*get)(int, unsigned *, int *) = find(&lazy_function, RUNTIME_CUDA);
    unsigned flags;
    int active = 1;

    return !get || get(ordinal, &flags, &active) != STATUS_SUCCESS || active;
}

int runtime_hip_version(void)
{
    static struct lazy_function lazy_function = {.symbols = {"hipRuntimeGetVersion", NULL}};
    int (*get)(int *) = find(&lazy_function, RUNTIME_HIP);
    int version = 0;

    return get && get(&version) == STATUS_SUCCESS ? version : 0;
}

void runtime_forget_error(enum runtime runtime)
{
    static struct lazy_function lazy_function = {.symbols = {"hipGetLastError", NULL}};
    int (*take)(void) = find(&lazy_function, runtime);

    if (take)
        take();
}

void runtime_record_out_of_memory(enum runtime runtime)
{
    static struct lazy_function lazy_function = {.symbols = {"hipMalloc", NULL}};
    int (*allocate)(void **, size_t) = find(&lazy_function, runtime);
    void *unused = NULL;

    if (allocate)
        allocate(&unused, (size_t)1 << 60);
}

void *runtime_current_pool(enum runtime runtime, int ordinal)
{
    static struct lazy_function lazy_function = {
        .symbols = {"hipDeviceGetMemPool", "cuDeviceGetMemPool"}};
    int (*get)(void **, int) = find(&lazy_function, runtime);
    void *pool = NULL;

    return get && get(&pool, ordinal) == STATUS_SUCCESS ? pool : NULL;
}

bool runtime_pool_usage(enum runtime runtime, void *pool, struct pool_usage *usage)
{
    static struct lazy_function lazy_function = {
        .symbols = {"hipMemPoolGetAttribute", "cuMemPoolGetAttribute"}};
    int (*get)(void *, int, int64_t *) = find(&lazy_function, runtime);

    return get && get(pool, POOL_RESERVED_NOW, &usage->reserved_bytes) == STATUS_SUCCESS &&
           get(pool, POOL_USED_NOW, &usage->used_bytes) == STATUS_SUCCESS;
}

void runtime_trim_pool(enum runtime runtime, void *pool)
{
    static struct lazy_function lazy_function = {
        .symbols = {"hipMemPoolTrimTo", "cuMemPoolTrimTo"}};
    int (*trim)(void *, size_t) = find(&lazy_function, runtime);

    if (trim)
        trim(pool, 0);
}
