/*
 * Prints a median in nanoseconds.
 *
 *     overhead LIBRARY    of an allocation and its free, through that HIP runtime
 *     overhead            of a round trip to the daemon
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "client/private.h"

#define SAMPLES 5001
#define ALLOCATIONS_PER_SAMPLE 100

static int (*allocate)(void **out, size_t size);
static int (*release)(void *pointer);

static int allocate_and_free(void)
{
    int failures = 0;
    void *pointer;

    for (int i = 0; i < ALLOCATIONS_PER_SAMPLE; i++)
        failures += allocate(&pointer, 64 * MIB) != 0 || release(pointer) != 0;
    return failures;
}

static int ask_daemon(void)
{
    struct gpugate_private_verdict info;

    return gpugate_private_task_judge(false, &(struct gpugate_private_result){0}, &info);
}

static int64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static int ascending(const void *a, const void *b)
{
    return compare64(*(const int64_t *)a, *(const int64_t *)b);
}

static int print_median(int (*work)(void), int repeats)
{
    static int64_t samples[SAMPLES];

    for (int i = 0; i < SAMPLES; i++) {
        int64_t began_ns = now_ns();

        if (work() != 0)
            return EXIT_FAILURE;
        samples[i] = now_ns() - began_ns;
    }
    qsort(samples, SAMPLES, sizeof samples[0], ascending);
    printf("%lld\n", (long long)(samples[SAMPLES / 2] / repeats));
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return gpugate_task_begin("overhead", NULL, 0) ? EXIT_FAILURE : print_median(ask_daemon, 1);

    void *library = dlopen(argv[1], RTLD_NOW);

    if (!library)
        return EXIT_FAILURE;
    allocate = dlsym(library, "hipMalloc");
    release = dlsym(library, "hipFree");
    return print_median(allocate_and_free, ALLOCATIONS_PER_SAMPLE);
}
