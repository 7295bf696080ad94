/*
 * Threads that allocate, query and free at once, for ThreadSanitizer to watch the gate and the
 * client. Together they want 18 GiB, so beside another task some wait while others free.
 *
 * It answers at the start, and to each line of input, once every thread has made a further round.
 * To "rest" it answers once they have all ended. It exits with 1 as soon as a call fails.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "api.h"

#define THREADS 6
#define BLOCK_BYTES ((size_t)3 << 30)
#define SMALL_BYTES ((size_t)1 << 20)

#define CHECK(call) check((call), #call)

static atomic_bool stopping;
static atomic_long rounds[THREADS];

static void check(int status, const char *call)
{
    if (status == OK)
        return;
    fprintf(stderr, "%s gave %d\n", call, status);
    _exit(1);
}

static void enter_context(void)
{
#ifdef EMULATE_CUDA
    void *context;

    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
#endif
}

/* Each kind of memory has books of its own in the gate. */
static void make_round(void)
{
    size_t available;
    size_t total;
    void *block;

    CHECK(API(hipMalloc, cuMemAlloc_v2)(&block, SMALL_BYTES));
    CHECK(API(hipMemGetInfo, cuMemGetInfo_v2)(&available, &total));
    CHECK(API(hipFree, cuMemFree_v2)(block));
#ifdef EMULATE_CUDA
    CHECK(cuMemAllocAsync(&block, SMALL_BYTES, NULL));
    CHECK(cuMemFreeAsync(block, NULL));
#endif
    CHECK(API(hipStreamSynchronize, cuStreamSynchronize)(NULL));
    CHECK(API(hipMemCreate, cuMemCreate)(&block, 2 * SMALL_BYTES, &(properties){0}, 0));
    CHECK(API(hipMemRelease, cuMemRelease)(block));
    CHECK(API(hipMalloc, cuMemAlloc_v2)(&block, BLOCK_BYTES));
    usleep(1000);
    CHECK(API(hipFree, cuMemFree_v2)(block));
}

static void *work(void *count)
{
    enter_context();
    while (!stopping) {
        make_round();
        ++*(atomic_long *)count;
    }
    return NULL;
}

static void await_rounds(void)
{
    for (int i = 0; i < THREADS; i++)
        for (long before = rounds[i]; rounds[i] < before + 2;)
            usleep(1000);
}

int main(void)
{
    pthread_t threads[THREADS];
    char line[16];

    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, work, &rounds[i]));
    setvbuf(stdout, NULL, _IOLBF, 0);
    do {
        await_rounds();
        puts("0");
    } while (fgets(line, sizeof line, stdin) && strcmp(line, "rest\n") != 0);
    stopping = true;
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL));
    puts("0");
    while (fgets(line, sizeof line, stdin))
        continue;
    return 0;
}
