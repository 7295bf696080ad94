/*
 * The core makes every decision, as a state machine with no I/O, clock, thread or global. The
 * daemon, the simulator and the property tests all drive it the same way:
 *
 *     core_advance(core, now_ms);
 *     ...any number of events...
 *     core_decide(core);
 *     while (core_take_decision(core, &decision)) ...
 *
 * It guarantees that
 *   - a grant never exceeds what the latest device reading and the ledger leave free;
 *   - each core_acquire() and core_next() gets exactly one decision, unless its client closes;
 *   - no request waits for ever, provided that time advances.
 *
 * ledger.c counts, placement.c chooses cards, admission.c and blockers.c grant, deadlock.c ends
 * waits that cannot end by themselves, verdict.c judges attempts, claims.c predicts, workers.c and
 * test_order.c run a suite's plan, and cpu_slots.c shares out the CPUs.
 */
#ifndef CORE_CORE_H
#define CORE_CORE_H

#include <gpugate.h>

#include "util/list.h"
#include "util/units.h"
#include "wire/protocol.h"

#define CORE_GPUS_MAX 64 /* a set of cards is the bits of one word */
#define CORE_HEAPS 3
#define CORE_POOLS_MAX (CORE_GPUS_MAX * CORE_HEAPS)
#define CORE_SAMPLES_MAX 128

struct core;
struct core_client;

/*
 * A pool is one heap of one card. Events name it by its index in the array given to core_create,
 * where each card's VRAM goes before its other heaps. Cards are numbered in the same order.
 */
struct core_pool_spec {
    int64_t total_bytes;
    int64_t headroom_bytes;
    int64_t context_bytes; /* what a process is expected to cost before it allocates anything */
    enum gpugate_heap heap;
    int max_processes;     /* 0 for any number */
    uint64_t architecture; /* equal for cards that run the same code */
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
};

extern const struct core_times core_default_times;

/* What a task is known to need. */
struct core_footprint {
    bool known;
    int64_t first_bytes; /* its first allocation */
    int64_t peak_bytes;
    int64_t mean_bytes; /* averaged over the time that it runs */
    int64_t duration_ms;
};

/* What the user has set for a lane's tasks. */
struct core_task_options {
    int64_t max_wait_ms;
    struct size limit;       /* zero for none */
    int64_t workspace_bytes; /* that each process is expected to keep beside its context */
};

struct core_identity {
    uint32_t uid;
    uint64_t run, outer_run;
    const uint64_t *lanes; /* lanes that it may belong to, nearest first */
    size_t lane_count;
    uint64_t own_lane;
    unsigned flags; /* enum wire_lane_flag */
    const char *project;
    struct core_task_options options;
};

struct core_amount {
    int pool;
    int64_t bytes;
};

/* The same amount on each of `count` cards, which the core picks. They all have the heap. */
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
    int refusals;
    struct core_amount amounts[WIRE_AMOUNTS_MAX]; /* each pool at most once */
    int amount_count;
    struct core_choice choice;
};

/* What an earlier daemon granted to a client. */
struct core_restored_account {
    int64_t held_bytes, granted_bytes, floor_bytes, reserved_bytes;
    bool context;
    unsigned flags; /* WIRE_REQUEST_EXCLUSIVE and WIRE_REQUEST_PAUSE_CPU */
};

/* What a task must do before it starts. */
struct core_start {
    int attempt;          /* 0 for the first */
    bool needs_start;     /* ask, even if for nothing */
    bool alone;           /* reserve all there is... */
    unsigned alone_flags; /* ...with these request flags... */
    uint64_t alone_gpus;  /* ...on these cards, or if 0 wherever it would go */
};

/* How an attempt ended, as its supervisor saw it. */
struct core_task_result {
    enum gpugate_outcome outcome;
    enum wire_failure_kind failure_kind; /* of the GPU's */
    bool missed_deadline;                /* of its own */
    bool is_final;                       /* it has been reported, and cannot be discarded */
    bool framework_known;
    int64_t framework_bytes;
    int64_t compile_ms, shared_bytes; /* only handed on, in its core_attempt */
};

