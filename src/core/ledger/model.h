/*
 * The core's state.
 *
 * A client is one process. Clients make up a lane, which runs one task at a time. Each client and
 * each lane has an account in each pool. Lanes make up a run, and runs may nest. The members under
 * "Totals" follow from the others, and totals_refresh() brings them up to date.
 */
#pragma once

#include "core/ledger/pending_free.h"
#include "core/types.h"
#include "util/map.h"

#define EACH_POOL(p, core) for (int p = 0; (p) < (core)->pool_count; (p)++)

#define EACH_GPU(gpu, core) for (int gpu = 0; (gpu) < (core)->gpu_count; (gpu)++)

#define EACH_AMOUNT(amount, request)                                 \
    for (const struct core_amount *amount = (request)->spec.amounts; \
         amount < (request)->spec.amounts + (request)->spec.amount_count; amount++)

#define LEAKS_NAMED 8
#define NOTES_KEPT 100
#define ANCESTORS_KEPT 32

struct core_gpu {
    int pool;              /* its VRAM */
    int heaps[CORE_HEAPS]; /* each one's pool, or -1 */

    enum core_health health;
    uint64_t faults, faults_at_check; /* now, and when the latest health check began */
    int64_t checked_ms;
    uint64_t reset_serial; /* when the GPU was last reset, or found broken */

    /* Totals */
    int active_lane_count;
    int process_count;       /* that have a context, or have been let in to open one */
    bool process_will_leave; /* one of those will end by itself, or can be retired */
};

/* The room that newcomers must leave for those ahead of them, and how soon those could use it. */
struct kept_room {
    int64_t bytes, in_ms;
};

struct core_pool {
    struct core_pool_spec spec;
    int gpu;
    bool touched; /* a client has had a part of the pool; until then the totals skip the lanes */

    bool readable, busy;
    int busy_percent;            /* negative if it is not known */
    int64_t read_ms, used_bytes; /* of the latest good reading */
    int64_t reading_began_ms;
    int64_t held_at_reading_bytes, freed_in_reading_bytes;
    /* Counts of usage reports. A reading that overlapped one may have counted its bytes twice. */
    uint64_t reports, reports_at_reading, reports_read;

    /* Live use beyond what clients hold: the pending frees, and the ungated use. */
    int64_t unaccounted_bytes;
    struct pending_free freed; /* by living processes, and whatever is only estimated */
    struct pending_free left;  /* by processes that exited, which can take far longer */
    int64_t ungated_bytes;     /* contexts, untracked use inside reservations, and foreign use */
    int64_t foreign_at_start_bytes; /* ungated use that was there before any client */
    int64_t promise_baseline_bytes; /* ungated use above this is promised memory that appeared */
    int64_t foreign_accepted_bytes; /* foreign use that a rerun has waited for in vain */

    int64_t progress_ms; /* of the latest grant or free */

    /* Recent history, which sets the number of workers */
    double waiting_average;
    double recent_load_byte_ms, recent_task_ms; /* sums over finished tasks, the older fading */
    int64_t workers_changed_ms;
    int64_t recent_peak_bytes, recent_peak_ms;

    /* Totals */
    int64_t granted_bytes, held_bytes, pending_free_bytes, foreign_bytes;
    int64_t promised_bytes;    /* granted for use that no allocation call will report */
    int64_t appeared_bytes;    /* the part of that which the reading already shows */
    int64_t unused_bytes;      /* reserved for tasks, and not yet allocated */
    int64_t room_bytes;        /* what can be granted now */
    int64_t reclaimable_bytes; /* the room once every task has ended */
    int64_t floor_bytes, context_each_bytes;
    int64_t context_seen_bytes; /* the part of context_each_bytes that readings have shown */
    int64_t load_bytes;         /* the tasks' expected holdings, averaged over time */
    int64_t need_bytes;         /* all that the tasks may still request */
    int context_count, holder_count, waiting_count;
    bool is_claimed_whole; /* by a task of unknown size */

    struct kept_room kept; /* set by each pass of admission */
    bool will_be_freed;    /* by a lane that can progress; set by deadlock_survey() */
};

enum context_state {
    CONTEXT_NONE,
    CONTEXT_GROWING, /* still promised its expected size */
    CONTEXT_SETTLED,
};

