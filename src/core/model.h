/*
 * The core's state. Only files of core/ change it; the daemon reads it to describe it.
 *
 * A client is one process, and has an account in each pool. Clients make up a lane, which runs one
 * task at a time and has a share of each pool. Lanes make up a run, and runs may nest. Members
 * under "Tallied" follow from the others, and totals_refresh() brings them up to date.
 */
#ifndef CORE_MODEL_H
#define CORE_MODEL_H

#include "core/core.h"
#include "core/pending_free.h"
#include "util/map.h"

#define EACH_POOL(p, core) for (int p = 0; (p) < (core)->pool_count; (p)++)

#define EACH_GPU(gpu, core) for (int gpu = 0; (gpu) < (core)->gpu_count; (gpu)++)

#define LEAKS_NAMED 8
#define NOTES_KEPT 100
#define WAITS_KEPT 16
#define ANCESTORS_KEPT 32

struct core_gpu {
    int pool;              /* its VRAM */
    int heaps[CORE_HEAPS]; /* each one's pool, or -1 */

    bool quarantined;
    uint64_t faults, faults_at_health_check, faults_checked;
    int64_t checked_ms;
    uint64_t hit_serial; /* when it was last reset, or found broken */

    /* Tallied */
    int active_lane_count; /* lanes that work on it */
    int process_count;     /* that have a context on it, or have been let in to open one */
    bool place_will_open;  /* one of those will end by itself, or can be retired */
};

struct core_pool {
    struct core_pool_spec spec;
    int gpu;
    bool touched; /* some client has had a part of it; until then, no lane need be looked at */

    bool readable, busy;
    int64_t read_ms;    /* of the latest good reading */
    int64_t used_bytes; /* according to it */
    int64_t reading_began_ms;
    int64_t held_at_reading_bytes, freed_in_reading_bytes;
    /* Counts reports of use. A reading that overlapped one may have counted its bytes twice. */
    uint64_t reports, reports_at_reading, reports_read;

    /* Live use beyond what clients hold. It is part draining, and the rest hidden. */
    int64_t unaccounted_bytes;
    struct pending_free freed; /* by living processes, and whatever is only estimated */
    struct pending_free left;  /* held by processes when they exited, which can take far longer */
    int64_t ungated_bytes;     /* contexts, whole admissions and foreign use */
    int64_t foreign_at_start_bytes; /* hidden use that was there before any client */
    int64_t promise_baseline_bytes; /* hidden use above this is promised memory that has appeared */
    int64_t foreign_accepted_bytes; /* foreign use that was waited for in vain */

    int64_t progress_ms; /* of the latest grant or free */
    double waiting_average;
    double recent_load_byte_ms, recent_task_ms; /* sums over finished tasks, the older fading */
    int64_t workers_changed_ms;
    int64_t recent_peak_bytes, recent_peak_ms;

    /* Tallied */
    int64_t granted_bytes, held_bytes, pending_free_bytes, foreign_bytes;
    int64_t promised_bytes;    /* granted for use that no allocation call will report */
    int64_t appeared_bytes;    /* the part of that which the device already shows */
    int64_t room_bytes;        /* what can be granted now */
    int64_t reclaimable_bytes; /* what could be, once every running task has ended */
    int64_t floor_bytes, context_each_bytes;
    int64_t load_bytes; /* the tasks' expected holdings, averaged over time */
    int64_t need_bytes; /* all that they may still ask for */
    int context_count, holder_count, waiting_count;

    /* Set by each pass of admission: what newcomers must leave for those ahead of them. */
    int64_t kept_for_waiters_bytes;
};

enum context_state {
    CONTEXT_NONE,
    CONTEXT_GROWING, /* still promised its expected size */
    CONTEXT_SETTLED,
};

struct client_account {
    int64_t granted_bytes;
    int64_t held_bytes; /* the client holds at least this and at most its grant */
    int64_t reserved_bytes;
    enum context_state context;
    int64_t context_grown_ms;   /* the first reading to begin after this shows all of it */
    int64_t context_paid_bytes; /* out of its task's reservation */
    int64_t context_bytes;      /* what was promised for it */

    int64_t untracked_bytes;                      /* see untracked.c */
    int64_t most_granted_bytes, least_held_bytes; /* since the present reading began */
    int64_t last_least_bytes;                     /* unseen, by the reading before */
};

struct core_client {
    struct list link; /* in its lane, or in core->observers */
    void *user_data;
    uint32_t uid;
    struct core_run *run;
    struct core_lane *lane;
    bool nested; /* would own a lane, but is inside another process's task */
    uint64_t exclusive_gpus;
    bool pauses_cpu;
    struct core_client *next_exclusive; /* tallied */
    struct client_account accounts[];
};

