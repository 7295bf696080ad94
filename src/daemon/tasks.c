#include "daemon/tasks.h"

#include <string.h>

#include "daemon/advice.h"
#include "daemon/history.h"

static int check_owner(const struct core_client *client)
{
    if (!view_client(client).is_owner && !view_client(client).nested)
        return error_set(GPUGATE_EPROTOCOL, "only a lane's owner begins and ends tasks");
    return 0;
}

static int check_task(const struct core_client *client, const char *name)
{
    if (!*name || strlen(name) > WIRE_NAME_MAX)
        return error_set(GPUGATE_EPROTOCOL, "a task's name has 1 to %d bytes", WIRE_NAME_MAX);
    return check_owner(client);
}

void tasks_restore(struct message *message)
{
    struct core_client *client = message->client;

    WIRE_EACH (task, message->fields, WIRE_TAG_TASK)
        if (check_task(client, wire_text(task, WIRE_TAG_NAME)) == 0)
            core_task_restore(message->core, client, wire_text(task, WIRE_TAG_NAME),
                              (unsigned)wire_number(task, WIRE_TAG_FLAGS),
                              (int)clamp64(wire_number(task, WIRE_TAG_ATTEMPT), 0, 1000),
                              wire_number(task, WIRE_TAG_AGAIN),
                              (int)clamp64(wire_number(task, WIRE_TAG_REFUSALS), 0, 1000));
}

int tasks_on_begin(struct message *message)
{
    struct daemon *daemon = message->daemon;
    struct core_client *client = message->client;
    const char *name = wire_text(message->fields, WIRE_TAG_NAME);
    unsigned flags = (unsigned)wire_number(message->fields, WIRE_TAG_FLAGS);
    int rc = check_task(client, name);

    if (rc < 0)
        return rc;

    struct core_task_options options = message_options(message);
    struct core_footprint history = history_recall(message, name);

    core_set_options(client, &options);
    WIRE_EACH (failed_task, message->fields, WIRE_TAG_RETRY)
        core_task_retry_part(daemon->core, client, name, wire_as_text(failed_task));

    struct core_start start = core_task_begin(daemon->core, client, name, flags, &history);

    wire_put_number(&message->reply, WIRE_TAG_ATTEMPT, start.attempt);
    wire_put_number(&message->reply, WIRE_TAG_COUNT, start.runs_before);
    wire_put_number(&message->reply, WIRE_TAG_LAST, start.ends_fixtures);
    wire_put_number(&message->reply, WIRE_TAG_NEEDS_START, start.needs_start);
    if (start.is_retry)
        wire_put_number(&message->reply, WIRE_TAG_RETRY, 1);
    if (!start.alone)
        return 0;
    wire_put_number(&message->reply, WIRE_TAG_FLAGS, start.alone_flags);
    VIEW_EACH_GPU (gpu, daemon->core)
        if (start.alone_gpus & gpu_bit(gpu))
            wire_put_text(&message->reply, WIRE_TAG_GPU, daemon_gpu(daemon, gpu)->id);
    return 0;
}

static struct core_task_result result_in(const struct message *message)
{
    int64_t outcome = wire_number(message->fields, WIRE_TAG_OUTCOME);
    int64_t framework_bytes = message_bytes(message->fields, WIRE_TAG_FRAMEWORK_BYTES);
    enum wire_failure_kind failure_kind = signatures_match(
        &message->daemon->config.signatures, wire_text(message->fields, WIRE_TAG_TEXT));

    if (outcome < GPUGATE_OUTCOME_PASSED || outcome > GPUGATE_OUTCOME_SKIPPED)
        outcome = GPUGATE_OUTCOME_FAILED;
    return (struct core_task_result){
        .outcome = (enum gpugate_outcome)outcome,
        .failure_kind = failure_kind == WIRE_FAILURE_DEADLINE ? WIRE_FAILURE_NONE : failure_kind,
        .missed_deadline = failure_kind == WIRE_FAILURE_DEADLINE,
        .is_final = wire_number(message->fields, WIRE_TAG_FINAL),
        .is_cancelled = wire_number(message->fields, WIRE_TAG_CANCELLED),
        .is_failure = wire_number(message->fields, WIRE_TAG_RETRY),
        .parts_are_judged = wire_number(message->fields, WIRE_TAG_FLAGS) & WIRE_TASK_PARTS_JUDGED,
        .framework_known = framework_bytes > 0,
        .framework_bytes = framework_bytes - 1,
        .compile_ms = clamp64(wire_number(message->fields, WIRE_TAG_COMPILE_MS), 0, INT32_MAX),
        .shared_bytes = message_bytes(message->fields, WIRE_TAG_SHARED_BYTES),
    };
}

