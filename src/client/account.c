/*
 * The daemon knows each account within a window: at least `reported_bytes` are held, and at most
 * `granted_bytes`. Small allocations and frees stay inside it, and so cost no message. Either bound
 * errs on the safe side, since the daemon takes what it cannot account for from the live reading.
 */
#include "client/account.h"

#include <string.h>
#include <strings.h>

#include "client/private.h"
#include "client/visible_gpus.h"
#include "util/error.h"

#define SLACK_BYTES (8 * MIB)

static int first_visible(struct state *state)
{
    visible_gpus_refresh(state);
    return state->visible.count ? state->visible.gpus[0] : -1;
}

int account_no_such_gpu(const struct state *state, const char *gpu)
{
    if (state->gpu_trouble[0])
        return error_set(GPUGATE_EDEVICE, "%s", state->gpu_trouble);
    return error_set(GPUGATE_EDEVICE,
                     "the daemon knows no GPU%s%s; `gpugate status` lists those that it does",
                     gpu ? " at " : "", gpu ? gpu : "");
}

int account_find(struct state *state, const char *gpu, enum gpugate_heap heap)
{
    int rc = connection_open(state);
    const struct known_gpu *known = NULL;

    state->task.missed_daemon |= rc == GPUGATE_EDAEMON;
    if (rc < 0)
        return rc;
    if (heap < GPUGATE_HEAP_VRAM || heap > GPUGATE_HEAP_GTT)
        return error_set(GPUGATE_EINVAL, "%d is not a GPUGATE_HEAP_* value", (int)heap);
    for (int i = 0, first = gpu ? -1 : first_visible(state); i < state->gpu_count; i++)
        if (gpu ? strcasecmp(state->gpus[i].id, gpu) == 0 : i == first)
            known = &state->gpus[i];
    if (!known)
        return account_no_such_gpu(state, gpu);
    for (int i = 0; i < state->account_count; i++)
        if (state->accounts[i].heap == heap && strcmp(state->accounts[i].gpu, known->id) == 0)
            return i;
    if (state->account_count == STATE_ACCOUNTS_MAX)
        return account_no_such_gpu(state, gpu);

    struct account *account = &state->accounts[state->account_count];

    memcpy(account->gpu, known->id, sizeof account->gpu);
    account->heap = heap;
    return state->account_count++;
}

int gpugate_private_account(const char *gpu, enum gpugate_heap heap)
{
    int number = account_find(state_lock(), gpu, heap);

    state_unlock();
    return number;
}

static void report(struct account *account, int64_t held_bytes, int64_t granted_bytes,
                   bool context_closed)
{
    struct wire_buffer frame = {0};

    wire_begin(&frame, WIRE_USAGE);

    size_t record = state_open_amount(account, &frame);

    wire_put_number(&frame, WIRE_TAG_HELD_BYTES, held_bytes);
    wire_put_number(&frame, WIRE_TAG_BYTES, granted_bytes - account->granted_bytes);
    wire_put_number(&frame, WIRE_TAG_CONTEXT, -context_closed);
    wire_close_record(&frame, record);
    connection_post(&frame);
    wire_free(&frame);
    account->reported_bytes = held_bytes;
    account->granted_bytes = granted_bytes;
}

static int64_t allowed_bytes(const struct account *account)
{
    int64_t allowance_bytes = account->allowance_bytes;

    return max64(account->granted_bytes,
                 allowance_bytes ? account->floor_bytes + allowance_bytes : 0);
}

/* Reports to the daemon, and so moves the window, if the account has left the window. */
static void reconcile(struct account *account, int64_t change_bytes)
{
    int64_t held_bytes = account->held_bytes;
    int64_t needed_bytes = held_bytes + account->pending_bytes;
    int64_t width_bytes = max64(SLACK_BYTES, account->allowance_bytes / 8);

    if (held_bytes >= account->reported_bytes && held_bytes <= allowed_bytes(account) &&
        held_bytes - account->reported_bytes < width_bytes &&
        account->granted_bytes - needed_bytes <= width_bytes + SLACK_BYTES)
        return;

    /* After a small free, less is reported than is held, so that the next few need no message. */
    bool small_free = change_bytes < 0 && change_bytes > -SLACK_BYTES;

    report(account, small_free ? max64(0, held_bytes - SLACK_BYTES / 2) : held_bytes,
           clamp64(account->granted_bytes, held_bytes, needed_bytes + SLACK_BYTES), false);
}

static void settle(struct account *account, int64_t pending_bytes, int64_t held_change_bytes)
{
    int64_t sum_bytes = account->held_bytes - account->early_bytes + held_change_bytes;

    account->pending_bytes = max64(0, account->pending_bytes - pending_bytes);
    account->held_bytes = max64(0, sum_bytes);
    account->early_bytes = max64(0, -sum_bytes);
    account->floor_bytes = min64(account->floor_bytes, account->held_bytes);
    reconcile(account, held_change_bytes);
}

