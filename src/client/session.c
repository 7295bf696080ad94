/* Runs, lanes and tasks. */
#include <stdio.h>

#include "client/account.h"
#include "client/ancestry.h"
#include "client/private.h"
#include "client/visible_gpus.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/units.h"
#include "wire/names.h"

#define FAILURE_END_BYTES ((size_t)128 * KIB)

static void (*refresh_before_end)(void);

const char *gpugate_version(void)
{
    return GPUGATE_VERSION;
}

uint64_t gpugate_private_begin_run(void)
{
    struct state *state = state_lock();
    uint64_t token = ancestry_random_token();

    state->outer_run = leading_number(getenv(ENV_RUN));
    state->run = token;
    state->lane_flags = 0; /* the process has yet to join this run */
    state_unlock();
    return token;
}

static int join(struct state *state, unsigned lane_flags)
{
    struct call call = {0};
    bool has_joined = state->lane && state->lane_flags == lane_flags;

    state->lane_flags = lane_flags;
    if (has_joined || !connection_is_open())
        return connection_open(state);
    wire_begin(&call.frame, WIRE_JOIN);
    state_put_identity(state, &call.frame);

    int rc = connection_call(state, &call);

    if (rc == 0)
        state_take_lane(state, call.reply);
    call_free(&call);
    return rc;
}

int gpugate_private_join(unsigned lane_flags, uint64_t *token)
{
    struct state *state = state_lock();
    int rc = join(state, lane_flags);

    /* A worker always reconnects, because its tests' children need its lane after a restart. */
    if (rc == 0 && (lane_flags & WIRE_LANE_WORKER))
        connection_watch();
    *token = state->nested ? 0 : state->lane;
    state_unlock();
    return rc;
}

static int begin(struct state *state, const struct gpugate_private_task *task, struct call *call)
{
    char bounded[WIRE_NAME_MAX + 1];
    int rc = state->lane_flags & WIRE_LANE_OWNER ? 0 : join(state, WIRE_LANE_OWNER);

    if (rc < 0)
        return rc;
    /* An older daemon would take the teardown for a run of its test, and record that. */
    if ((task->flags & WIRE_TASK_TEARDOWN) && !state->daemon_knows_teardowns)
        return error_set(GPUGATE_EPROTOCOL, "the daemon is too old to know of teardowns");
    account_report_exactly(state);
    wire_bound_name(task->name, bounded);
    wire_begin(&call->frame, WIRE_TASK_BEGIN);
    wire_put_text(&call->frame, WIRE_TAG_NAME, bounded);
    wire_put_number(&call->frame, WIRE_TAG_FLAGS, task->flags);
    if (task->fixture_bytes)
        wire_put_number(&call->frame, WIRE_TAG_SHARED_BYTES, task->fixture_bytes);
    if (task->retry_of)
        wire_put_text(&call->frame, WIRE_TAG_RETRY, task->retry_of);
    state_put_options(&call->frame);
    rc = connection_call(state, call);
    if (rc < 0)
        return rc;
    WIRE_EACH (count, call->reply, WIRE_TAG_COUNT) /* which came with the same version */
        state->daemon_knows_teardowns = true;
    memcpy(state->task.name, bounded, strlen(bounded) + 1);
    state->task.flags =
        task->flags | (wire_number(call->reply, WIRE_TAG_RETRY) ? WIRE_TASK_IS_RETRY : 0);
    state->task.attempt = (int)wire_number(call->reply, WIRE_TAG_ATTEMPT);
    state->task.victim = state->task.missed_daemon = false;
    state->task.refusals = 0;
    state->task.needs_start = wire_number(call->reply, WIRE_TAG_NEEDS_START);
    state->task.alone_flags = (unsigned)wire_number(call->reply, WIRE_TAG_FLAGS);
    state->task.alone_gpus = 0;
    WIRE_EACH (gpu, call->reply, WIRE_TAG_GPU)
        for (int i = 0; i < state->gpu_count; i++)
            state->task.alone_gpus |= (uint64_t)(strcmp(state->gpus[i].id, wire_as_text(gpu)) == 0)
                                      << i;
    return 0;
}

int gpugate_private_task_begin(const struct gpugate_private_task *task,
                               struct gpugate_private_attempt *attempt)
{
    struct call call = {0};

    if (!task->name || !*task->name)
        return error_set(GPUGATE_EINVAL, "a task needs a name");

    int rc = begin(state_lock(), task, &call);

