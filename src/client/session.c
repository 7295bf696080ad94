/* Runs, lanes and tasks. */
#include <stdio.h>

#include "client/account.h"
#include "client/environment.h"
#include "client/lineage.h"
#include "client/private.h"
#include "util/error.h"
#include "util/units.h"

#define FAILURE_END_BYTES ((size_t)128 * KIB)

static void (*refresh_before_end)(void);

const char *gpugate_version(void)
{
    return GPUGATE_VERSION;
}

uint64_t gpugate_private_begin_run(void)
{
    struct state *state = state_lock();
    uint64_t token = lineage_random_token();

    state->outer_run = leading_number(getenv(ENV_RUN));
    state->run = token;
    state->lane_flags = 0; /* it has yet to join this run */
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

    *token = state->nested ? 0 : state->lane;
    state_unlock();
    return rc;
}

static int reserve(struct state *state, const char *gpu, struct size size, unsigned request_flags)
{
    int number = account_find(state, gpu, GPUGATE_HEAP_VRAM);
    struct call call = {0};

    if (number < 0)
        return number;

    struct account *account = &state->accounts[number];

    wire_begin(&call.frame, WIRE_ACQUIRE);
    wire_put_number(&call.frame, WIRE_TAG_KIND, WIRE_KIND_RESERVATION);
    wire_put_number(&call.frame, WIRE_TAG_FLAGS, request_flags);

    size_t record = state_open_amount(account, &call.frame);

    wire_put_number(&call.frame, WIRE_TAG_BYTES, size.bytes);
    wire_put_number(&call.frame, WIRE_TAG_PARTS_PER_MILLION, size.parts_per_million);
    wire_close_record(&call.frame, record);

    int answer = account_ask(state, &call);

    if (answer == WIRE_GRANTED) {
        account->allowance_bytes = wire_number(call.reply, WIRE_TAG_BYTES);
        account->reserved_bytes = wire_number(call.reply, WIRE_TAG_RESERVED_BYTES);
    }
    call_free(&call);
    return answer;
}

int gpugate_private_declare(const char *vram, unsigned request_flags)
{
    struct size size;
    bool reserved = false;
    int rc = size_parse(vram, &size);

    if (rc < 0)
        return rc;

    struct state *state = state_lock();

    for (int i = 0; i < state->account_count; i++)
        reserved |= state->accounts[i].reserved_bytes > 0;
    if (!reserved)
        rc = account_error_of(reserve(state, NULL, size, request_flags));
    state_unlock();
    return rc;
}

static int begin(struct state *state, const char *name, unsigned task_flags, struct call *call)
{
    char bounded[WIRE_NAME_MAX + 1];
    int rc = state->lane_flags & WIRE_LANE_OWNER ? 0 : join(state, WIRE_LANE_OWNER);

    if (rc < 0)
        return rc;
    account_close_books(state);
    state_bound_name(name, bounded);
    wire_begin(&call->frame, WIRE_TASK_BEGIN);
    wire_put_text(&call->frame, WIRE_TAG_NAME, bounded);
    wire_put_number(&call->frame, WIRE_TAG_FLAGS, task_flags);
    state_put_terms(&call->frame);
    rc = connection_call(state, call);
    if (rc < 0)
        return rc;
    memcpy(state->task.name, bounded, strlen(bounded) + 1);
    state->task.flags = task_flags;
    state->task.attempt = (int)wire_number(call->reply, WIRE_TAG_ATTEMPT);
    state->task.victim = false;
    return 0;
}

int gpugate_private_task_begin(const char *name, const char *vram, unsigned task_flags,
                               unsigned request_flags, int *attempt)
{
    struct size size = {0};
    struct call call = {0};
    struct wire_view alone;

    if (!name || !*name)
        return error_set(GPUGATE_EINVAL, "a task needs a name");
    if (vram && size_parse(vram, &size) < 0)
        return GPUGATE_EINVAL;

    struct state *state = state_lock();
    int rc = begin(state, name, task_flags, &call);
    struct wire_view fields = call.reply;

    *attempt = state->task.attempt;
    if (rc == 0 && wire_next(&fields, WIRE_TAG_AMOUNT, &alone))
        rc = reserve(state, wire_text(alone, WIRE_TAG_GPU),
                     (struct size){.bytes = wire_number(alone, WIRE_TAG_BYTES)},
                     (unsigned)wire_number(call.reply, WIRE_TAG_FLAGS));
    else if (rc == 0 && vram)
        rc = reserve(state, NULL, size, request_flags);
    state_unlock();
    call_free(&call);
    return account_error_of(rc);
}

int gpugate_task_begin(const char *name, const char *vram, unsigned flags)
{
    int attempt;

    if (flags & ~GPUGATE_TASK_RERUNNABLE)
        return error_set(GPUGATE_EINVAL, "this version knows no task flag %#x", flags);
    return gpugate_private_task_begin(name, vram, flags, 0, &attempt);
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

int gpugate_private_task_judge(bool end, enum gpugate_outcome outcome, const char *failure,
                               struct gpugate_private_ending *ending)
{
    struct call call = {0};
    struct state *state = state_lock();
    void (*refresh)(void) = end ? refresh_before_end : NULL;

    if (refresh) {
        state_unlock();
        refresh();
        state_lock();
    }
    if (end)
        account_close_books(state);
    wire_begin(&call.frame, end ? WIRE_TASK_END : WIRE_TASK_CHECK);
    wire_put_number(&call.frame, WIRE_TAG_OUTCOME, outcome);
    put_failure(&call.frame, failure);

    int rc = state->task.name[0] ? connection_call(state, &call)
                                 : error_set(GPUGATE_EINVAL, "no task has begun");

    if (end)
        state->task.name[0] = '\0';
    state_unlock();
    *ending = (struct gpugate_private_ending){wire_number(call.reply, WIRE_TAG_VERDICT),
                                              wire_number(call.reply, WIRE_TAG_MOVE),
                                              wire_number(call.reply, WIRE_TAG_WAITED_MS)};
    call_free(&call);
    return rc;
}

int gpugate_task_end(enum gpugate_outcome outcome, const char *failure,
                     enum gpugate_verdict *verdict)
{
    struct gpugate_private_ending ending;

    if (outcome < GPUGATE_OUTCOME_PASSED || outcome > GPUGATE_OUTCOME_SKIPPED)
        return error_set(GPUGATE_EINVAL, "%d is not a GPUGATE_OUTCOME_* value", (int)outcome);

    int rc = gpugate_private_task_judge(true, outcome, failure, &ending);

    if (rc == 0 && verdict)
        *verdict = (enum gpugate_verdict)ending.verdict;
    return rc;
}

static int fetch_text(enum wire_type type, enum wire_tag tag, char **text)
{
    struct call call = {0};

    wire_begin(&call.frame, type);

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

int gpugate_private_summary(char **text)
{
    return fetch_text(WIRE_RUN_SUMMARY, WIRE_TAG_TEXT, text);
}

void gpugate_private_free(void *memory)
{
    free(memory);
}
