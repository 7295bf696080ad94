/* The plain data that goes into the core with its events, and comes out with its decisions. */
#pragma once

#include <gpugate.h>

#include "util/list.h"
#include "util/units.h"
#include "wire/protocol.h"

#define CORE_GPUS_MAX 64 /* a set of GPUs is the bits of one word */
#define CORE_HEAPS 3
#define CORE_POOLS_MAX (CORE_GPUS_MAX * CORE_HEAPS)
#define CORE_SAMPLES_MAX 128
#define CORE_SIBLINGS_KEPT 32
#define CORE_WAITS_KEPT 16
#define CORE_COMPANY_NAMED 32
#define CORE_KERNELS_MAX 1024                      /* in one test's record */
#define CORE_KERNELS_MAX_BYTES ((size_t)512 * KIB) /* of their recipes */

/* Foreign use up to this part of a GPU is the driver's or the desktop's, and is not waited for. */
#define FOREIGN_NOISE_PERCENT 5

struct core;
struct core_run;
struct core_lane;
struct core_client;
struct core_request;

static inline uint64_t gpu_bit(int gpu)
{
    return (uint64_t)1 << gpu;
}

/*
 * A pool is one heap of one GPU. Events name a pool by its index in the array given to core_create,
 * where each GPU's VRAM goes before its other heaps. GPUs are numbered in the same order.
 */
struct core_pool_spec {
    int64_t total_bytes;
    int64_t headroom_bytes;
    int64_t context_bytes; /* what a process is expected to cost before it allocates anything */
    enum gpugate_heap heap;
    int max_processes;     /* 0 for any number */
    uint64_t architecture; /* equal for GPUs that run the same code */
};

/* How long the policy waits. docs/admission.md explains the rules that these times belong to. */
struct core_times {
    int64_t overtake_ms;        /* newcomers may overtake a waiting request for this long */
    int64_t stall_idle_ms;      /* with no grant and no free for this long, a GPU is stalled... */
    int64_t stall_busy_ms;      /* ...or this, if it is busy: a rank may spin in a collective */
    int64_t stopped_growing_ms; /* a task that claims everything then claims only its peak */
    int64_t context_settle_ms;  /* a context has then reached its full size */
    int64_t unreadable_ms;      /* a request waits this long for a GPU that cannot be read */
    int64_t foreign_ms;         /* a rerun waits this long for foreign use to go */
    int64_t unwind_ms;          /* a void attempt that has not ended by then is interrupted */
};

/* What the machine offers to job steps. */
struct core_host {
    int slot_count;
    bool count_is_set;   /* by the config, which overrides what a submitter's own cgroup says */
    int64_t spare_bytes; /* of host memory; negative while the host is short of it */
};

enum core_health {
    CORE_HEALTHY,
    CORE_SUSPECT, /* a task has met a fault, and no health check has ended since */
    CORE_QUARANTINED,
};

/* What the user has set for a lane's tasks, and what their runner knows of the next one. */
struct core_task_options {
    int64_t max_wait_ms;
    struct size limit;       /* zero for none */
    int64_t workspace_bytes; /* that each process is expected to keep beside its context */
    int64_t fixture_bytes;   /* the part of the floor that the task uses, and would build alone */
};

/* What a process says of itself when it joins. Runs and lanes are named by tokens. */
struct core_identity {
    uint32_t uid;
    uint64_t run, outer_run;
    const uint64_t *lanes; /* that the process may belong to, nearest first */
    size_t lane_count;
    uint64_t own_lane; /* to open if it belongs to none of those */
    unsigned flags;    /* enum wire_lane_flag */
    const char *project;
    struct core_task_options options;
};

/* What an earlier daemon granted to a client in one pool. */
struct core_restored_account {
    int64_t held_bytes, granted_bytes, floor_bytes, reserved_bytes;
    bool context;
    unsigned flags; /* WIRE_REQUEST_EXCLUSIVE and WIRE_REQUEST_PAUSE_CPU */
};