struct lane_account {
    int64_t floor_bytes; /* the allocated part of the floor; contexts come on top */
    int64_t claim_bytes, mean_bytes;
    int64_t fullest_bytes; /* the pool's highest use during the task */

    /* Tallied */
    int64_t granted_bytes, held_bytes; /* both with the unseen bytes */
    int64_t untracked_bytes;
    int64_t declared_bytes, nested_bytes; /* reserved by the owner, and by tasks inside its task */
    int64_t reserved_bytes;               /* the larger of those, less what contexts took of it */
    int64_t taken_bytes;                  /* by the task: its reservation or its grants */
    int64_t holding_bytes;                /* what the end of the task gives back */
    int context_count;
};

/* Each rerun that needs it goes one step further. */
enum isolation {
    ISOLATION_NONE,
    ISOLATION_ALONE, /* beside no other task */
    ISOLATION_FRESH, /* in a new process, beside no other worker's floor */
};

/* What one attempt hands to the next. */
struct core_retry {
    uint64_t key; /* the hash of the task's name, or 0 if no attempt is due */
    uint64_t age; /* lower is older */
    int attempt;
    enum isolation isolation;
    uint64_t gpus;               /* on which it is to be alone */
    uint64_t avoided;            /* cards that will not do for it */
    bool met_foreign, met_reset; /* it has been rerun for that */
    int64_t claim_bytes;
};

struct core_span {
    int64_t at_ms, ms;
};

struct core_task {
    char *name; /* NULL between tasks */
    struct core_retry origin;
    struct core_footprint history;
    bool rerunnable;
    bool dispatched;              /* its load was counted when it was handed out */
    bool provisional;             /* see WIRE_REQUEST_PROVISIONAL */
    bool started_without_request; /* it has had no turn to wait for, and runs on its home card if on
                                     any */
    bool holder;                  /* it has been granted something */
    bool restored;       /* it began under an earlier daemon, so its footprint is incomplete */
    bool skips_banker;   /* it stalled beside idle holders, which may be waiting for it */
    bool crowded;        /* another task held memory beside it */
    bool beside_floors;  /* another worker had a floor */
    bool beside_foreign; /* see ledger_has_new_foreign_use() */
    bool over_limit;     /* its latest request was refused for that */
    bool untracked_over_limit; /* it is past its limit with unseen memory */
    bool refused_quarantine;   /* from a quarantined card */
    bool impossible;           /* it asked for more than it could ever have */
    bool has_launched;         /* a suite; see nested_suite.h */
    bool suite_is_judged;  /* the last that it did was a suite, whose tests had their verdicts */
    bool left_to_driver;   /* it was sent to the driver with no room left */
    int64_t wanted_bytes;  /* the most that it would have held, had every request been granted */
    int64_t refused_bytes; /* the same, at the latest request that was left to the driver */
    int64_t need_bytes;    /* the least of those that the driver did refuse */
    uint64_t refused_gpu;  /* the bit of the latest on which it was refused, or overdrew */
    enum wire_failure_kind noted; /* by the gate */
    uint64_t gpus, started_gpus;  /* that it has asked of, and that it has been let on */
    uint64_t exposed_serial;      /* a reset after this may have hit it */
    int64_t began_ms, grew_ms, running_ms, waited_ms;
    int64_t blocked_ms; /* the part of waited_ms that came after its admission */
    int64_t counted_ms; /* when a wait of its suite was last added to waited_ms */
    int64_t first_bytes, peak_bytes, held_bytes;
    double held_byte_ms;
    int64_t floor_before_bytes;
    struct core_sample *samples;
    size_t sample_count;
    struct core_span waits[WAITS_KEPT];
    int wait_count;
};

struct core_leak {
    char *name;
    int64_t bytes;
    int64_t outside_bytes; /* the part that the framework is known not to hold */
};

struct core_verdict_note {
    char *task, *advice;
    enum gpugate_verdict verdict;
};

struct core_slot {
    enum {
        SLOT_NONE,
        SLOT_WANTED,
        SLOT_HELD
    } state;
    struct core_client *client;
    struct core_slot_spec spec;
    int64_t since_ms;
};

enum lane_kind {
    LANE_UNSUPERVISED,
    LANE_COMMAND,
    LANE_TEST_COMMAND,
    LANE_SESSION,
    LANE_WORKER,
    LANE_ORPHANED,
};