void gpugate_private_settle(int account, int64_t pending_bytes, int64_t held_change_bytes)
{
    settle(&state_lock()->accounts[account], pending_bytes, held_change_bytes);
    state_unlock();
}

void account_report_exactly(struct state *state)
{
    for (int i = 0; i < state->account_count; i++) {
        struct account *account = &state->accounts[i];
        int64_t needed_bytes = account->held_bytes + account->pending_bytes;

        if (account->reported_bytes != account->held_bytes ||
            account->granted_bytes != needed_bytes)
            report(account, account->held_bytes, needed_bytes, false);
        account->floor_bytes = account->held_bytes;
        account->allowance_bytes = account->reserved_bytes = 0;
        account->exclusive_flags = 0;
    }
}

int account_request(struct state *state, struct call *call)
{
    int rc = connection_call(state, call);

    if (rc < 0)
        return rc;

    int answer = (int)wire_number(call->reply, WIRE_TAG_ANSWER);

    error_describe("%s", wire_text(call->reply, WIRE_TAG_TEXT));
    state->task.victim |= answer == WIRE_VICTIM;
    if (answer_grants(answer))
        connection_watch();
    return answer;
}

int account_error_of(int answer)
{
    switch (answer) {
    case WIRE_GRANTED:
    case WIRE_GRANTED_WITHOUT_ROOM:
    case WIRE_ASK_DRIVER:
        return 0;
    case WIRE_DEADLOCKED:
        return GPUGATE_EVICTIM;
    case WIRE_VICTIM:
        return error_set(GPUGATE_EVICTIM, "%s", gpugate_strerror(GPUGATE_EVICTIM));
    case WIRE_INTERRUPTED:
        return error_set(GPUGATE_EINTERRUPTED, "%s", gpugate_strerror(GPUGATE_EINTERRUPTED));
    case WIRE_TOO_LARGE:
    case WIRE_OVER_LIMIT:
        return GPUGATE_ETOOLARGE;
    case WIRE_QUARANTINED:
        return GPUGATE_EDEVICE;
    default:
        return answer < 0 ? answer : GPUGATE_EEXPIRED;
    }
}

struct account_amount {
    struct account *account;
    int64_t bytes;
};

static int request_memory(struct state *state, enum wire_kind kind,
                          const struct account_amount *parts, size_t count, unsigned flags,
                          int refusals)
{
    struct call call = call_begin(WIRE_ACQUIRE);

    if ((state->lane_flags & WIRE_LANE_WORKER) && !state->has_imported)
        flags |= WIRE_REQUEST_IMPORTS;
    wire_put_number(&call.frame, WIRE_TAG_KIND, kind);
    wire_put_number(&call.frame, WIRE_TAG_FLAGS, flags);
    wire_put_number(&call.frame, WIRE_TAG_REFUSALS, refusals);
    for (size_t i = 0; i < count; i++) {
        size_t record = state_open_amount(parts[i].account, &call.frame);

        wire_put_number(&call.frame, WIRE_TAG_BYTES, max64(parts[i].bytes, SLACK_BYTES));
        wire_close_record(&call.frame, record);
    }

    int answer = account_request(state, &call);

    state->is_retired |= answer == WIRE_RETIRE;
    state->task.missed_daemon |= answer == GPUGATE_EDAEMON;
    for (size_t i = 0; answer_grants(answer) && kind == WIRE_KIND_ALLOCATION && i < count; i++)
        parts[i].account->granted_bytes += max64(parts[i].bytes, SLACK_BYTES);
    if (answer_grants(answer))
        parts[0].account->allowance_bytes = wire_number(call.reply, WIRE_TAG_BYTES);
    call_free(&call);
    return answer;
}

static int take(struct state *state, const struct account_amount *parts, size_t count,
                unsigned flags, int refusals)
{
    bool covered = !refusals;

    for (size_t i = 0; i < count; i++) {
        const struct account *account = parts[i].account;

        covered &=
            account->held_bytes + account->pending_bytes + parts[i].bytes <= allowed_bytes(account);
    }

    int answer = covered
                     ? WIRE_GRANTED
                     : request_memory(state, WIRE_KIND_ALLOCATION, parts, count, flags, refusals);

    for (size_t i = 0; i < count && answer_lets_pass(answer); i++) {
        parts[i].account->pending_bytes += parts[i].bytes;
        parts[i].account->left_to_driver = answer != WIRE_GRANTED;
    }
    return answer;
}

int gpugate_private_take(int account, int64_t bytes, unsigned flags, int refusals)
{
    struct state *state = state_lock();
    int answer =
        take(state, &(struct account_amount){&state->accounts[account], bytes}, 1, flags, refusals);

    state_unlock();
    return answer;
}