enum core_cause {
    CAUSE_NONE,
    CAUSE_CROWD,
    CAUSE_FLOORS,
    CAUSE_FOREIGN,
    CAUSE_DEADLINE,
    CAUSE_NEED,
    CAUSE_UNTRACKED_NEED, /* the gate did not see the allocation that failed */
    CAUSE_LIMIT,
    CAUSE_EXPIRED,
    CAUSE_QUARANTINE,
    CAUSE_FAULT,
    CAUSE_EARLIER_FAULT, /* an earlier task's fault, in a process that cannot be replaced */
    CAUSE_RESET,
    CAUSE_SHARED_RESET,
    CAUSE_KERNEL,
    CAUSE_TARGET,
};

struct core_verdict_info {
    enum gpugate_verdict verdict;
    bool again;  /* the attempt is discarded */
    bool move;   /* the worker gives its unit back */
    bool denied; /* the gate kept memory from it that a plain run might have had */
    int64_t waited_ms, peak_bytes;

    /* For the advice */
    enum core_cause cause;
    int gpu;
    bool in_worker;
    int64_t need_bytes, limit_bytes;
    int64_t fullest_bytes[CORE_HEAPS]; /* the card's highest use during the attempt */
};

/* What, other than a lack of memory, keeps a request off a card. The gravest is first. */
enum blocker {
    BLOCKER_NONE,
    BLOCKER_QUARANTINE,
    BLOCKER_HEALTH_CHECK,  /* the card is being probed after a fault */
    BLOCKER_EXCLUSIVE,     /* another has the card to itself, or is waiting to */
    BLOCKER_RUNNING_TASKS, /* it wants the card to itself, and tasks are still running */
    BLOCKER_PROCESSES,     /* the card has as many as it may */
    BLOCKER_FOREIGN,       /* its last attempt met foreign use, which may yet go */
};

struct core_decision {
    struct core_client *client;
    uint32_t id;
    enum wire_answer answer;
    int pool;      /* the first that was granted, the one that stood in the way, or -1 */
    int64_t value; /* a unit's index, or the bytes that were asked of that pool */
    uint64_t gpus; /* that a choice came to */
    enum blocker blocker;
};

struct core_sample {
    int64_t ms; /* of running time since the attempt began */
    int64_t held_bytes;
};

/* A finished attempt that is worth remembering. Free it with core_attempt_free(). */
struct core_attempt {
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
    int64_t compile_ms, shared_bytes;
};

/* Tests that go to one worker together; usually just one. */
struct core_group_spec {
    int64_t index;
    uint64_t locality; /* 0 if it shares no costly fixture */
    uint64_t family;   /* of its first test */
    struct core_footprint footprint;
    bool ordered;  /* the user has chosen the order, which is that of the indices */
    bool is_final; /* one of its tests cannot be rerun */
};

/* What the machine offers to job steps. */
struct core_host {
    int slot_count;
    bool count_is_set;   /* by the config, and so above what a submitter's own cgroup says */
    int64_t spare_bytes; /* of host memory; negative while it is short */
};

struct core_slot_spec {
    uint32_t id;
    int64_t priority, rank;
    int cpu_count; /* that the submitter may use, or 0 */
    bool for_gpu, resumes;
};

/* Until `open_ms` nothing is granted, so that the clients of an earlier daemon can report. */
struct core *core_create(const struct core_pool_spec *specs, int pool_count,
                         const struct core_times *times, int64_t now_ms, int64_t open_ms);
void core_destroy(struct core *core);

void core_advance(struct core *core, int64_t now_ms);
void core_decide(struct core *core);
bool core_take_decision(struct core *core, struct core_decision *decision);
struct core_attempt *core_take_attempt(struct core *core);
void core_attempt_free(struct core_attempt *attempt);

/* Nearly halves a timeline, keeping its first sample, its last and each peak. Returns the count. */
size_t core_thin_samples(struct core_sample *samples, size_t count);

/* How soon the devices should be read again, or -1 if nobody would care. */
int64_t core_reading_interval_ms(const struct core *core);

/* Call before the devices are asked, and then one of the next two for each pool. */
void core_reading_begin(struct core *core);
void core_reading(struct core *core, int pool, int64_t used_bytes, bool busy);
void core_reading_failed(struct core *core, int pool);