    state_unlock();
    if (attempt)
        *attempt = (struct gpugate_private_attempt){
            .number = (int)wire_number(call.reply, WIRE_TAG_ATTEMPT),
            .runs_before = (int)wire_number(call.reply, WIRE_TAG_COUNT),
            .ends_fixtures = wire_number(call.reply, WIRE_TAG_LAST),
            .is_retry = wire_number(call.reply, WIRE_TAG_RETRY),
        };
    call_free(&call);
    return rc;
}

int gpugate_task_begin(const char *name, const char *vram, unsigned flags)
{
    struct size size;

    if (flags & ~GPUGATE_TASK_RERUNNABLE)
        return error_set(GPUGATE_EINVAL, "this version knows no task flag %#x", flags);

    int rc = vram ? size_parse(vram, &size) : 0;

    if (rc == 0)
        rc = gpugate_private_task_begin(
            &(struct gpugate_private_task){.name = name, .flags = flags}, NULL);
    return rc < 0 ? rc
                  : gpugate_private_admit(&(struct gpugate_private_request){.vram = vram}, NULL);
}

void gpugate_private_before_task_end(void (*refresh)(void))
{
    state_lock();
    refresh_before_end = refresh;
    state_unlock();
}

/* A long text is judged by its start and its end. */
static void put_failure(struct wire_buffer *frame, const char *failure)
{
    size_t length = failure ? strlen(failure) : 0;
    char *ends = NULL;

    if (length > 2 * FAILURE_END_BYTES &&
        asprintf(&ends, "%.*s\n%s", (int)FAILURE_END_BYTES, failure,
                 failure + length - FAILURE_END_BYTES) < 0)
        return;
    if (length)
        wire_put_text(frame, WIRE_TAG_TEXT, ends ? ends : failure);
    free(ends);
}

static void put_result(struct wire_buffer *frame, const struct gpugate_private_result *result)
{
    wire_put_number(frame, WIRE_TAG_OUTCOME, result->outcome);
    wire_put_number(frame, WIRE_TAG_FINAL, result->is_final);
    if (result->is_cancelled)
        wire_put_number(frame, WIRE_TAG_CANCELLED, 1);
    if (result->is_failure)
        wire_put_number(frame, WIRE_TAG_RETRY, 1);
    if (result->wants_recent)
        wire_put_number(frame, WIRE_TAG_RECENT_BYTES, 1);
    if (result->built_fixture)
        wire_put_number(frame, WIRE_TAG_FLAGS, WIRE_TASK_LEAVES_SERVER);
    else if (result->parts_are_judged)
        wire_put_number(frame, WIRE_TAG_FLAGS, WIRE_TASK_PARTS_JUDGED);
    if (result->framework_known)
        wire_put_number(frame, WIRE_TAG_FRAMEWORK_BYTES, result->framework_bytes + 1);
    if (result->compile_ms)
        wire_put_number(frame, WIRE_TAG_COMPILE_MS, result->compile_ms);
    if (result->shared_bytes)
        wire_put_number(frame, WIRE_TAG_SHARED_BYTES, result->shared_bytes);
    put_failure(frame, result->failure);
}

static void take_verdict(struct call *call, struct gpugate_private_verdict *info)
{
    info->verdict = (enum gpugate_verdict)wire_number(call->reply, WIRE_TAG_VERDICT);
    info->verdict_name = verdict_name(info->verdict);
    info->again = wire_number(call->reply, WIRE_TAG_AGAIN);
    info->move = wire_number(call->reply, WIRE_TAG_MOVE);
    info->denied = wire_number(call->reply, WIRE_TAG_DENIED);
    info->is_retry = wire_number(call->reply, WIRE_TAG_RETRY);
    info->recent_bytes = wire_number(call->reply, WIRE_TAG_RECENT_BYTES);
    info->waited_ms = wire_number(call->reply, WIRE_TAG_WAITED_MS);
    info->peak_bytes = wire_number(call->reply, WIRE_TAG_BYTES);
    snprintf(info->advice, sizeof info->advice, "%s", wire_text(call->reply, WIRE_TAG_TEXT));
    call_free(call);
}

int gpugate_private_task_judge(bool end, const struct gpugate_private_result *result,
                               struct gpugate_private_verdict *info)
{
    struct call call = call_begin(end ? WIRE_TASK_END : WIRE_TASK_CHECK);
    struct state *state = state_lock();
    void (*refresh)(void) = end ? refresh_before_end : NULL;

