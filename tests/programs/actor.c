/*
 * A GPU program that does as it is told, for HIP or, with EMULATE_CUDA, for the CUDA driver.
 *
 * Each argument, or without any each line of input, is a step: a word and perhaps a number of MiB.
 * It answers each with a line that starts with the runtime's status. With arguments it stops at the
 * first failure, and exits with 1; with ACTOR_EXPLAINS set, it names the error on stderr.
 *
 * ACTOR_BINDING chooses how it finds the runtime's functions: "dlsym", "lookup" for the runtime's
 * own GetProcAddress, or by default linking. Only the build with ACTOR_LINKED can do the last.
 */
#include <ctype.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api.h"

#define MIB ((size_t)1 << 20)
#define HELD_MAX 1024

#define TEXT(name) #name
#define FIND(name) ((__typeof__(&(name)))find(TEXT(name), LINKED(name)))
#define CALL(hip, cuda) FIND(API(hip, cuda))

#ifdef ACTOR_LINKED
#define LINKED(name) ((void *)(name))
#else
#define LINKED(name) NULL
#endif

static void *find(const char *symbol, void *linked)
{
    const char *binding = getenv("ACTOR_BINDING");
    char name[128];
    void *function = NULL;

    if (linked && !binding)
        return linked;

    void *library = dlopen(API("libamdhip64.so", "libcuda.so.1"), RTLD_NOW | RTLD_LOCAL);

    if (!binding || strcmp(binding, "lookup") != 0)
        return dlsym(library, symbol);

    __typeof__(&API(hipGetProcAddress, cuGetProcAddress_v2)) look_up =
        dlsym(library, API("hipGetProcAddress", "cuGetProcAddress_v2"));

    snprintf(name, sizeof name, "%.*s", (int)strcspn(symbol, "_"), symbol);
    look_up(name, &function, strstr(symbol, "Create_v2") ? 11000 : 13000, 0, NULL);
    return function;
}

struct held {
    void *handle;
    int (*release)(void *handle);
};

static struct held stack[HELD_MAX];
static _Atomic int depth;
static _Thread_local int device;
static _Thread_local char remark[64];
static const char *current_word;
static char *next_address = (char *)0x700000000000;

static int keep(int status, void *const *handle, int (*release)(void *))
{
    if (status == OK)
        stack[depth++] = (struct held){*handle, release};
    return status;
}

#ifdef EMULATE_CUDA

static _Thread_local void *context;

static int need_context(void)
{
    int status = context ? OK : FIND(cuDevicePrimaryCtxRetain)(&context, device);

    return status == OK ? FIND(cuCtxSetCurrent)(context) : status;
}

static int step_reset(size_t size)
{
    context = NULL;
    depth = 0;
    return FIND(cuDevicePrimaryCtxRelease_v2)(device);
}

static int step_create_context(size_t size)
{
    int status = size == 2 * MIB ? FIND(cuCtxCreate_v2)(&context, 0, device)
                                 : FIND(cuCtxCreate_v4)(&context, NULL, 0, device);

    return keep(status, &context, FIND(cuCtxDestroy_v2));
}

static int step_destroy_context(size_t size)
{
    context = NULL;
    depth = 0;
    return stack[0].release(stack[0].handle);
}

#else

static int need_context(void)
{
    return FIND(hipSetDevice)(device);
}

static int step_reset(size_t size)
{
    depth = 0;
    return FIND(hipDeviceReset)();
}

static int step_last_error(size_t size)
{
    return FIND(hipGetLastError)();
}

static int step_with_flags(size_t size)
{
    void *out;

    return keep(FIND(hipExtMallocWithFlags)(&out, size, 0), &out, FIND(hipFree));
}

static int step_pitch(size_t size)
{
    void *out;
    size_t pitch;

    return keep(FIND(hipMallocPitch)(&out, &pitch, 1000, size / 1024), &out, FIND(hipFree));
}

static int step_3d(size_t size)
{
    pitched out;

    return keep(FIND(hipMalloc3D)(&out, (extent){1024, 1024, size / MIB}), &out.pointer,
                FIND(hipFree));
}

static const channels float4 = {32, 32, 32, 32, 2};

static int step_channel_array(size_t size)
{
    void *out;

    return keep(FIND(hipMallocArray)(&out, &float4, 65536, size / MIB, 0), &out,
                FIND(hipFreeArray));
}

static int step_channel_array_3d(size_t size)
{
    void *out;

    return keep(FIND(hipMalloc3DArray)(&out, &float4, (extent){256, 256, size / MIB}, 0), &out,
                FIND(hipFreeArray));
}

static int step_channel_mipmap(size_t size)
{
    void *out;
    extent base = {65536, size / MIB * 3 / 4, 0};

    return keep(FIND(hipMallocMipmappedArray)(&out, &float4, base, 6, 0), &out,
                FIND(hipFreeMipmappedArray));
}

