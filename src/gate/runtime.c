#include "gate/runtime.h"

#include "util/clock.h"

#define POOL_RESERVED_NOW 5
#define POOL_USED_NOW 7
#define NOT_READY 600
#define STREAM_PATIENCE_MS 10000

void *runtime_find(struct runtime runtime, struct runtime_function *function)
{
    const char *name = function->names[runtime.api];
    _Atomic(void *) *found = &function->found[runtime.api][runtime.copy];

    if (name && !*found)
        *found = libraries_function(runtime, name);
    return *found;
}

int runtime_current_ordinal(struct runtime runtime)
{
    static struct runtime_function function = {.names = {"hipGetDevice", "cuCtxGetDevice"}};
    int (*get)(int *) = runtime_find(runtime, &function);
    int ordinal = -1;

    return get && get(&ordinal) == STATUS_SUCCESS ? ordinal : -1;
}

bool runtime_pci_address(struct runtime runtime, int ordinal, char *address, int size)
{
    static struct runtime_function function = {
        .names = {"hipDeviceGetPCIBusId", "cuDeviceGetPCIBusId"}};
    int (*get)(char *, int, int) = runtime_find(runtime, &function);

    return get && get(address, size, ordinal) == STATUS_SUCCESS;
}

void *runtime_cuda_current_context(struct runtime runtime)
{
    static struct runtime_function function = {.names[API_CUDA] = "cuCtxGetCurrent"};
    int (*get)(void **) = runtime_find(runtime, &function);
    void *context = NULL;

    return get && get(&context) == STATUS_SUCCESS ? context : NULL;
}

bool runtime_cuda_primary_active(struct runtime runtime, int ordinal)
{
    static struct runtime_function function = {.names[API_CUDA] = "cuDevicePrimaryCtxGetState"};
    int (*get)(int, unsigned *, int *) = runtime_find(runtime, &function);
    unsigned flags;
    int active = 1;

    return !get || get(ordinal, &flags, &active) != STATUS_SUCCESS || active;
}

int runtime_hip_version(struct runtime runtime)
{
    static struct runtime_function function = {.names[API_HIP] = "hipRuntimeGetVersion"};
    int (*get)(int *) = runtime_find(runtime, &function);
    int version = 0;

    return get && get(&version) == STATUS_SUCCESS ? version : 0;
}

void runtime_forget_error(struct runtime runtime)
{
    static struct runtime_function function = {.names[API_HIP] = "hipGetLastError"};
    int (*take)(void) = runtime_find(runtime, &function);

    if (take)
        take();
}

void runtime_record_out_of_memory(struct runtime runtime)
{
    static struct runtime_function function = {.names[API_HIP] = "hipMalloc"};
    int (*allocate)(void **, size_t) = runtime_find(runtime, &function);
    void *unused = NULL;

    if (allocate)
        allocate(&unused, (size_t)1 << 60);
}

static int query_hip_stream(struct runtime runtime, void *stream)
{
    static struct runtime_function function = {.names[API_HIP] = "hipStreamQuery"};
    int (*query)(void *) = runtime_find(runtime, &function);

    return query ? query(stream) : STATUS_SUCCESS;
}

/* The null stream gets its queue when it is first asked about. */
void runtime_create_hip_queue(struct runtime runtime)
{
    query_hip_stream(runtime, NULL);
}

/* Not hipStreamSynchronize(), since the stream may be waiting for something that this thread does.
 */
void runtime_await_hip_stream(struct runtime runtime, void *stream)
{
    int64_t end_ms = clock_now_ms() + STREAM_PATIENCE_MS;

    while (query_hip_stream(runtime, stream) == NOT_READY && clock_now_ms() < end_ms)
        clock_sleep_ms(1);
}

void *runtime_current_pool(struct runtime runtime, int ordinal)
{
    static struct runtime_function function = {
        .names = {"hipDeviceGetMemPool", "cuDeviceGetMemPool"}};
    int (*get)(void **, int) = runtime_find(runtime, &function);
    void *pool = NULL;

    return get && get(&pool, ordinal) == STATUS_SUCCESS ? pool : NULL;
}

bool runtime_pool_usage(struct runtime runtime, void *pool, struct pool_usage *usage)
{
    static struct runtime_function function = {
        .names = {"hipMemPoolGetAttribute", "cuMemPoolGetAttribute"}};
    int (*get)(void *, int, int64_t *) = runtime_find(runtime, &function);

    return get && get(pool, POOL_RESERVED_NOW, &usage->reserved_bytes) == STATUS_SUCCESS &&
           get(pool, POOL_USED_NOW, &usage->used_bytes) == STATUS_SUCCESS;
}

void runtime_trim_pool(struct runtime runtime, void *pool)
{
    static struct runtime_function function = {.names = {"hipMemPoolTrimTo", "cuMemPoolTrimTo"}};
    int (*trim)(void *, size_t) = runtime_find(runtime, &function);

    if (trim)
        trim(pool, 0);
}