struct client_account {
    int64_t granted_bytes;
    int64_t held_bytes; /* the client holds at least this, and at most its grant */
    int64_t reserved_bytes;
    enum context_state context;
    int64_t context_bytes;      /* what the context was promised */
    int64_t context_paid_bytes; /* the part of that which came out of the task's reservation */
    int64_t context_grown_ms;   /* the first reading to begin after this shows the whole context */

    /* See untracked.c */
    int64_t untracked_bytes;
    int64_t most_granted_bytes, least_held_bytes; /* since the present reading began */
    int64_t last_least_bytes; /* the least that was untracked, by the reading before */
};

enum kernel_state {
    KERNEL_UNWANTED,
    KERNEL_WANTED, /* in a queue */
    KERNEL_COMPILING,
    KERNEL_DONE, /* in the cache, unless its compile failed */
};

/* The most urgent first. */
enum kernel_queue {
    QUEUE_OWN,     /* a running test's, with no recipe */
    QUEUE_RUNNING, /* a running test's */
    QUEUE_AHEAD,
    KERNEL_QUEUES,
};

struct kernel {
    struct list link;
    enum kernel_state state;
    enum kernel_queue queue;
    uint64_t audience; /* of the compile workers that can make it */
    int64_t compile_ms;
    int64_t held_bytes; /* the most that a task holds while it needs the kernel */
    int handouts;
    bool is_recipe; /* the name is one */
    bool was_made_ahead, was_found, is_counted;
    char name[];
};

struct kernels {
    struct map by_name;
    struct list queues[KERNEL_QUEUES];
    int64_t bytes;
    int64_t planned_ms; /* what history says that they all take to compile */
};

/* What an observer does as a compile worker. For any other client, all of it is zero. */
struct compile_worker {
    struct core_compiler_spec spec;
    bool waits, has_compiled;
    struct kernel *kernel; /* that it compiles, on a CPU slot */
    int64_t since_ms;
};

struct core_client {
    struct list link; /* in its lane, or in core->observers */
    void *user_data;
    uint32_t uid;
    struct core_run *run;
    struct core_lane *lane;
    bool nested; /* the client supervises a task inside another process's task */
    uint64_t token, ancestors[ANCESTORS_KEPT]; /* of the processes; 0 if not known */
    uint64_t joined_serial;
    bool is_server; /* a shared fixture has started it */
    bool must_end;  /* see leftovers.h */
    uint64_t exclusive_gpus;
    bool pauses_cpu;
    struct compile_worker compiler;
    struct core_client *next_exclusive; /* a total */
    struct client_account accounts[];
};

/* What a task's first query for free memory fixes. See free_memory.c. */
struct free_figure {
    bool is_fixed;
    int64_t empty_bytes; /* the figure, if the lane held nothing and had no context */
    int64_t context_bytes, total_bytes;
    int64_t untracked_bytes, unexplained_bytes; /* at that query */
};

struct lane_account {
    int64_t floor_bytes;       /* the allocated part of the floor; contexts come on top */
    int64_t first_floor_bytes; /* that part before the first task, which each task has alone too */
    int64_t untracked_before_bytes; /* when the task began */
    struct free_figure figure;
    int64_t claim_bytes, mean_bytes;
    int64_t fullest_bytes;       /* the pool's highest use during the task */
    int64_t least_foreign_bytes; /* and its lowest foreign use */

    /* Totals */
    int64_t granted_bytes, held_bytes; /* both include the untracked bytes */
    int64_t untracked_bytes;
    int64_t declared_bytes, nested_bytes; /* reserved by the owner, and by tasks inside its task */
    int64_t reserved_bytes;               /* the larger of those, less what contexts took of it */
    int64_t taken_bytes;                  /* the task's reservation or its grants, if more */
    int64_t holding_bytes;                /* what the end of the task gives back */
    int context_count;
};

/* Each rerun that needs more isolation goes one step further. */
enum isolation {
    ISOLATION_NONE,
    ISOLATION_ALONE, /* beside no other task */
    ISOLATION_FRESH, /* and beside no other worker's floor */
};

/* What one attempt hands to the next. */
struct retry {
    uint64_t key; /* the hash of the task's name, or 0 if no attempt is due */
    uint64_t age; /* lower is older */
    int attempt;
    int runs; /* the earlier attempts that got past their start */
    enum isolation isolation;
    bool needs_new_process;
    bool ends_fixtures; /* their teardown was void, and is to be a part of this attempt */
    uint64_t alone_gpus;
    uint64_t avoided_gpus; /* that will not do for the task */
    int64_t claim_bytes;
    int64_t need_bytes; /* that an earlier attempt was refused, or 0 */