enum lane_state {
    LANE_READY,
    LANE_IDLE,
    LANE_EXITING,
    LANE_QUEUED,
    LANE_RUNNING,
    LANE_BLOCKED,
    LANE_ABORTING,
};

struct core_lane {
    struct list link;
    uint64_t token;
    uint32_t uid;
    struct core_run *run;
    char *project;
    struct core_task_options options;
    struct list clients;
    struct core_client *owner; /* marks the task boundaries; NULL if the lane is one task */
    enum lane_kind kind;
    enum lane_state state;
    uint64_t launcher;                  /* see nested_suite.h: the token of its lane, or 0 */
    uint64_t ancestors[ANCESTORS_KEPT]; /* of a suite, whose launcher may be back after it */
    struct core_slot slot;
    int main_pool;            /* the VRAM pool that it works on */
    uint64_t candidates;      /* the cards that it was placed among, or 0... */
    int gpu_count;            /* ...and on how many */
    uint64_t placed_serial;   /* when that was */
    bool context_has_faulted; /* its owner's context has had a fault */

    struct core_task task;
    struct core_retry retry;
    int tasks_run;
    enum wire_answer refusal; /* unless GRANTED, the answer to any request that would wait */

    uint32_t idle_id;
    struct test_group *group;
    uint64_t locality;  /* of its latest unit */
    bool has_imported;  /* see import_memory.h */
    bool has_seen_plan; /* it has seen the plan with work in it, or has sent it */
    bool unwanted;      /* to be retired when it next asks */
    bool returns_group; /* to give its unit back when it next asks */

    struct core_leak leaks[LEAKS_NAMED]; /* the latest tasks that raised its floor */
    int leak_count;
    int64_t leaked_bytes;
    bool framework_known;
    int64_t framework_bytes; /* what its framework's allocator held when a task last ended */

    /* Tallied */
    int request_count;
    struct core_request *oldest_request;

    bool can_progress; /* scratch for deadlock.c */
    struct lane_account accounts[];
};

struct core_stats {
    int64_t requests, tasks, tasks_waited, reruns, too_large, retired;
    int64_t judged;    /* tasks that were ended by their supervisor */
    int64_t waited_ms; /* summed over tasks */
    int64_t queued_ms; /* the time during which anything waited */
    int64_t peak_bytes, peak_workers;
    int peak_pool;
};

struct core_run {
    struct list link;
    uint64_t token;
    uint32_t uid;
    struct core_run *outer;
    int64_t began_ms;
    int references;         /* clients, lanes and inner runs */
    uint64_t served_serial; /* when it was last given a CPU slot */

    struct map families;  /* of struct siblings */
    int64_t import_bytes; /* the most that a worker has kept of its imports */
    struct plan *plan;
    struct core_client *planner; /* the worker that was told to send the plan */

    struct core_stats stats; /* inner runs included */
    struct core_leak leaks[LEAKS_NAMED];
    int leak_count;
    int64_t leaks_seen;
    struct core_verdict_note *notes;
    int64_t note_count;     /* of which the first NOTES_KEPT are kept */
    struct list lost_lanes; /* copies of lanes, for lost_task.c */
    struct map retries;
    int64_t counted_ms; /* when stats.queued_ms was last advanced */
};

struct core_request {
    struct list link;
    struct core_client *client;
    struct core_request_spec spec;
    uint64_t age;
    int64_t since_ms;
    struct core_request *next_exclusive; /* tallied */
    bool settled;                        /* its amounts are no longer chosen afresh */
};

/* Since the core was made. */
struct core_totals {
    int64_t verdicts[GPUGATE_VERDICT_WRONG_TARGET + 1];
    int64_t reruns, retired, waited_ms;
};

struct core {
    struct core_times times;
    int64_t now_ms, open_ms;
    uint64_t youngest_age;
    uint64_t serial; /* orders events that fall into one millisecond */
    struct core_host host;
    struct core_totals totals;
    struct list runs, lanes, observers, attempts, attempt_log;
    bool logs_attempts;
    struct list requests; /* oldest first */
    struct core_decision *decisions;
    size_t decision_count, decisions_taken;

    /* Tallied */
    struct core_client *exclusive_holders;
    struct core_request *exclusive_requests;

    int gpu_count, pool_count;
    struct core_gpu gpus[CORE_GPUS_MAX];
    struct core_pool pools[];
};

static inline bool lane_is_one_shot(const struct core_lane *lane)
{
    return lane->kind <= LANE_TEST_COMMAND;
}

static inline uint64_t gpu_bit(int gpu)
{
    return (uint64_t)1 << gpu;
}