#endif

static int step_linear(size_t size)
{
    void *out;

    return keep(CALL(hipMalloc, cuMemAlloc_v2)(&out, size), &out, CALL(hipFree, cuMemFree_v2));
}

static int step_element_pitch(size_t size)
{
    void *out;
    size_t pitch;

    return keep(CALL(hipMemAllocPitch, cuMemAllocPitch_v2)(&out, &pitch, 1000, size / 1024, 4),
                &out, CALL(hipFree, cuMemFree_v2));
}

static int step_array(size_t size)
{
    void *out;

    return keep(
        CALL(hipArrayCreate, cuArrayCreate_v2)(&out, &(array_2d){65536, size / MIB, 0x20, 4}), &out,
        CALL(hipArrayDestroy, cuArrayDestroy));
}

static int step_array_3d(size_t size)
{
    array_3d array = {1024, 1024, size / MIB, 0x01, 1, 0};
    void *out;

    return keep(CALL(hipArray3DCreate, cuArray3DCreate_v2)(&out, &array), &out,
                CALL(hipArrayDestroy, cuArrayDestroy));
}

static int step_mipmap(size_t size)
{
    array_3d array = {65536, size / MIB * 3 / 4, 0, 0x20, 4, 0};
    void *out;

    return keep(CALL(hipMipmappedArrayCreate, cuMipmappedArrayCreate)(&out, &array, 6), &out,
                CALL(hipMipmappedArrayDestroy, cuMipmappedArrayDestroy));
}

static int step_synchronize(size_t size)
{
    return CALL(hipStreamSynchronize, cuStreamSynchronize)(NULL);
}

static int free_async(void *pointer)
{
    int status = CALL(hipFreeAsync, cuMemFreeAsync)(pointer, NULL);

    return status == OK ? step_synchronize(0) : status;
}

static int step_async(size_t size)
{
    void *out;

    return keep(CALL(hipMallocAsync, cuMemAllocAsync)(&out, size, NULL), &out, free_async);
}

static int step_from_pool(size_t size)
{
    void *pool;
    void *out;

    CALL(hipMemPoolCreate, cuMemPoolCreate)(&pool, &(properties){1, 0, 1, device, ""});
    return keep(CALL(hipMallocFromPoolAsync, cuMemAllocFromPoolAsync)(&out, size, pool, NULL), &out,
                free_async);
}

/* Makes the device's own pool keep what is freed. */
static int step_hoard(size_t size)
{
    uint64_t threshold = UINT64_MAX;
    void *pool;

    CALL(hipDeviceGetMemPool, cuDeviceGetMemPool)(&pool, device);
    return CALL(hipMemPoolSetAttribute, cuMemPoolSetAttribute)(pool, 4, &threshold);
}

static int create_handle(void **handle, size_t size)
{
    const void *where = &(properties){1, 0, 1, device, ""};
#ifndef EMULATE_CUDA
    early_properties early = {0, 1, device, 0, 1, ""};
    int version;

    if (FIND(hipRuntimeGetVersion)(&version) == OK && version < 50600000)
        where = &early;
#endif
    return CALL(hipMemCreate, cuMemCreate)(handle, size, where, 0);
}

static int unmap(void *address)
{
    return CALL(hipMemUnmap, cuMemUnmap)(address, (size_t)(next_address - (char *)address));
}

/* Two halves, side by side. Their handles go at once, so that only the mappings keep the memory. */
static int step_virtual(size_t size)
{
    void *start = next_address;
    void *handle;
    int status = OK;

    for (int half = 0; half < 2 && (status = create_handle(&handle, size / 2)) == OK; half++) {
        CALL(hipMemMap, cuMemMap)(next_address, size / 2, 0, handle, 0);
        CALL(hipMemRelease, cuMemRelease)(handle);
        next_address += size / 2;
    }
    return keep(status, &start, unmap);
}

static int step_retain(size_t size)
{
    struct held mapping = stack[--depth];
    void *handle;
    int status = keep(
        CALL(hipMemRetainAllocationHandle, cuMemRetainAllocationHandle)(&handle, mapping.handle),
        &handle, CALL(hipMemRelease, cuMemRelease));

    stack[depth++] = mapping;
    return status;
}

static int step_free(size_t size)
{
    const struct held *held = &stack[--depth];

    return held->release(held->handle);
}

static int step_hidden(size_t size)
{
    void *module;

    return CALL(hipModuleLoadData, cuModuleLoadData)(&module, &size);
}

static int step_info(size_t size)
{
    size_t available = 0;
    size_t total = 0;
    int status = CALL(hipMemGetInfo, cuMemGetInfo_v2)(&available, &total);

    snprintf(remark, sizeof remark, " %zu", available / MIB);
    return status;
}