    /* What the task has been rerun for */
    int foreign_reruns;
    uint64_t retry_of; /* the key of the task whose failure is retried, or 0 */
    bool met_reset;
    bool met_untracked; /* it now waits for every other task to end, whatever that holds */
    bool met_drift;     /* it is now given the driver's own figures for free memory */
};

/* What the core has seen of an attempt. The verdict follows from this and from the result. */
struct evidence {
    bool crowded;               /* another task held memory beside it */
    bool beside_tasks;          /* another task ran beside it, perhaps with untracked memory */
    bool beside_floors;         /* another worker had a floor */
    bool beside_foreign;        /* see ledger_has_new_foreign_use() */
    bool over_limit;            /* its latest request would have passed its limit */
    bool met_limit;             /* any request would have */
    bool untracked_over_limit;  /* its untracked memory has passed that limit */
    bool refused_quarantine;    /* it needed a quarantined GPU, and could not move */
    bool left_to_driver;        /* a request went to the driver with no room left... */
    bool refused_beside_floors; /* ...and another lane's floor was still there... */
    bool refused_beside_own;    /* ...or the task may be several tests at once */
    bool suite_is_judged;       /* it last ran a suite, whose tests have had their own verdicts */
    int64_t refused_bytes; /* what it would have held, at the latest request left to the driver */
    int64_t need_bytes;    /* the least of those that the driver did refuse */
    uint64_t refused_gpu;  /* the bit of the GPU that last had no room for it */
    enum wire_failure_kind gate_saw;
    uint64_t start_serial; /* a reset after this may have hit it */

    /* The refusals that reached the program, and have had no retry */
    int refusals; /* the driver's */
    int flushes;  /* the gate's; see WIRE_FAILURE_CACHE_FLUSH */

    /* Of the figures for free memory that it was given */
    bool figure_estimated;      /* one came from the ledger, and may be a little too high */
    bool figure_borrowed;       /* one was that of a larger GPU */
    bool figure_drifted;        /* between two, the driver's moved for no known reason */
    enum core_cause figure_cut; /* one was lowered by this, since no rerun could follow */
    int64_t
        figure_foreign_bytes; /* one was lowered by this much foreign use, which may yet go... */
    int figure_foreign_pool;  /* ...in this pool */
};

struct kernel_use {
    struct kernel *kernel;
    int64_t at_ms;
};

/*
 * What an attempt has held, and how it has spent its time. The running time leaves out kernels that
 * have a recipe, because the next run can have those ready.
 */
struct usage {
    int64_t first_bytes, peak_bytes, held_bytes;
    int64_t recent_bytes; /* the peak since the task's supervisor last asked */
    int64_t wanted_bytes; /* the peak, had every request been granted */
    double held_byte_ms, compile_byte_ms;
    int64_t running_ms, waited_ms, compile_ms;
    double shared_ms; /* the most that other tasks on the GPU can have added to running_ms */
    int64_t waited_for_ms[CORE_WAIT_KINDS];
    int64_t blocked_ms; /* the part of waited_ms that came after the task had started */
    int64_t counted_ms; /* when a wait of the task's suite was last added to waited_ms */
    struct core_sample *samples;
    size_t sample_count;
    struct kernel_use *kernels;
    size_t kernel_count;
    struct core_span waits[CORE_WAITS_KEPT];
    int wait_count;
};

enum compile_state {
    COMPILE_NONE,
    COMPILE_RUNNING,
    COMPILE_AWAITED, /* another process compiles what the task needs */
};

struct task_compile {
    enum compile_state state;
    bool has_recipe;
    int64_t since_ms;
};

/* The present attempt of a lane's task. Between tasks all of it is zero. */
struct core_task {
    char *name;
    struct retry origin;
    struct core_footprint history;
    int64_t began_ms, grew_ms;
    int64_t floor_before_bytes;

    int64_t void_ms; /* since when no outcome could make the attempt count, or 0 */