/* In place of a reading, for a pool that has none: its use is what the clients account for. */
void core_reading_assumed(struct core *core, int pool);

/* What the driver charged to a client's process in that same reading. */
void core_process_reading(struct core *core, struct core_client *client, int pool,
                          int64_t used_bytes);

/* What DRM charges to the process tree that a client supervises. */
void core_tree_reading(struct core *core, struct core_client *client, int pool, int64_t used_bytes);

/* A quarantined card wants a probe every `interval_ms`, and any other after a fault. */
bool core_wants_health_check(const struct core *core, int gpu, int64_t interval_ms);
void core_health_check_begin(struct core *core, int gpu);
void core_health_check_end(struct core *core, int gpu, bool healthy);

void core_host_reading(struct core *core, const struct core_host *host);

/* `user_data` is the caller's own, and is found again in the client of each decision. */
struct core_client *core_client_open(struct core *core, void *user_data);
void core_client_close(struct core *core, struct core_client *client);

/* Puts the client, with all that it holds, in its run and its lane. */
void core_client_join(struct core *core, struct core_client *client,
                      const struct core_identity *identity);
void core_client_restore(struct core *core, struct core_client *client, int pool,
                         const struct core_restored_account *holding);
void core_placement_restore(struct core *core, struct core_client *client,
                            const struct core_choice *choice, int gpu);

/* The events below need a client that has a lane. */
void core_set_options(struct core_client *client, const struct core_task_options *options);
void core_acquire(struct core *core, struct core_client *client,
                  const struct core_request_spec *spec);
void core_usage(struct core *core, struct core_client *client, int pool, int64_t held_bytes,
                int64_t grant_change_bytes);
void core_context_closed(struct core *core, struct core_client *client, int pool);
int64_t core_free_memory(struct core *core, const struct core_client *client, int pool);

struct core_start core_task_begin(struct core *core, struct core_client *client, const char *name,
                                  unsigned flags, const struct core_footprint *history);
void core_task_restore(struct core *core, struct core_client *client, const char *name,
                       unsigned flags, int attempt, bool victim);

/* Once all is restored to a supervisor: the suite that its task started may have been back first.
 */
void core_find_suites(struct core *core, struct core_client *client);
void core_task_note(struct core_client *client, enum wire_failure_kind failure_kind);
struct core_verdict_info core_task_check(const struct core *core, const struct core_client *client,
                                         const struct core_task_result *result);
struct core_verdict_info core_task_end(struct core *core, struct core_client *client,
                                       const struct core_task_result *result);

/* Judges a task of the client's run whose process has died: "" is the latest, and NULL none. One
 * that the core never knew of is taken to have been on `card`. */
struct core_verdict_info core_judge_lost_task(struct core *core, const struct core_client *client,
                                              const char *name, int gpu,
                                              const struct core_task_result *result);

/* Keeps a verdict that the user should hear of, for the summaries of the client's runs. */
void core_add_verdict_note(const struct core_client *client, const char *task,
                           enum gpugate_verdict verdict, const char *advice);

/* A lane has at most one CPU slot. Asking gives up the one that it has. */
void core_slot_request(const struct core *core, struct core_client *client,
                       const struct core_slot_spec *spec);
void core_slot_restore(struct core *core, struct core_client *client);
void core_slot_release(struct core_client *client);

/* Ends every wait in the client's run and in the runs inside it. */
void core_interrupt(struct core *core, const struct core_client *client);

/* Tasks are siblings if their names agree for this many bytes. */
size_t core_family_length(const char *name);
uint64_t core_family(const char *name);

/* Siblings from earlier runs. A family that has been taught, even nothing, is known. */
bool core_knows_family(const struct core_client *client, uint64_t family);
void core_teach_family(struct core_client *client, uint64_t family,
                       const struct core_footprint *siblings, size_t count);

/* A worker asks what to do. If it is told WIRE_SEND_PLAN, it adds every unit and seals the plan. */
void core_next(struct core *core, struct core_client *client, uint32_t id);
void core_plan_add(struct core_client *client, const struct core_group_spec *spec);
void core_plan_seal(struct core_client *client);

#endif