struct core_amount {
    int pool;
    int64_t bytes;
};

/* The same size on each of `count` GPUs, which the core picks among `gpus`. All have the heap. */
struct core_choice {
    int count; /* 0 if the request names its pools itself */
    uint64_t gpus;
    enum gpugate_heap heap;
    struct size size;
};

struct core_request_spec {
    uint32_t id;
    enum wire_kind kind;
    unsigned flags; /* enum wire_request_flag */
    int refusals;   /* by the driver, of earlier grants of this request */
    struct core_amount amounts[WIRE_AMOUNTS_MAX]; /* each pool at most once */
    int amount_count;
    struct core_choice choice;
};

struct core_slot_spec {
    uint32_t id;
    int64_t priority, rank;
    int cpu_count; /* that the submitter may use, or 0 */
    bool for_gpu, resumes;
};

enum core_slot_state {
    SLOT_NONE,
    SLOT_WANTED,
    SLOT_HELD,
};

struct core_slots_use {
    int steps;   /* job steps that are running */
    int testers; /* pytest's workers and ctest's tests, which need no slot but count */
    int waiting; /* steps that have requested a slot */
    int limit;   /* for steps, at present */
};

/* Why a request waits. Of several, the first counts. */
enum blocker {
    BLOCKER_NONE,

    /* The request has no access to the GPU, however much room there is. */
    BLOCKER_QUARANTINE,
    BLOCKER_HEALTH_CHECK,
    BLOCKER_EXCLUSIVE,     /* another task has the GPU to itself, or is next to */
    BLOCKER_RUNNING_TASKS, /* the request is exclusive, and other tasks have yet to end */
    BLOCKER_PROCESSES,     /* the GPU has as many as it may */
    BLOCKER_FOREIGN_RERUN, /* the last attempt met foreign use, which may yet go */
    BLOCKER_FINAL_TESTS,   /* see final_tests.h */

    /* The core does not know how much room there is. */
    BLOCKER_RESTART,
    BLOCKER_READING,

    /* The request does not fit. */
    BLOCKER_FOREIGN, /* and cannot, until a foreign program frees memory */
    BLOCKER_ROOM,

    /* The request fits, but a rule keeps the room for others. */
    BLOCKER_FLOORS,
    BLOCKER_ORDER,
    BLOCKER_OVERFILL,
    BLOCKER_BANKER,
};

struct core_decision {
    struct core_client *client;
    uint32_t id;
    enum wire_answer answer;
    int pool;             /* the first that was granted, the one that stood in the way, or -1 */
    int64_t value;        /* a group's index, or the bytes that were requested of that pool */
    uint64_t gpus;        /* that a choice came to */
    enum blocker blocker; /* of a refusal, if the request had no access to the GPU */
};

/* What a task is known to need. */
struct core_footprint {
    bool known;
    int64_t first_bytes; /* its first allocation */
    int64_t peak_bytes;
    int64_t mean_bytes; /* averaged over the time that it runs */
    int64_t duration_ms;
};

/* A kernel in a test's record. */
struct core_kernel {
    char *recipe;
    int64_t at_ms;      /* of the test's running time; equal for the kernels of one tuning */
    int64_t compile_ms; /* what it took when it was last compiled, or 0 */
};

struct core_kernel_list {
    struct core_kernel *items;
    size_t count;
};

struct core_kernel_event {
    enum wire_kernel_event kind;
    const char *name; /* "" for a compile that nobody else could do */
    bool is_recipe;
    uint64_t audience; /* of the compile workers that have a kernel with no recipe */
};

/* A compile worker's request for a kernel. */
struct core_compiler_spec {
    uint32_t id;
    uint64_t audience; /* 0 for one that takes recipes */
    int cpu_count;     /* that it may use, or 0 */
    bool has_compiled; /* its last kernel, which was not in the cache */
};

