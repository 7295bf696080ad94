/*
 * libgpugate: queue GPU work against the machine's live memory budget.
 *
 * A program that allocates through HIP or CUDA needs none of this: `gpugate run` gates it. Use the
 * library to mark where one test ends and the next begins, or to gate an allocator that gpugate
 * cannot see, such as Vulkan's.
 *
 * A process has one connection, opened by the first call and restored if the daemon restarts. The
 * child of a fork starts without one. Every function is thread-safe. Those that return int give 0
 * or a negative GPUGATE_E* code, and gpugate_last_error() then describes the failure.
 */
#ifndef GPUGATE_H
#define GPUGATE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GPUGATE_VERSION "0.2.0"

#define GPUGATE_ERRORS(X)                                       \
    X(EINVAL, -1, "invalid argument")                           \
    X(ESYSTEM, -2, "a system call failed")                      \
    X(EDAEMON, -3, "the daemon cannot be reached")              \
    X(EPROTOCOL, -4, "the peer broke the protocol")             \
    X(EDEVICE, -5, "the GPU is unknown or cannot be read")      \
    X(ETOOLARGE, -6, "the request can never fit")               \
    X(EEXPIRED, -7, "the wait ran out")                         \
    X(EVICTIM, -8, "the attempt was given up for another task") \
    X(EINTERRUPTED, -9, "the wait was interrupted")             \
    X(ESTORE, -10, "the history database failed")

enum gpugate_error {
#define GPUGATE_ERROR_CODE(name, code, text) GPUGATE_##name = (code),
    GPUGATE_ERRORS(GPUGATE_ERROR_CODE)
#undef GPUGATE_ERROR_CODE
};

enum gpugate_heap {
    GPUGATE_HEAP_VRAM = 0,
    GPUGATE_HEAP_VISIBLE = 1, /* the part of VRAM that the CPU can map */
    GPUGATE_HEAP_GTT = 2,     /* system memory that the GPU can map */
};

/* How the caller saw an attempt end. */
enum gpugate_outcome {
    GPUGATE_OUTCOME_PASSED = 0,
    GPUGATE_OUTCOME_FAILED = 1,
    GPUGATE_OUTCOME_SKIPPED = 2,
};

/* How gpugate judges it. Treat a value that is not listed here as a failure. */
enum gpugate_verdict {
    GPUGATE_VERDICT_PASSED = 0,
    GPUGATE_VERDICT_FAILED = 1,
    GPUGATE_VERDICT_SKIPPED = 2,
    GPUGATE_VERDICT_CROWDED_OUT = 3,  /* if it is rerunnable, discard it and begin it again */
    GPUGATE_VERDICT_TOO_LARGE = 4,    /* out of memory with the card to itself */
    GPUGATE_VERDICT_UNKNOWN = 5,      /* its process went away without saying */
    GPUGATE_VERDICT_FAULT = 6,        /* a GPU fault or hang; the process's context is lost */
    GPUGATE_VERDICT_KERNEL_LIMIT = 7, /* such as shared memory; more VRAM will not help */
    GPUGATE_VERDICT_WRONG_TARGET = 8, /* there is no code object for this GPU */
    GPUGATE_VERDICT_CANCELLED = 9,    /* the user ended it */
};

/* The caller will begin the task again after GPUGATE_VERDICT_CROWDED_OUT. */
#define GPUGATE_TASK_RERUNNABLE 1u

struct gpugate_amount {
    const char *gpu; /* PCI address, such as "0000:03:00.0"; NULL is the first visible GPU */
    enum gpugate_heap heap;
    uint64_t bytes;
};

/* The version of the loaded library. */
const char *gpugate_version(void);

/* A fixed description of an error code. */
const char *gpugate_strerror(int code);

/* The cause of this thread's latest failure, valid until its next call into the library. */
const char *gpugate_last_error(void);

/*
 * Begins a task. `name` keys its history; tasks whose names agree up to a '[' are siblings. With a
 * `vram` such as "4G" or "40%", waits until that much is reserved; with NULL, returns at once and
 * each allocation waits for itself. Inside another process's task, it draws on that task's grant.
 * Call gpugate_task_end() afterwards even if this fails.
 */
int gpugate_task_begin(const char *name, const char *vram, unsigned flags);

/*
 * Ends the task. `failure` is its error text or NULL, and is searched for the signatures of GPU
 * failures. Whatever the process still holds stays charged to it.
 */
int gpugate_task_end(enum gpugate_outcome outcome, const char *failure,
                     enum gpugate_verdict *verdict);

/*
 * Waits until all the amounts are granted together. Allocate them, then call gpugate_commit();
 * if the allocation fails, call gpugate_cancel(). Call gpugate_release() just before freeing.
 */
int gpugate_acquire(const struct gpugate_amount *amounts, size_t count);
int gpugate_commit(const struct gpugate_amount *amounts, size_t count);
int gpugate_cancel(const struct gpugate_amount *amounts, size_t count);
int gpugate_release(const struct gpugate_amount *amounts, size_t count);

/* The document that `gpugate status --json` prints. The caller frees it with free(). */
int gpugate_status(char **json);

#ifdef __cplusplus
}
#endif

#endif