/* With a name, the verdict also goes into the run's summary. */
static void put_verdict(struct message *message, const struct core_verdict_info *info,
                        const char *name)
{
    char *advice = advice_for(message->daemon, info);

    wire_put_number(&message->reply, WIRE_TAG_VERDICT, info->verdict);
    wire_put_number(&message->reply, WIRE_TAG_AGAIN, info->again);
    wire_put_number(&message->reply, WIRE_TAG_MOVE, info->move);
    wire_put_number(&message->reply, WIRE_TAG_DENIED, info->denied);
    wire_put_number(&message->reply, WIRE_TAG_WAITED_MS, info->waited_ms);
    wire_put_number(&message->reply, WIRE_TAG_BYTES, info->peak_bytes);
    if (info->is_retry)
        wire_put_number(&message->reply, WIRE_TAG_RETRY, 1);
    if (advice)
        wire_put_text(&message->reply, WIRE_TAG_TEXT, advice);
    if (advice && name)
        core_add_verdict_note(message->client, name, info->verdict, advice);
    free(advice);
}

int tasks_on_check(struct message *message)
{
    const struct core_client *client = message->client;
    struct core_task_result result = result_in(message);
    struct core_verdict_info info = core_task_check(message->core, client, &result);

    if (wire_number(message->fields, WIRE_TAG_FLAGS) & WIRE_TASK_LEAVES_SERVER)
        core_task_keep_servers(message->client);
    if (wire_number(message->fields, WIRE_TAG_RECENT_BYTES))
        wire_put_number(&message->reply, WIRE_TAG_RECENT_BYTES,
                        core_task_take_recent_bytes(message->core, message->client));
    put_verdict(message, &info, NULL);
    return 0;
}

int tasks_on_end(struct message *message)
{
    struct core_client *client = message->client;
    struct core_task_result result = result_in(message);
    const char *task = message_lane(message).task;
    char name[WIRE_NAME_MAX + 1];
    int rc = check_owner(client);

    if (rc < 0)
        return rc;
    snprintf(name, sizeof name, "%s", task ? task : "");
    result.has_ended = true;

    struct core_verdict_info info = core_task_end(message->core, client, &result);

    put_verdict(message, &info, name);
    return 0;
}

static bool is_refusal(int64_t failure_kind)
{
    return failure_kind == WIRE_FAILURE_OUT_OF_MEMORY || failure_kind == WIRE_FAILURE_CACHE_FLUSH;
}

int tasks_on_note(struct message *message)
{
    int64_t failure_kind = wire_number(message->fields, WIRE_TAG_FAILURE_KIND);
    int64_t retried_kind = wire_number(message->fields, WIRE_TAG_RETRIED);

    if (!view_client(message->client).lane)
        return 0;
    if (is_refusal(failure_kind) || failure_kind == WIRE_FAILURE_FAULT)
        core_task_note(message->client, (enum wire_failure_kind)failure_kind);
    if (is_refusal(retried_kind))
        core_task_note_retry(message->client, (enum wire_failure_kind)retried_kind);
    return 0;
}

int tasks_on_lost_task(struct message *message)
{
    const struct core_client *client = message->client;
    struct core_task_result result = result_in(message);
    struct wire_view fields = message->fields;
    struct wire_view value;
    const char *name = wire_next(&fields, WIRE_TAG_NAME, &value) ? wire_as_text(value) : NULL;

    if (name && strlen(name) > WIRE_NAME_MAX)
        return error_set(GPUGATE_EPROTOCOL, "a task's name has at most %d bytes", WIRE_NAME_MAX);
    result.is_lost = result.has_ended = true;
    /*
     * Two failures need no verdict. A compiler has no GPU to run out of or to break, and a run
     * whose tasks have had their verdicts only repeats those.
     */
    if ((!name && result.failure_kind != WIRE_FAILURE_KERNEL_LIMIT) ||
        (name && !*name && view_run(message->core, view_client(client).run).stats.judged)) {
        put_verdict(message, &(struct core_verdict_info){.verdict = GPUGATE_VERDICT_FAILED}, NULL);
        return 0;
    }

    const char *gpu_id = wire_text(message->fields, WIRE_TAG_GPU);

    if (name && result.failure_kind && !*gpu_id && view_gpu_count(message->core) > 1) {
        wire_put_number(&message->reply, WIRE_TAG_NEEDS_START, 1);
        return 0;
    }

    int gpu = (int)max64(0, message_gpu(message->daemon, gpu_id));
    struct core_verdict_info info = core_judge_lost_task(message->core, client, name, gpu, &result);

    put_verdict(message, &info, name);
    return 0;
}