static int step_begin_capture(size_t size)
{
    return CALL(hipStreamBeginCapture, cuStreamBeginCapture_v2)(NULL, 0);
}

static int step_end_capture(size_t size)
{
    return CALL(hipStreamEndCapture, cuStreamEndCapture)(NULL, NULL);
}

static int step_device(size_t size)
{
    device = (int)(size / MIB);
    return OK;
}

static int step_count(size_t size)
{
    int count = 0;

    CALL(hipGetDeviceCount, cuDeviceGetCount)(&count);
    snprintf(remark, sizeof remark, " %d", count);
    return OK;
}

static int step_address(size_t size)
{
    int status = CALL(hipDeviceGetPCIBusId, cuDeviceGetPCIBusId)(remark + 1, 32, device);

    remark[0] = status == OK ? ' ' : '\0';
    for (char *at = remark; *at; at++)
        *at = (char)tolower(*at);
    return status;
}

/* Launches the kernel that is named as the step is. */
static int step_launch(size_t size)
{
    int status = step_hidden(0); /* for the context */

    if (status == OK)
        status = CALL(hipModuleLaunchKernel, cuLaunchKernel)(current_word);
    return status == OK ? step_synchronize(0) : status;
}

static int step_sleep(size_t size)
{
    return usleep((useconds_t)(size / MIB * 1000));
}

static void *allocate_in_thread(void *size)
{
    int status = need_context();

    printf("%d\n", status == OK ? step_linear(*(size_t *)size) : status);
    return NULL;
}

/* Answers twice: at once, and again when the allocation has ended. */
static int step_thread(size_t size)
{
    static size_t wanted;
    pthread_t thread;

    wanted = size;
    pthread_create(&thread, NULL, allocate_in_thread, &wanted);
    return pthread_detach(thread);
}

/* A child takes over, and answers the steps that follow until it is told to exit. */
static int step_fork(size_t size)
{
    pid_t child = fork();

    if (child == 0) {
        depth = 0;
        API((void)0, context = NULL);
        return OK;
    }
    return waitpid(child, NULL, 0) == child ? OK : INVALID_VALUE;
}

static int step_exit(size_t size)
{
    _exit((int)(size / MIB));
}

static const struct step {
    const char *word;
    int (*take)(size_t size);
    bool uses_gpu;
} steps[] = {
    {"linear", step_linear, true},
    {"element-pitch", step_element_pitch, true},
    {"array", step_array, true},
    {"array-3d", step_array_3d, true},
    {"mipmap", step_mipmap, true},
    {"async", step_async, true},
    {"from-pool", step_from_pool, true},
    {"virtual", step_virtual, true},
    {"retain", step_retain, true},
    {"hoard", step_hoard, true},
    {"free", step_free, true},
    {"hidden", step_hidden, true},
    {"info", step_info, true},
    {"begin-capture", step_begin_capture, true},
    {"end-capture", step_end_capture, true},
    {"reset", step_reset, true},
    {"illegal-access", step_launch, true},
    {"aperture-violation", step_launch, true},
#ifdef EMULATE_CUDA
    {"create-context", step_create_context, false},
    {"destroy-context", step_destroy_context, false},
#else
    {"last-error", step_last_error, false},
    {"with-flags", step_with_flags, true},
    {"pitch", step_pitch, true},
    {"3d", step_3d, true},
    {"channel-array", step_channel_array, true},
    {"channel-array-3d", step_channel_array_3d, true},
    {"channel-mipmap", step_channel_mipmap, true},
#endif
    {"device", step_device, false},
    {"count", step_count, false},
    {"address", step_address, false},
    {"sleep", step_sleep, false},
    {"thread", step_thread, false},
    {"fork", step_fork, false},
    {"exit", step_exit, false},
};

static int perform(const char *line)
{
    size_t length = strcspn(line, " \n");

    for (const struct step *step = steps; step < steps + sizeof steps / sizeof *steps; step++) {
        if (strlen(step->word) != length || strncmp(step->word, line, length) != 0)
            continue;

        int status = step->uses_gpu ? need_context() : OK;

        remark[0] = '\0';
        current_word = step->word;
        if (status == OK)
            status = step->take(strtoull(line + length, NULL, 10) * MIB);
        printf("%d%s\n", status, remark);
        if (status != OK && getenv("ACTOR_EXPLAINS")) {
            const char *name = NULL;

            API(name = FIND(hipGetErrorName)(status), FIND(cuGetErrorName)(status, &name));
            fprintf(stderr, "actor: %s: %s\n", step->word, name);
        }
        return status;
    }
    fprintf(stderr, "unknown step: %s\n", line);
    exit(2);
}

int main(int argc, char **argv)
{
    char line[128];

    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 1; i < argc; i++)
        if (perform(argv[i]) != OK)
            return 1;
    while (argc == 1 && fgets(line, sizeof line, stdin))
        perform(line);
    return 0;
}
