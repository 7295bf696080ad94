/*
 * The core makes every decision, as a state machine with no I/O, clock, thread or global. The
 * daemon, the simulator and the tests all drive it in the same way:
 *
 *     core_advance(core, now_ms);
 *     ...any number of events...
 *     core_decide(core);
 *     while (core_take_decision(core, &decision)) ...
 *
 * Other folders change the core only through the events in this file, and read it only through
 * view.h. The core guarantees that
 *
 *   - a grant fits in what a fresh reading and the ledger leave free, unless its answer leaves the
 *     last word to the driver;
 *   - each waiting request has a running lane that will unblock it, or gets a remedy;
 *   - each core_acquire(), core_next() and core_next_kernel() gets exactly one decision, unless its
 *     client closes.
 *
 * ledger/ holds the state and counts the memory. policy/ reads the state and returns choices. The
 * files beside this one take the events, and carry those choices out.
 */
#pragma once

#include "core/types.h"

/* The loop: decide.c */

extern const struct core_times core_default_times;

/* Until `open_ms` nothing is granted, so that the clients of an earlier daemon can report. */
struct core *core_create(const struct core_pool_spec *specs, int pool_count,
                         const struct core_times *times, int64_t now_ms, int64_t open_ms);
void core_destroy(struct core *core);

/* A pool's heap cannot change. */
void core_configure_pool(struct core *core, int pool, const struct core_pool_spec *spec);

/* From now on the core checks its guarantees after each decision, and reports any that it broke. */
void core_check_invariants(struct core *core, void (*on_violation)(const char *what));

/* Brings the totals up to date with the events so far, for a view in mid-turn. */
void core_refresh(struct core *core);

void core_advance(struct core *core, int64_t now_ms);
void core_decide(struct core *core);
bool core_take_decision(struct core *core, struct core_decision *decision);

/* Clients: clients.c */

struct core_client *core_client_open(struct core *core, void *user_data);
void core_client_close(struct core *core, struct core_client *client);

/* Puts the client, with all that it holds, in its run and, unless it only observes, in a lane. */
void core_client_join(struct core *core, struct core_client *client,
                      const struct core_identity *identity);

/* Ends every wait in the client's run and in the runs inside it. */
void core_interrupt(struct core *core, const struct core_client *client);

/* Readings: readings.c */

/* How much the core wants its next reading. */
enum core_urgency {
    CORE_UNUSED,  /* no client could use a GPU */
    CORE_RUNNING, /* nothing depends on the next reading */
    CORE_FREEING, /* the GPU has yet to show some memory as free */
    CORE_WAITING, /* a request waits */
};

enum core_urgency core_reading_urgency(const struct core *core);

/* Call this before the GPUs are read, and then one of the next three for each pool. */
void core_reading_begin(struct core *core);

/* `busy_percent` is negative if it is not known. */
void core_reading(struct core *core, int pool, int64_t used_bytes, int busy_percent);
void core_reading_failed(struct core *core, int pool);

/* For a pool that has no reading: its use is taken to be what the clients account for. */
void core_reading_assumed(struct core *core, int pool);

/* What the driver charged to a client's process in that same reading. */
void core_process_reading(struct core *core, struct core_client *client, int pool,
                          int64_t used_bytes);

/* What DRM charges to the process tree that a client supervises. */
void core_tree_reading(struct core *core, struct core_client *client, int pool, int64_t used_bytes);

void core_host_reading(struct core *core, const struct core_host *host);

/* Health: health.c */

/* A suspect GPU wants a check at once, and a quarantined one every `interval_ms`. */
bool core_wants_health_check(const struct core *core, int gpu, int64_t interval_ms);
void core_health_check_begin(struct core *core, int gpu);
void core_health_check_end(struct core *core, int gpu, bool healthy);

/* Memory: memory.c. From here on, a client needs a lane unless a comment says otherwise. */

void core_acquire(struct core *core, struct core_client *client,
                  const struct core_request_spec *spec);
void core_usage(struct core *core, struct core_client *client, int pool, int64_t held_bytes,
                int64_t grant_change_bytes);
void core_context_closed(struct core *core, struct core_client *client, int pool);

/* free_memory.c. `driver_bytes` is the driver's own answer, or negative if that is not known. */
struct core_free_memory core_free_memory(struct core *core, const struct core_client *client,
                                         int pool, int64_t driver_bytes);

/* Tasks: task.c */

