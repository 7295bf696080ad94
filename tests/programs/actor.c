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

#include "actor.h"

#define HELD_MAX 1024

void *find(const char *symbol, void *linked)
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
_Thread_local int device;
static _Thread_local char remark[64];
static const char *current_word;
static size_t half_size; /* of the one virtual block that it may have at a time */

int keep(int status, void *const *handle, int (*release)(void *))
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

#endif

static int step_linear(size_t size)
{
    void *out;

    return keep(CALL(hipMalloc, cuMemAlloc_v2)(&out, size), &out, CALL(hipFree, cuMemFree_v2));
}

int step_synchronize(size_t size)
{
    return CALL(hipStreamSynchronize, cuStreamSynchronize)(NULL);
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

/* HIP 6 frees nothing if one call covers two mappings. */
static int unmap(void *address)
{
#ifdef REAL_HIP
    FIND(hipMemUnmap)((char *)address + half_size, half_size);
    return FIND(hipMemUnmap)(address, half_size);
#else
    return CALL(hipMemUnmap, cuMemUnmap)(address, 2 * half_size);
#endif
}

/* Two halves, side by side. Their handles go at once, so that only the mappings keep the memory. */
static int step_virtual(size_t size)
{
    void *start = (void *)0x700000000000;
    void *handle;
    int status = OK;

#ifdef REAL_HIP
    FIND(hipMemAddressReserve)(&start, size, 0, NULL, 0);
#endif
    half_size = size / 2;
    for (size_t at = 0; at < size && (status = create_handle(&handle, half_size)) == OK;
         at += half_size) {
        CALL(hipMemMap, cuMemMap)((char *)start + at, half_size, 0, handle, 0);
        CALL(hipMemRelease, cuMemRelease)(handle);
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

static const struct step steps[] = {
    {"linear", step_linear, true},
    {"virtual", step_virtual, true},
    {"retain", step_retain, true},
    {"free", step_free, true},
    {"hidden", step_hidden, true},
    {"info", step_info, true},
    {"reset", step_reset, true},
    {"illegal-access", step_launch, true},
    {"aperture-violation", step_launch, true},
#ifdef EMULATE_CUDA
    {"create-context", step_create_context, false},
    {"destroy-context", step_destroy_context, false},
#else
    {"last-error", step_last_error, false},
#endif
    {"device", step_device, false},
    {"count", step_count, false},
    {"address", step_address, false},
    {"sleep", step_sleep, false},
    {"thread", step_thread, false},
    {"fork", step_fork, false},
    {"exit", step_exit, false},
    {0},
};

/* For the stand-in HIP, whose actor is built without actor_allocators.c. */
__attribute__((weak)) const struct step *allocator_steps(void)
{
    return NULL;
}

static const struct step *step_in(const struct step *table, const char *word, size_t length)
{
    for (const struct step *step = table; step && step->word; step++)
        if (strlen(step->word) == length && strncmp(step->word, word, length) == 0)
            return step;
    return NULL;
}

static int perform(const char *line)
{
    size_t length = strcspn(line, " \n");
    const struct step *step = step_in(steps, line, length);

    if (!step && !(step = step_in(allocator_steps(), line, length))) {
        fprintf(stderr, "unknown step: %s\n", line);
        exit(2);
    }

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