    bool rerunnable;
    bool retries;       /* see WIRE_TASK_RETRIES */
    bool in_group;      /* see WIRE_TASK_IN_GROUP */
    bool is_teardown;   /* see WIRE_TASK_TEARDOWN */
    bool in_exit;       /* the teardown is that of a worker that has been told to exit */
    bool never_ran;     /* the task was made a victim before it started */
    bool goes_on;       /* the victim could not be ended, and its requests are served again */
    bool dispatched;    /* the task's load was counted when its group was handed out */
    bool provisional;   /* see WIRE_REQUEST_PROVISIONAL */
    bool restored;      /* the task began under an earlier daemon, so its usage is incomplete */
    bool holder;        /* the task has been granted memory */
    bool has_victims;   /* other tasks have been aborted to make room for it */
    bool skips_banker;  /* the task stalled beside holders that may be waiting for it */
    bool runs_unplaced; /* the task requested no start, so it counts as on its main GPU */
    bool has_launched;  /* see nested_suite.h */

    uint64_t gpus;         /* that the task has requested anything of */
    uint64_t started_gpus; /* that it has been granted a start on */

    struct task_compile compile;
    struct usage usage;
    struct evidence evidence;
};

/* The first three kinds are one-shot: their processes end with the task, and leave no floor. */
enum lane_kind {
    LANE_UNSUPERVISED, /* processes that came to the gate by themselves; together, one task */
    LANE_COMMAND,      /* of `gpugate run`, or a job's step */
    LANE_TEST_COMMAND, /* one of ctest's tests, which counts against the CPU slots */
    LANE_SESSION,      /* a process that marks its own tasks, such as pytest with no workers */
    LANE_WORKER,       /* a session that takes its tests from the plan, and can be replaced */
    LANE_ORPHANED,     /* processes that have outlived the lane's owner; they are in no task */
};

/* lane.c has the transitions. The last four states are those of a task. */
enum lane_state {
    LANE_READY,     /* between tasks */
    LANE_IMPORTING, /* a worker has yet to ask for its first group */
    LANE_IDLE,      /* a worker has asked for a group, and has none yet */
    LANE_EXITING,   /* a worker has been told to exit */
    LANE_QUEUED,    /* the task waits to start, so nothing of it has run */
    LANE_RUNNING,   /* no process of the task waits */
    LANE_BLOCKED,   /* a process of the task waits in mid-run */
    LANE_ABORTING,  /* the task is a victim: its requests are refused, and it will run again */
};

struct lane_placement {
    uint64_t candidates; /* the GPUs that the lane was placed among, or 0... */
    int gpu_count;       /* ...and on how many of them */
    uint64_t serial;     /* when that was */
    uint64_t avoided;    /* the GPUs that its run was avoiding then */
    size_t plan_returns; /* the plan's return_count then */
};

struct lane_worker {
    uint32_t next_id; /* of the core_next() that an idle worker waits on */
    int64_t joined_ms;
    struct test_group *group;
    int64_t group_ms;            /* when it was given that */
    struct test_group *finished; /* the group of its latest test, if that is not `group` */
    bool group_has_begun;
    uint64_t locality; /* of its latest group */

    bool has_seen_plan; /* while the plan had work in it */
    bool returns_group; /* when the worker next asks */
    bool must_retire;   /* when the worker next asks */
};

struct lane_leaks {
    struct core_leak tests[LEAKS_NAMED]; /* those that have raised the floor since it last fell */
    int count;
    int64_t bytes;
    bool framework_known;
    int64_t framework_bytes; /* what the framework's allocator held when a task last ended */
};

struct lane_slot {
    enum core_slot_state state;
    struct core_client *client;
    struct core_slot_spec spec;
    int64_t since_ms;
};

struct core_lane {
    struct list link;
    uint64_t token;
    uint32_t uid;
    enum lane_kind kind;
    enum lane_state state;
    struct core_run *run;
    char *project;
    struct core_task_options options;
    struct list clients;
    struct core_client *owner; /* the client that begins and ends tasks, or NULL */

    /* See nested_suite.h */
    uint64_t launcher;                  /* the token of the launcher's lane, or 0 */
    uint64_t ancestors[ANCESTORS_KEPT]; /* kept because the launcher may reconnect later */

    int main_pool; /* the VRAM that the lane works on */
    struct lane_placement placement;
    struct lane_slot slot;
    struct lane_worker worker;
    struct lane_leaks leaks;
    bool context_has_faulted; /* the owner's, which is of no more use */
    bool runs_tests;          /* its processes are not meant to outlive it; see leftovers.h */

