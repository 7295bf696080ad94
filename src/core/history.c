#include "core/history.h"

#include <stdlib.h>
#include <string.h>

#include "core/core.h"
#include "core/ledger/claims.h"
#include "core/ledger/lane.h"
#include "core/usage.h"
#include "util/xalloc.h"

size_t core_family_length(const char *name)
{
    return claims_family_length(name);
}

uint64_t core_family(const char *name)
{
    return claims_family(name);
}

bool core_knows_family(const struct core_client *client, uint64_t family)
{
    return claims_knows_family(client->lane->run, family);
}

void core_teach_family(struct core_client *client, uint64_t family,
                       const struct core_footprint *siblings, size_t count)
{
    claims_add_family(client->lane->run, family);
    for (size_t i = 0; i < count; i++)
        claims_learn(client->lane->run, family, &siblings[i]);
}

size_t core_thin_samples(struct core_sample *samples, size_t count)
{
    size_t kept = 1;

    for (size_t i = 1; i + 1 < count; i += 2) {
        int64_t next_bytes = i + 2 < count ? samples[i + 1].held_bytes : 0;

        samples[kept++] =
            (struct core_sample){samples[i].ms, max64(samples[i].held_bytes, next_bytes)};
    }
    samples[kept] = samples[count - 1];
    return kept + 1;
}

/* A record keeps the first kernels, up to a size that bounds the store and each message. */
static struct core_kernel_list kernels_of(const struct usage *usage)
{
    struct core_kernel_list list = {0};
    size_t bytes = 0;

    for (size_t i = 0; i < usage->kernel_count; i++) {
        const struct kernel *kernel = usage->kernels[i].kernel;

        bytes += strlen(kernel->name);
        if (bytes > CORE_KERNELS_MAX_BYTES)
            break;
        list.items = xgrow(list.items, list.count, sizeof *list.items);
        list.items[list.count++] = (struct core_kernel){
            xstrdup(kernel->name), usage->kernels[i].at_ms, kernel->compile_ms};
    }
    return list;
}

static struct core_record *record_of(const struct core_lane *lane, enum gpugate_verdict verdict,
                                     const struct core_task_result *result)
{
    const struct usage *usage = &lane->task.usage;
    struct core_record *record = xcalloc(1, sizeof *record);
    double mean_bytes = usage->running_ms ? usage->held_byte_ms / (double)usage->running_ms
                                          : (double)usage->peak_bytes;

    *record = (struct core_record){
        .name = xstrdup(lane->task.name),
        .project = xstrdup(lane->project),
        .uid = lane->uid,
        .run = run_outermost(lane->run)->token,
        .pool = lane->main_pool,
        .verdict = verdict,
        .first_in_lane = lane->tasks_run == 0 && !lane_is_one_shot(lane),
        .footprint = {true, usage->first_bytes, usage->peak_bytes, (int64_t)mean_bytes,
                      usage->running_ms},
        .samples = xcalloc(usage->sample_count + 1, sizeof *usage->samples),
        .sample_count = usage->sample_count,
        .kernels = kernels_of(usage),
        .compile_ms = result->compile_ms + usage->compile_ms,
        .least_ms = usage->running_ms - (int64_t)usage->shared_ms,
        .shared_bytes = min64(result->shared_bytes, usage->peak_bytes),
    };
    for (size_t i = 0; i < usage->sample_count; i++)
        record->samples[i] = usage->samples[i];
    return record;
}

static enum core_wait longest_wait(const struct usage *usage)
{
    enum core_wait longest = WAIT_MEMORY;

    for (enum core_wait wait = 0; wait < CORE_WAIT_KINDS; wait++)
        if (usage->waited_for_ms[wait] > usage->waited_for_ms[longest])
            longest = wait;
    return longest;
}

static void log_attempt(struct core *core, const struct core_lane *lane, struct core_record *record,
                        bool discarded)
{
    const struct core_task *task = &lane->task;
    const struct core_run *run = run_outermost(lane->run);
    struct core_attempt *attempt = xcalloc(1, sizeof *attempt);

    *attempt = (struct core_attempt){.record = record,
                                     .lane = lane->token,
                                     .in_worker = !lane_is_one_shot(lane),
                                     .discarded = discarded,
                                     .is_teardown = task->is_teardown,
                                     .is_retry = task->origin.retry_of,
                                     .began_ms = task->began_ms,
                                     .ended_ms = core->now_ms,
                                     .waited_ms = task->usage.waited_ms,
                                     .waited_for = longest_wait(&task->usage),
                                     .gpu = lane_gpu(core, lane),
                                     .run_peak_bytes = run->peak_bytes[lane_gpu(core, lane)],
                                     .wait_count = task->usage.wait_count,
                                     .work = run->stats.work};
    memcpy(attempt->waits, task->usage.waits, sizeof attempt->waits);
    list_append(&core->attempt_log, &attempt->link);
}

void history_add(struct core *core, const struct core_lane *lane,
                 const struct core_verdict_info *info, const struct core_task_result *result)
{
    const struct core_task *task = &lane->task;
    bool changes_result = !task->is_teardown || info->verdict != GPUGATE_VERDICT_PASSED;

    if (core->logs_attempts && changes_result && !(task->never_ran && info->again))
        log_attempt(core, lane, record_of(lane, info->verdict, result), info->again);

    /* An attempt that was cut short, or that this daemon saw only in part, would teach too little.
     */
    if (info->again || lane->state == LANE_ABORTING || task->restored || task->is_teardown)
        return;

    struct core_record *record = record_of(lane, info->verdict, result);

    /* The record that let the task into a deadlock is raised, as a victim's claim is. */
    if (lane->refusal == WIRE_DEADLOCKED)
        record->footprint.peak_bytes =
            clamp64(core->pools[lane->main_pool].reclaimable_bytes, task->usage.wanted_bytes,
                    scale64(task->usage.wanted_bytes, CLAIM_RAISE_PERCENT, 100));
    list_append(&core->history, &record->link);
    if (info->verdict == GPUGATE_VERDICT_PASSED) {
        struct core_footprint sibling = usage_with_compiles(&task->usage, record->footprint);

        claims_learn(lane->run, claims_family(record->name), &sibling);
        claims_guess_again(core, lane->run);
    }
}

struct core_record *core_take_record(struct core *core)
{
    struct list *node = list_shift(&core->history);

    return node ? CONTAINER_OF(node, struct core_record, link) : NULL;
}

void core_kernel_list_free(struct core_kernel_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i].recipe);
    free(list->items);
    *list = (struct core_kernel_list){0};
}

void core_record_free(struct core_record *record)
{
    core_kernel_list_free(&record->kernels);
    free(record->samples);
    free(record->project);
    free(record->name);
    free(record);
}

void core_log_attempts(struct core *core, bool logs)
{
    core->logs_attempts = logs;
}

struct core_attempt *core_take_attempt(struct core *core)
{
    struct list *node = list_shift(&core->attempt_log);

    return node ? CONTAINER_OF(node, struct core_attempt, link) : NULL;
}

void core_attempt_free(struct core_attempt *attempt)
{
    core_record_free(attempt->record);
    free(attempt);
}
