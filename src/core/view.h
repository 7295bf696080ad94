/*
 * What other folders may know of the core. Each function returns a snapshot and changes nothing.
 * The pointers in a snapshot, like the runs, lanes and requests themselves, last until the next
 * event.
 */
#pragma once

#include "core/types.h"

/* Visits each `run`, `lane` or `request` of a core, or each `client` of a lane. */
#define VIEW_EACH(what, item, parent)                                           \
    for (const struct core_##what *item = view_next_##what(parent, NULL); item; \
         item = view_next_##what(parent, item))

#define VIEW_EACH_GPU(gpu, core) for (int gpu = 0; (gpu) < view_gpu_count(core); (gpu)++)

#define VIEW_EACH_POOL(p, core) for (int p = 0; (p) < view_pool_count(core); (p)++)

struct gpu_view {
    int pool;              /* its VRAM */
    int heaps[CORE_HEAPS]; /* each one's pool, or -1 */
    enum core_health health;
    int process_count;
};

/* core/ledger/ledger.c explains how these add up. */
struct pool_view {
    struct core_pool_spec spec;
    int gpu;
    bool readable;
    int64_t read_ms, used_bytes; /* of the latest good reading */
    int64_t granted_bytes, held_bytes, ungated_bytes, foreign_bytes;
    int64_t unused_promise_bytes, contexts_bytes, floor_bytes, room_bytes;
    bool has_foreign_use; /* beyond noise */
    int holder_count, context_count;
    int busy_percent; /* negative if it is not known */
};

struct run_view {
    uint64_t token;
    uint32_t uid;
    const struct core_run *outer, *outermost;
    bool began_in_restart;  /* so this core may have missed the start of the run */
    size_t unsealed_groups; /* of a plan that is being sent */
    struct core_stats stats;
    int64_t shim_tests; /* of this run itself */

    /* The summary names the first few of each. */
    const struct core_leak *leaks;
    const struct core_verdict_note *notes;
    int64_t leak_count, leaks_seen, note_count, notes_seen;
};

struct lane_view {
    uint64_t token;
    uint32_t uid;
    const char *project;
    const struct core_run *run;
    const struct core_client *owner; /* NULL if there is none */
    bool is_one_shot;                /* its processes end with its task */
    int main_pool;
    int64_t max_wait_ms;
    int64_t outside_framework_bytes; /* of its floor, or -1 if that is not known */
    enum core_slot_state slot;
    int64_t slot_since_ms;
    const struct core_request *request; /* the oldest that waits, or NULL */

    const char *task; /* NULL between tasks */
    int attempt;
    int64_t began_ms, waited_ms;
    enum core_order order; /* for its owner */
};

/* A lane's part of one pool. */
struct account_view {
    int64_t granted_bytes, held_bytes, untracked_bytes;
    int64_t reserved_bytes, taken_bytes, holding_bytes, claim_bytes, limit_bytes;
    int64_t floor_bytes, contexts_bytes;
    int64_t wanted_bytes; /* by its oldest request */
    int context_count;
};

struct client_view {
    void *user_data;
    uint32_t uid;
    const struct core_run *run;
    const struct core_lane *lane; /* NULL for an observer */
    bool nested;                  /* it supervises a task inside another process's task */
    bool is_owner;
    uint64_t exclusive_gpus;
    uint64_t token;
    bool must_end; /* it has outlived its test, and is in the way of another */
    bool awaits_kernel;
    const char *kernel; /* that it has been told to compile, or NULL */
};

struct request_view {
    const struct core_client *client;
    enum wire_kind kind;
    int64_t since_ms;
    int64_t bytes; /* of its first pool */
    uint64_t gpus; /* that could serve it... */
    int gpu_count; /* ...and how many of them it needs */
};

struct cpu_view {
    int slot_count;
    struct core_slots_use use;
    int64_t longest_wait_ms;
    bool has_compile_workers;
};

int64_t view_now_ms(const struct core *core);
int view_gpu_count(const struct core *core);
int view_pool_count(const struct core *core);
struct core_totals view_totals(const struct core *core);
struct cpu_view view_cpu(const struct core *core);

struct gpu_view view_gpu(const struct core *core, int gpu);
struct pool_view view_pool(const struct core *core, int pool);
struct run_view view_run(const struct core *core, const struct core_run *run);
struct lane_view view_lane(const struct core *core, const struct core_lane *lane);
struct account_view view_account(const struct core *core, const struct core_lane *lane, int pool);
struct client_view view_client(const struct core_client *client);
struct request_view view_request(const struct core *core, const struct core_request *request);

int64_t view_granted_bytes(const struct core_client *client, int pool);
int64_t view_reserved_bytes(const struct core_client *client, int pool);

/* True if `run` is `scope`, or is nested in it. */
bool view_run_is_within(const struct core_run *run, const struct core_run *scope);

/* True if an exclusive task keeps the lane's job steps off the CPU. */
bool view_cpu_is_paused(const struct core *core, const struct core_lane *lane);

/* True for a worker's request, if the other workers of its run can do all the tests. */
bool view_is_spare(const struct core *core, const struct core_request *request);

enum blocker view_blocker(const struct core *core, const struct core_request *request);

/* The decision that would tell a waiting request's client why it waits. */
struct core_decision view_would_wait(const struct core *core, const struct core_request *request);

/* For VIEW_EACH. Given NULL, each returns the first item. */
const struct core_run *view_next_run(const struct core *core, const struct core_run *run);
const struct core_lane *view_next_lane(const struct core *core, const struct core_lane *lane);
const struct core_request *view_next_request(const struct core *core,
                                             const struct core_request *request);
const struct core_client *view_next_client(const struct core_lane *lane,
                                           const struct core_client *client);
