#include "gate/runtime.h"

#define POOL_RESERVED_NOW 5
#define POOL_USED_NOW 7

/* Finds the runtime's variant of a function, or NULL. `cache` has an entry for each runtime. */
static void *find(enum runtime runtime, const char *hip, const char *cuda, _Atomic(void *) *cache)
{
    const char *symbol = runtime == RUNTIME_HIP ? hip : cuda;

    return symbol ? hooks_runtime_function(runtime, symbol, &cache[runtime]) : NULL;
}

int runtime_current_ordinal(enum runtime runtime)
{
    static _Atomic(void *) cache[RUNTIME_COUNT];
    int (*get)(int *) = find(runtime, "hipGetDevice", "cuCtxGetDevice", cache);
    int ordinal = -1;

    return get && get(&ordinal) == STATUS_SUCCESS ? ordinal : -1;
}

bool runtime_pci_address(enum runtime runtime, int ordinal, char *address, int size)
{
    static _Atomic(void *) cache[RUNTIME_COUNT];
    int (*get)(char *, int, int) =
        find(runtime, "hipDeviceGetPCIBusId", "cuDeviceGetPCIBusId", cache);

    return get && get(address, size, ordinal) == STATUS_SUCCESS;
}

void *runtime_cuda_current_context(void)
{
    static _Atomic(void *) cache[RUNTIME_COUNT];
    int (*get)(void **) = find(RUNTIME_CUDA, NULL, "cuCtxGetCurrent", cache);
    void *context = NULL;

    return get && get(&context) == STATUS_SUCCESS ? context : NULL;
}

bool runtime_cuda_primary_active(int ordinal)
{
    static _Atomic(void *) cache[RUNTIME_COUNT];
    int (*get)(int, unsigned *, int *) =
        find(RUNTIME_CUDA, NULL, "cuDevicePrimaryCtxGetState", cache);
    unsigned flags;
    int active = 1;

    return !get || get(ordinal, &flags, &active) != STATUS_SUCCESS || active;
}

int runtime_hip_version(void)
{
    static _Atomic(void *) cache[RUNTIME_COUNT];
    int (*get)(int *) = find(RUNTIME_HIP, "hipRuntimeGetVersion", NULL, cache);
    int version = 0;

    return get && get(&version) == STATUS_SUCCESS ? version : 0;
}

void runtime_forget_error(enum runtime runtime)
{
    static _Atomic(void *) cache[RUNTIME_COUNT];
    int (*take)(void) = find(runtime, "hipGetLastError", NULL, cache);

    if (take)
        take();
}

void runtime_record_out_of_memory(enum runtime runtime)
{
    static _Atomic(void *) cache[RUNTIME_COUNT];
    int (*allocate)(void **, size_t) = find(runtime, "hipMalloc", NULL, cache);
    void *unused = NULL;

    if (allocate)
        allocate(&unused, (size_t)1 << 60);
}

void *runtime_current_pool(enum runtime runtime, int ordinal)
{
    static _Atomic(void *) cache[RUNTIME_COUNT];
    int (*get)(void **, int) = find(runtime, "hipDeviceGetMemPool", "cuDeviceGetMemPool", cache);
    void *pool = NULL;

    return get && get(&pool, ordinal) == STATUS_SUCCESS ? pool : NULL;
}

bool runtime_pool_usage(enum runtime runtime, void *pool, struct pool_usage *usage)
{
    static _Atomic(void *) cache[RUNTIME_COUNT];
    int (*get)(void *, int, int64_t *) =
        find(runtime, "hipMemPoolGetAttribute", "cuMemPoolGetAttribute", cache);

    return get && get(pool, POOL_RESERVED_NOW, &usage->reserved_bytes) == STATUS_SUCCESS &&
           get(pool, POOL_USED_NOW, &usage->used_bytes) == STATUS_SUCCESS;
}

void runtime_trim_pool(enum runtime runtime, void *pool)
{
    static _Atomic(void *) cache[RUNTIME_COUNT];
    int (*trim)(void *, size_t) = find(runtime, "hipMemPoolTrimTo", "cuMemPoolTrimTo", cache);

    if (trim)
        trim(pool, 0);
}