    struct core_task task;
    struct retry retry; /* for the next attempt in this lane */
    int tasks_run;
    enum wire_answer refusal; /* unless GRANTED, the answer to any request that would wait */

    /* Totals */
    int request_count;
    struct core_request *oldest_request;

    bool can_progress; /* set by deadlock_survey() */
    struct lane_account accounts[];
};

struct core_run {
    struct list link;
    uint64_t token;
    uint32_t uid;
    struct core_run *outer;
    int64_t began_ms;
    int references;         /* by clients, lanes and inner runs */
    uint64_t served_serial; /* when the run was last given a CPU slot */

    /* By GPU: the least foreign use that the run has seen. Any more has come since it began. */
    int64_t foreign_bytes[CORE_GPUS_MAX];
    uint64_t avoided_gpus;  /* too small for its workers' imports */
    struct map ended_lanes; /* those that ran tests; see leftovers.h */

    struct map families;     /* of struct siblings */
    int64_t import_bytes;    /* the most that a worker has kept of its imports */
    int64_t worker_start_ms; /* how long the latest worker took to load the suite */
    struct plan *plan;
    struct core_client *planner; /* the worker that was told to send the plan */
    struct kernels kernels;

    /* See lost_task.c */
    struct list lost_lanes;
    struct map retries;

    struct map companies; /* see company.h */

    /* For the summary */
    struct core_stats stats;
    int64_t shim_tests; /* of this run itself */
    int64_t peak_bytes[CORE_GPUS_MAX];
    int64_t counted_ms; /* when stats.queued_ms was last advanced */
    int64_t worked_ms;  /* and stats.work.span_ms */
    struct core_leak leaks[LEAKS_NAMED];
    int leak_count;
    int64_t leaks_seen;
    struct core_verdict_note *notes;
    int64_t note_count; /* of which the first NOTES_KEPT are kept */
};

/* What keeps a request waiting, if no running lane will unblock it. The values are bits. */
enum stuck {
    NOT_STUCK = 1,
    STUCK_ON_RULE = 2,    /* the request fits, but admission keeps the room for others */
    STUCK_ON_FLOORS = 4,  /* no other task holds any of the pool */
    STUCK_ON_HOLDERS = 8, /* the request is a holder's, and so are those that fill the pool */
    STUCK_FOR_NOW = 16,   /* an exact reading, or the holders' own remedies, must come first */
};

struct core_request {
    struct list link;
    struct core_client *client;
    struct core_request_spec spec;
    uint64_t age;
    int64_t since_ms;
    int64_t claim_before_bytes;          /* its task's, on its first pool */
    bool settled;                        /* placement no longer chooses its amounts afresh */
    bool awaits_long_holder;             /* so the wait is no sign of too many workers */
    bool has_evicted;                    /* a worker or task, and no newcomer may take that room */
    enum blocker blocker;                /* as the latest pass of admission found it */
    enum stuck stuck;                    /* set by deadlock_survey() */
    struct core_request *next_exclusive; /* a total */
};

struct core {
    struct core_times times;
    int64_t now_ms, open_ms;
    uint64_t youngest_age;
    uint64_t serial; /* orders events that fall into one millisecond */
    struct core_host host;
    struct core_totals totals;
    struct list runs, lanes, observers;
    struct list requests;                   /* oldest first */
    void (*on_violation)(const char *what); /* NULL unless the invariants are checked */

    /* Output, until it is taken */
    struct core_decision *decisions;
    size_t decision_count, decisions_taken;
    struct list history, attempt_log;
    bool logs_attempts;

    /* Totals */
    struct core_client *exclusive_holders;
    struct core_request *exclusive_requests;

    int gpu_count, pool_count;
    struct core_gpu gpus[CORE_GPUS_MAX];
    struct core_pool pools[]; /* and a spare, which is a lane's main pool if there is no GPU */
};

static inline const struct core_pool *gpu_vram(const struct core *core, int gpu)
{
    return &core->pools[core->gpus[gpu].pool];
}

/* True if the request admits a whole task or run, with or without a reservation. */
static inline bool request_is_start(const struct core_request *request)
{
    return request->spec.kind == WIRE_KIND_START || request->spec.kind == WIRE_KIND_RESERVATION;
}

/* False while the clients of an earlier daemon may still come back. */
static inline bool core_is_open(const struct core *core)
{
    return core->now_ms >= core->open_ms;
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