int gpugate_private_open_context(int number, int refusals)
{
    struct state *state = state_lock();
    struct account *account = &state->accounts[number];
    int answer = WIRE_GRANTED;

    if (!account->context)
        answer = request_memory(state, WIRE_KIND_CONTEXT, &(struct account_amount){account, 0}, 1,
                                0, refusals);
    account->context |= answer_grants(answer);
    state_unlock();
    return answer;
}

void gpugate_private_close_context(int number)
{
    struct account *account = &state_lock()->accounts[number];

    account->context = false;
    report(account, account->held_bytes, account->held_bytes + account->pending_bytes, true);
    state_unlock();
}

int gpugate_private_free_memory(int number, int64_t *free_bytes, int64_t *total_bytes)
{
    struct state *state = state_lock();
    struct account *account = &state->accounts[number];
    struct call call = call_begin(WIRE_FREE_MEMORY);

    if (account->reported_bytes != account->held_bytes)
        report(account, account->held_bytes, max64(account->granted_bytes, account->held_bytes),
               false);

    size_t record = state_open_amount(account, &call.frame);

    wire_put_number(&call.frame, WIRE_TAG_DRIVER_BYTES, *free_bytes + 1);
    wire_close_record(&call.frame, record);

    int rc = connection_call(state, &call);

    state_unlock();
    if (rc == 0) {
        *total_bytes = max64(*total_bytes, wire_number(call.reply, WIRE_TAG_TOTAL_BYTES));
        *free_bytes = min64(wire_number(call.reply, WIRE_TAG_BYTES), *total_bytes);
    }
    call_free(&call);
    return rc;
}

int64_t gpugate_private_held_bytes(void)
{
    const struct state *state = state_lock();
    int64_t bytes = 0;

    for (int i = 0; i < state->account_count; i++)
        bytes += state->accounts[i].held_bytes;
    state_unlock();
    return bytes;
}

/* Merges the amounts that share an account. Returns how many parts remain, or an error. */
static int merge_amounts(struct state *state, const struct gpugate_amount *amounts, size_t count,
                         struct account_amount *parts)
{
    int merged = 0;

    if (!amounts || count == 0 || count > WIRE_AMOUNTS_MAX)
        return error_set(GPUGATE_EINVAL, "give between 1 and %d amounts", WIRE_AMOUNTS_MAX);
    for (size_t i = 0; i < count; i++) {
        int number = account_find(state, amounts[i].gpu, amounts[i].heap);
        int at = 0;

        if (number < 0)
            return number;
        while (at < merged && parts[at].account != &state->accounts[number])
            at++;
        if (at == merged)
            parts[merged++] = (struct account_amount){&state->accounts[number], 0};
        parts[at].bytes += bytes_from(amounts[i].bytes);
    }
    return merged;
}

int gpugate_acquire(const struct gpugate_amount *amounts, size_t count)
{
    struct account_amount parts[WIRE_AMOUNTS_MAX];
    struct state *state = state_lock();
    int rc = merge_amounts(state, amounts, count, parts);

    if (rc > 0)
        rc = account_error_of(take(state, parts, (size_t)rc, 0, 0));
    state_unlock();
    return rc;
}

/* Each sign is 1, 0 or -1: how the amounts change what is pending and what is held. */
static int settle_amounts(const struct gpugate_amount *amounts, size_t count, int pending_sign,
                          int held_sign)
{
    struct account_amount parts[WIRE_AMOUNTS_MAX];
    int merged = merge_amounts(state_lock(), amounts, count, parts);
    bool was_refused = merged > 0 && !held_sign && parts[0].account->left_to_driver;

    for (int i = 0; i < merged; i++) {
        const struct account *account = parts[i].account;

        if (parts[i].bytes > (pending_sign ? account->pending_bytes : account->held_bytes))
            merged = error_set(GPUGATE_EINVAL, "that is more than has been %s",
                               pending_sign ? "acquired" : "committed");
    }
    for (int i = 0; i < merged; i++)
        settle(parts[i].account, -pending_sign * parts[i].bytes, held_sign * parts[i].bytes);
    state_unlock();
    if (merged > 0 && was_refused)
        gpugate_private_note(WIRE_FAILURE_OUT_OF_MEMORY);
    return merged < 0 ? merged : 0;
}

int gpugate_commit(const struct gpugate_amount *amounts, size_t count)
{
    return settle_amounts(amounts, count, -1, 1);
}

int gpugate_cancel(const struct gpugate_amount *amounts, size_t count)
{
    return settle_amounts(amounts, count, -1, 0);
}

int gpugate_release(const struct gpugate_amount *amounts, size_t count)
{
    return settle_amounts(amounts, count, 0, -1);
}