static inline const struct core_pool *gpu_vram(const struct core *core, int gpu)
{
    return &core->pools[core->gpus[gpu].pool];
}

/* One spare share, so that a lane has a home on a machine with no GPU. */
static inline size_t lane_size(const struct core *core)
{
    return sizeof(struct core_lane) + (core->pool_count + 1u) * sizeof(struct lane_account);
}

static inline int64_t lane_limit_bytes(const struct core *core, const struct core_lane *lane, int p)
{
    int64_t bytes =
        size_resolve(lane->options.limit, gpu_vram(core, core->pools[p].gpu)->spec.total_bytes);

    return bytes ? bytes : BYTES_MAX;
}

/* What one more process of the lane is expected to cost. */
static inline int64_t lane_context_bytes(const struct core *core, const struct core_lane *lane,
                                         int p)
{
    const struct core_pool_spec *spec = &core->pools[p].spec;

    return spec->context_bytes + min64(lane->options.workspace_bytes, spec->total_bytes / 4);
}

/* The cards that the lane's task has been on, as far as is known. */
static inline uint64_t task_gpus(const struct core *core, const struct core_lane *lane)
{
    return lane->task.gpus ? lane->task.gpus : gpu_bit(core->pools[lane->main_pool].gpu);
}

static inline enum gpugate_verdict verdict_of_outcome(enum gpugate_outcome outcome)
{
    if (outcome == GPUGATE_OUTCOME_SKIPPED)
        return GPUGATE_VERDICT_SKIPPED;
    return outcome == GPUGATE_OUTCOME_PASSED ? GPUGATE_VERDICT_PASSED : GPUGATE_VERDICT_FAILED;
}

static inline bool lane_in_task(const struct core_lane *lane)
{
    return lane->state >= LANE_QUEUED;
}

static inline bool lane_has_context(const struct core_lane *lane)
{
    return lane->accounts[lane->main_pool].context_count > 0;
}

static inline bool lane_is_on_gpu(const struct core *core, const struct core_lane *lane, int gpu)
{
    const struct lane_account *share = &lane->accounts[core->gpus[gpu].pool];

    return share->context_count || share->holding_bytes || (lane->task.started_gpus & gpu_bit(gpu));
}

/* It works on the card, or has been placed there to. */
static inline bool lane_is_active_on(const struct core *core, const struct core_lane *lane, int gpu)
{
    int p = core->gpus[gpu].pool;

    return (lane->kind == LANE_WORKER && lane->state != LANE_EXITING && lane->candidates &&
            lane->main_pool == p) ||
           lane->accounts[p].holding_bytes || (lane->task.started_gpus & gpu_bit(gpu));
}

static inline int lane_processes(const struct core *core, const struct core_lane *lane, int gpu)
{
    int count = lane->accounts[core->gpus[gpu].pool].context_count;

    return count ? count : lane_is_one_shot(lane) && lane_is_on_gpu(core, lane, gpu);
}

/* True for a command whose memory, last time, was all seen by the driver and none by the gate. */
static inline bool task_bypasses_gate(const struct core_lane *lane)
{
    return lane_is_one_shot(lane) && lane->task.history.peak_bytes &&
           !lane->task.history.first_bytes;
}

static inline bool task_can_be_aborted(const struct core_lane *lane)
{
    return lane->task.rerunnable && lane->state != LANE_ABORTING &&
           lane->task.origin.attempt < VICTIM_ATTEMPTS_MAX;
}

/* The part of the task's reservation that nothing has been granted against. */
static inline int64_t lane_unused_bytes(const struct lane_account *share)
{
    return share->taken_bytes - (share->granted_bytes - share->floor_bytes);
}

/* They go with the task, and so are no floor. */
static inline bool lane_contexts_are_held(const struct core_lane *lane)
{
    return lane_is_one_shot(lane) && lane_in_task(lane);
}

/* All that the lane's exit would free, but the end of its task would not. */
static inline int64_t lane_floor_bytes(const struct core *core, const struct core_lane *lane, int p)
{
    const struct lane_account *share = &lane->accounts[p];
    int contexts = lane_contexts_are_held(lane) ? 0 : share->context_count;

    return share->floor_bytes + contexts * core->pools[p].context_each_bytes;
}

static inline const struct core_run *run_outermost(const struct core_run *run)
{
    while (run->outer)
        run = run->outer;
    return run;
}

static inline bool run_within(const struct core_run *run, const struct core_run *scope)
{
    while (run && run != scope)
        run = run->outer;
    return run != NULL;
}

#endif