/* Tests that go to one worker together; usually just one. */
struct core_group_spec {
    int64_t index;
    uint64_t locality; /* 0 if the group shares no costly fixture */
    uint64_t family;   /* of its first test */
    struct core_footprint footprint;
    struct core_kernel_list kernels; /* by its history; the core keeps no pointer to them */
    bool ordered;  /* the user has chosen the order, which is that of the indices */
    bool is_final; /* one of its tests cannot be rerun */
};

/* What a task must request before it starts. */
struct core_start {
    int attempt;          /* 0 for the first */
    int runs_before;      /* the earlier attempts that got past their start */
    bool ends_fixtures;   /* the shared fixtures are to be torn down inside the attempt */
    bool is_retry;        /* of a failure */
    bool needs_start;     /* a start, even if it reserves nothing */
    bool alone;           /* all the memory there is... */
    unsigned alone_flags; /* ...with these request flags... */
    uint64_t alone_gpus;  /* ...on these GPUs, or if 0 wherever the task would go */
};

/* How an attempt ended, as its supervisor saw it. */
struct core_task_result {
    enum gpugate_outcome outcome;
    enum wire_failure_kind failure_kind;
    bool missed_deadline;  /* one of the task's own */
    bool is_final;         /* the attempt has been reported, and cannot be discarded */
    bool is_cancelled;     /* the user has ended it */
    bool is_failure;       /* to its runner, which may have expected another outcome */
    bool parts_are_judged; /* see WIRE_TASK_PARTS_JUDGED */
    bool has_ended;        /* otherwise the supervisor only asks what the verdict would be */
    bool is_lost;          /* its process died, and could not say how it ended */
    bool framework_known;
    int64_t framework_bytes;          /* that the framework's allocator still holds */
    int64_t compile_ms, shared_bytes; /* only passed on to history */
};

enum core_cause {
    CAUSE_NONE,

    /* The attempt would have had more memory alone. */
    CAUSE_CROWD,
    CAUSE_FLOORS,
    CAUSE_OWN_FLOOR, /* what earlier tasks left in a process that could not be replaced */
    CAUSE_SMALL_GPU,
    CAUSE_FOREIGN,
    CAUSE_DEADLOCK,

    CAUSE_DEADLINE,
    CAUSE_NEED,
    CAUSE_UNTRACKED_NEED, /* the gate did not see the allocation that failed */
    CAUSE_OWN_PROCESSES,  /* which may be tests of a runner that gpugate does not know */
    CAUSE_LIMIT,
    CAUSE_EXPIRED,
    CAUSE_QUARANTINE,
    CAUSE_FAULT,
    CAUSE_EARLIER_FAULT, /* an earlier task's, in a process that cannot be replaced */
    CAUSE_RESET,
    CAUSE_SHARED_RESET,
    CAUSE_KERNEL,
    CAUSE_TARGET,
    CAUSE_RERUN,        /* not known, but a discarded attempt may have left something behind */
    CAUSE_PASSED_ALONE, /* in the retry of a failure */
    CAUSE_FAILED_ALONE,
    CAUSE_SKIPPED_ALONE,
};

/* The tasks that ran at some time during an attempt. */
struct core_company {
    char *names[CORE_COMPANY_NAMED]; /* a ring of the latest */
    int64_t count;
    int64_t of_other_users; /* which are neither named nor in `count` */
};

struct core_verdict_info {
    enum gpugate_verdict verdict;
    bool again;  /* the attempt is discarded */
    bool move;   /* the worker gives its group back */
    bool spoils; /* what the attempt was told may live on in its process, so a worker is replaced */
    bool denied; /* the gate kept memory from the task that a plain run might have had */
    bool is_retry; /* the attempt is the retry of a failure; with `again`, the next one is */
    int64_t waited_ms, peak_bytes;

    /* For the advice */
    enum core_cause cause;
    const struct core_company *company; /* of the failure that was retried; NULL if not known */
    int gpu;
    int64_t need_bytes, limit_bytes;
    int64_t fullest_bytes[CORE_HEAPS]; /* the GPU's highest use during the attempt */
};