    if (refresh) {
        state_unlock();
        refresh();
        state_lock();
    }
    if (end)
        account_report_exactly(state);
    put_result(&call.frame, result);

    int rc = state->task.name[0] ? connection_call(state, &call)
                                 : error_set(GPUGATE_EINVAL, "no task has begun");

    bool missed_daemon = state->task.name[0] && state->task.missed_daemon;

    if (end)
        state->task.name[0] = '\0';
    state_unlock();
    take_verdict(&call, info);
    if (!missed_daemon || info->again)
        return rc;
    /* No daemon knows of that refusal, and the program may have answered it by doing less. */
    if (result->outcome != GPUGATE_OUTCOME_PASSED)
        info->verdict = GPUGATE_VERDICT_FAILED;
    info->verdict_name = verdict_name(info->verdict);
    info->denied = true;
    snprintf(info->advice, sizeof info->advice,
             "an allocation failed because the daemon could not be reached");
    return 0;
}

int gpugate_private_autopsy(const char *name, const struct gpugate_private_result *result,
                            struct gpugate_private_verdict *info)
{
    char bounded[WIRE_NAME_MAX + 1];
    struct call call = call_begin(WIRE_JUDGE_LOST_TASK);

    if (name) {
        wire_bound_name(name, bounded);
        wire_put_text(&call.frame, WIRE_TAG_NAME, bounded);
    }
    put_result(&call.frame, result);

    struct state *state = state_lock();
    int rc = connection_call(state, &call);

    /* A program that never reached the gate is located by a probe, only if the daemon needs it. */
    if (rc == 0 && wire_number(call.reply, WIRE_TAG_NEEDS_START)) {
        visible_gpus_refresh(state);
        wire_put_text(&call.frame, WIRE_TAG_GPU,
                      state->gpus[state->visible.count ? max64(state->visible.gpus[0], 0) : 0].id);
        rc = connection_call(state, &call);
    }
    state_unlock();
    take_verdict(&call, info);
    return rc;
}

/* A note waits for its reply, so that the daemon has it before the process can die. */
static void send_note(enum wire_tag tag, enum wire_failure_kind failure_kind)
{
    struct state *state = state_lock();
    struct call call = call_begin(WIRE_NOTE);

    wire_put_number(&call.frame, tag, failure_kind);
    if (connection_is_open())
        connection_call(state, &call);
    if (failure_kind == WIRE_FAILURE_OUT_OF_MEMORY)
        state->task.refusals += tag == WIRE_TAG_RETRIED ? -1 : 1;
    state_unlock();
    call_free(&call);
}

void gpugate_private_note(enum wire_failure_kind failure_kind)
{
    send_note(WIRE_TAG_FAILURE_KIND, failure_kind);
}

void gpugate_private_note_retry(enum wire_failure_kind failure_kind)
{
    send_note(WIRE_TAG_RETRIED, failure_kind);
}

int gpugate_task_end(enum gpugate_outcome outcome, const char *failure,
                     enum gpugate_verdict *verdict)
{
    struct gpugate_private_verdict info;

    if (outcome < GPUGATE_OUTCOME_PASSED || outcome > GPUGATE_OUTCOME_SKIPPED)
        return error_set(GPUGATE_EINVAL, "%d is not a GPUGATE_OUTCOME_* value", (int)outcome);

    int rc = gpugate_private_task_judge(
        true, &(struct gpugate_private_result){.outcome = outcome, .failure = failure}, &info);

    if (rc == 0 && verdict)
        *verdict = info.verdict;
    return rc;
}

static int fetch_text(enum wire_type type, enum wire_tag tag, char **text)
{
    struct call call = call_begin(type);

    wire_put_number(&call.frame, WIRE_TAG_JSON, tag == WIRE_TAG_JSON);

    int rc = connection_call(state_lock(), &call);

    state_unlock();
    if (rc == 0 && !(*text = strdup(wire_text(call.reply, tag))))
        rc = error_set(GPUGATE_ESYSTEM, "out of host memory");
    call_free(&call);
    return rc;
}

int gpugate_status(char **json)
{
    return json ? fetch_text(WIRE_STATUS, WIRE_TAG_JSON, json)
                : error_set(GPUGATE_EINVAL, "gpugate_status() needs somewhere to put its result");
}

int gpugate_private_summary(bool json, char **text)
{
    return fetch_text(WIRE_RUN_SUMMARY, json ? WIRE_TAG_JSON : WIRE_TAG_TEXT, text);
}

void gpugate_private_free(void *memory)
{
    free(memory);
}