/* The options hold from the next task on. */
void core_set_options(struct core_client *client, const struct core_task_options *options);
struct core_start core_task_begin(struct core *core, struct core_client *client, const char *name,
                                  unsigned flags, const struct core_footprint *history);

/* The task that the client begins next is the retry of a part of a task that has failed. */
void core_task_retry_part(struct core *core, struct core_client *client, const char *name,
                          const char *failed_task);

/* The task's peak since the last call. */
int64_t core_task_take_recent_bytes(struct core *core, struct core_client *client);

/* The gate has seen a call fail in this way; or has seen that call made again, after a refusal. */
void core_task_note(struct core_client *client, enum wire_failure_kind failure_kind);
void core_task_note_retry(struct core_client *client, enum wire_failure_kind failure_kind);

/* The processes that the task has brought to the gate so far are a shared fixture's. */
void core_task_keep_servers(struct core_client *owner);

/* The verdict that the task would get if it ended now. */
struct core_verdict_info core_task_check(const struct core *core, const struct core_client *client,
                                         const struct core_task_result *result);
struct core_verdict_info core_task_end(struct core *core, struct core_client *client,
                                       const struct core_task_result *result);

/*
 * Judges a task whose process has died, for any client of its run. The name "" means the latest
 * such task, or the latest that was refused memory, and NULL a compile step. A task that the core
 * never knew is taken to have been on `gpu`.
 */
struct core_verdict_info core_judge_lost_task(struct core *core, const struct core_client *client,
                                              const char *name, int gpu,
                                              const struct core_task_result *result);

/* Keeps a verdict for the summaries of any client's runs. */
void core_add_verdict_note(const struct core_client *client, const char *task,
                           enum gpugate_verdict verdict, const char *advice);

/* What a client had from an earlier daemon, in the order in which it must say so: restore.c */

/* The client was inside another process's task. It has joined that lane as if it owned none. */
void core_nested_restore(struct core_client *client);
void core_slot_restore(struct core *core, struct core_client *client);
void core_task_restore(struct core *core, struct core_client *client, const char *name,
                       unsigned flags, int attempt, bool victim, int refusals);
void core_placement_restore(struct core *core, struct core_client *client,
                            const struct core_choice *choice, int gpu);
void core_account_restore(struct core *core, struct core_client *client, int pool,
                          const struct core_restored_account *restored);
void core_restore_end(struct core *core, struct core_client *client);

/* Workers: dispatch.c */

/*
 * A worker asks what to do. If it is told WIRE_SEND_PLAN, it adds each group and seals the plan. A
 * group from any other client only has its kernels compiled ahead.
 */
void core_next(struct core *core, struct core_client *client, uint32_t id);
void core_plan_add(struct core_client *client, const struct core_group_spec *spec);
void core_plan_seal(const struct core *core, struct core_client *client);

/* Kernels: compiles.c */

void core_kernel_event(struct core *core, struct core_client *client,
                       const struct core_kernel_event *event);

/* For an observer that does not wait already. With WIRE_COMPILE, view_client() has the kernel. */
void core_next_kernel(struct core *core, struct core_client *client,
                      const struct core_compiler_spec *spec);

/* CPU slots: slots.c. A lane has at most one, and a request gives up the one that it has. */

void core_slot_request(const struct core *core, struct core_client *client,
                       const struct core_slot_spec *spec);
void core_slot_release(struct core_client *client);

/* History and the logs of runs: history.c */

/* Tasks are siblings if their names agree for this many bytes. */
size_t core_family_length(const char *name);
uint64_t core_family(const char *name);

/* Siblings from earlier runs. A family is known once it has been taught, even an empty one. */
bool core_knows_family(const struct core_client *client, uint64_t family);
void core_teach_family(struct core_client *client, uint64_t family,
                       const struct core_footprint *siblings, size_t count);

/* The next record for history, or NULL. */
struct core_record *core_take_record(struct core *core);
void core_record_free(struct core_record *record);
void core_kernel_list_free(struct core_kernel_list *list);

/* The core logs attempts only while it is told to. */
void core_log_attempts(struct core *core, bool logs);
struct core_attempt *core_take_attempt(struct core *core);
void core_attempt_free(struct core_attempt *attempt);

/* Nearly halves a timeline, keeping its first sample, its last and each peak. Returns the count. */
size_t core_thin_samples(struct core_sample *samples, size_t count);