/* The answer to a query for free memory. */
struct core_free_memory {
    int64_t free_bytes;
    int64_t total_bytes; /* 0 unless the figures are those of a larger GPU */
};

/* What a supervisor is to do to a process. */
enum core_order {
    ORDER_NONE,
    ORDER_INTERRUPT, /* its attempt is void, and is to unwind */
    ORDER_KILL,      /* with its descendants */
};

struct core_sample {
    int64_t ms; /* of running time since the attempt began */
    int64_t held_bytes;
};

/* What history keeps of a finished attempt. */
struct core_record {
    struct list link;
    char *name, *project;
    uint32_t uid;
    uint64_t run; /* the outermost */
    int pool;
    enum gpugate_verdict verdict;
    bool first_in_lane;
    struct core_footprint footprint;
    struct core_sample *samples;
    size_t sample_count;
    struct core_kernel_list kernels;
    int64_t compile_ms, shared_bytes;
    int64_t
        least_ms; /* the duration, if its neighbours took their full shares of the GPU from it */
};

struct core_span {
    int64_t at_ms, ms;
};

/* How a run's time was spent, while it had a task or a compile going. */
struct core_work {
    int64_t span_ms;
    int64_t core_ms, core_count;   /* a task or a compile that does not wait takes one core */
    int64_t gpu_read_ms;           /* the time for which it is known how busy the GPUs were... */
    double gpu_busy_ms;            /* ...and how much of that they were */
    int64_t compile_ms;            /* that tasks spent compiling, or waiting for a compile */
    int64_t ahead_count, ahead_ms; /* of the kernels that compile workers made... */
    int64_t used_count;            /* ...and how many of those a task then took */
};

/* What a task has waited for. */
enum core_wait {
    WAIT_MEMORY,
    WAIT_UNKNOWN_SIZE, /* a task that has no history and cannot be rerun claims the whole GPU */
    WAIT_RESERVATION,  /* the memory is reserved, and not in use */
    WAIT_EXCLUSIVE,
    WAIT_PROCESSES,
    WAIT_GPU, /* which is being checked, or has no reading */
    CORE_WAIT_KINDS,
};

/* An attempt as it happened, discarded or not, for the log of its run. */
struct core_attempt {
    struct list link;
    struct core_record *record;
    uint64_t lane;
    bool in_worker, discarded;
    bool is_teardown; /* see WIRE_TASK_TEARDOWN; its verdict replaces that of its test */
    bool is_retry;
    int64_t began_ms, ended_ms, waited_ms;
    enum core_wait waited_for; /* most of that time */
    int gpu;
    int64_t run_peak_bytes; /* of its run so far, on that GPU */
    struct core_span waits[CORE_WAITS_KEPT];
    int wait_count;
    struct core_work work; /* of its run so far */
};

/* Of a run and the runs inside it. */
struct core_stats {
    int64_t requests, tasks, tasks_waited, reruns, too_large, retired;
    int64_t reruns_in_process; /* the reruns that got no fresh process */
    int64_t leftovers_ended;   /* processes that had outlived their test, and were in the way */
    int64_t judged;            /* tasks that their supervisor ended */
    int64_t passed_alone;      /* in the retry of a failure */
    int64_t unfollowed;        /* tasks that had no supervisor, and were queued or refused */
    int64_t waited_ms;         /* summed over tasks */
    int64_t queued_ms;         /* the time during which anything waited */
    int64_t peak_bytes, peak_workers;
    int peak_pool;
    struct core_work work;
};

/* Of all runs, since the core was made. */
struct core_totals {
    int64_t verdicts[GPUGATE_VERDICT_CANCELLED + 1];
    int64_t reruns, retired, waited_ms;
};

/* A test that left its worker's floor higher. */
struct core_leak {
    char *name;
    int64_t bytes;
    int64_t outside_bytes; /* the part that the framework is known not to hold */
};

/* A verdict that the run's summary tells of. */
struct core_verdict_note {
    char *task, *advice;
    enum gpugate_verdict verdict;
};
