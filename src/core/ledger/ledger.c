/*
 * Who has what, and how much is left:
 *
 *     room = total - headroom - granted - unaccounted - (promised - appeared)
 *
 * The ledger alone would miss foreign and untracked memory, and the GPU's reading alone would admit
 * two tasks into the same bytes. Three things keep the sum on the safe side:
 *
 *   - Memory that a client gives back moves from "granted" to "unaccounted". It becomes room only
 *     when a reading no longer shows it.
 *   - A context or a reservation is promised memory that no allocation call will report. Ungated
 *     use that appears afterwards is taken to be that memory, and is not counted twice.
 *   - Without a current reading, nothing is granted.
 *
 * Splitting the unaccounted use into pending frees, contexts and foreign use is an estimate. The
 * split decides whether waiting can help, and what people are told.
 */
#include "core/ledger/ledger.h"

#include "core/ledger/lane.h"
#include "core/ledger/totals.h"

bool ledger_current(const struct core *core, int p)
{
    const struct core_pool *pool = &core->pools[p];

    return pool->readable && core->now_ms - pool->read_ms <= READING_STALE_MS;
}

bool ledger_exact(const struct core *core, int p)
{
    return ledger_current(core, p) && core->pools[p].reports == core->pools[p].reports_read;
}

int64_t ledger_capacity_bytes(const struct core *core, int p)
{
    const struct core_pool *pool = &core->pools[p];

    /* Use that appeared after the contexts did may yet be a worker's, and go when that retires. */
    return pool->spec.total_bytes - min64(pool->foreign_bytes, pool->foreign_at_start_bytes);
}

int64_t ledger_lasting_capacity_bytes(const struct core *core, const struct core_run *run, int gpu)
{
    const struct core_pool *pool = gpu_vram(core, gpu);
    int64_t foreign_bytes = min64(pool->foreign_bytes, pool->foreign_at_start_bytes);

    if (run)
        foreign_bytes = min64(foreign_bytes, run_outermost(run)->foreign_bytes[gpu]);
    return pool->spec.total_bytes - max64(foreign_bytes, pool->foreign_accepted_bytes);
}

bool ledger_has_new_foreign_use(const struct core_pool *pool)
{
    return ledger_is_new_foreign_use(pool, pool->foreign_bytes);
}

int64_t ledger_most_foreign_bytes(const struct core_pool *pool)
{
    return max64(pool->foreign_bytes,
                 pool->ungated_bytes - pool->context_count * pool->spec.context_bytes);
}

int64_t ledger_suspect_bytes(const struct core *core, const struct core_lane *lane, int p)
{
    const struct core_pool *pool = &core->pools[p];

    return lane->task.origin.isolation == ISOLATION_NONE ? pool->foreign_bytes
                                                         : ledger_most_foreign_bytes(pool);
}

static int64_t pending_free_bytes(const struct core_pool *pool)
{
    return pool->freed.bytes + pool->left.bytes;
}

/* The client no longer answers for these bytes, but the GPU may show them for a while yet. */
static void give_back_held(struct core *core, struct core_pool *pool, struct pending_free *pending,
                           int64_t bytes)
{
    if (bytes <= 0)
        return;
    pool->unaccounted_bytes += bytes;
    pool->freed_in_reading_bytes += bytes;
    pending_free_add(pending, core->now_ms, bytes);
    pool->progress_ms = core->now_ms;
}

/* The same for ungated use, of which `appeared_bytes` had been promised. */
static void give_back_ungated(struct core *core, struct core_pool *pool, int64_t bytes,
                              int64_t appeared_bytes)
{
    bytes = min64(bytes, pool->ungated_bytes);
    pool->ungated_bytes -= bytes;
    pool->promise_baseline_bytes =
        pool->ungated_bytes - max64(0, pool->appeared_bytes - appeared_bytes);
    pending_free_add(&pool->freed, core->now_ms, bytes);
    pool->progress_ms = core->now_ms;
}

/* Ungated use that is there before a promise must not be mistaken for the promised memory. */
static void begin_promise(struct core *core, int p)
{
    struct core_pool *pool = &core->pools[p];

    totals_refresh_pool(core, p);
    pool->promise_baseline_bytes = pool->ungated_bytes - pool->appeared_bytes;
}

/*
 * Ungated use has no known owner, so as much of it as could belong to this promise is taken to. The
 * rest of the promise is a pending free too, because it may have been used since the last reading.
 */
static void end_promise(struct core *core, struct core_pool *pool, int64_t bytes)
{
    int64_t appeared_bytes = min64(pool->appeared_bytes, bytes);

    give_back_ungated(core, pool, appeared_bytes, appeared_bytes);
    give_back_held(core, pool, &pool->freed, bytes - appeared_bytes);
}

/* The readings have shown these bytes as ungated, and they turn out to be held by a client. */
static void move_ungated_to_held(struct core_pool *pool, int64_t bytes)
{
    pool->ungated_bytes = max64(0, pool->ungated_bytes - bytes);
    pool->held_at_reading_bytes += bytes;
    pool->touched = true;
}

/* Widens the range in which an account has been since the present reading began. */
static void widen_range(struct client_account *account)
{
    account->most_granted_bytes = max64(account->most_granted_bytes, account->granted_bytes);
    account->least_held_bytes = min64(account->least_held_bytes, account->held_bytes);
}

void ledger_grant(struct core_client *client, int p, int64_t bytes)
{
    client->accounts[p].granted_bytes += bytes;
    widen_range(&client->accounts[p]);
}

void ledger_take_usage(struct core *core, struct core_client *client, int p, int64_t held_bytes,
                       int64_t grant_change_bytes)
{
    struct core_pool *pool = &core->pools[p];
    struct client_account *account = &client->accounts[p];

    give_back_held(core, pool, &pool->freed, account->held_bytes - held_bytes);
    pool->reports++;
    pool->touched = true;
    account->held_bytes = held_bytes;
    account->granted_bytes =
        clamp64(account->granted_bytes + grant_change_bytes, held_bytes, BYTES_MAX);
    widen_range(account);
    totals_refresh_pool(core, p);
}

void ledger_set_untracked(struct core *core, struct core_client *client, int p, int64_t bytes)
{
    struct core_pool *pool = &core->pools[p];
    int64_t more_bytes = max64(0, bytes - client->accounts[p].untracked_bytes);

    give_back_held(core, pool, &pool->freed, client->accounts[p].untracked_bytes - bytes);
    client->accounts[p].untracked_bytes = bytes;
    move_ungated_to_held(pool, more_bytes);
    pool->unaccounted_bytes =
        max64(pool->unaccounted_bytes - more_bytes, pool->ungated_bytes + pending_free_bytes(pool));
    pool->promise_baseline_bytes = min64(pool->promise_baseline_bytes, pool->ungated_bytes);
    pool->foreign_at_start_bytes = min64(pool->foreign_at_start_bytes, pool->ungated_bytes);
    totals_refresh_pool(core, p);
}

static void note_foreign_use_in_runs(struct core *core, int p)
{
    const struct core_pool *pool = &core->pools[p];

    if (pool->spec.heap != GPUGATE_HEAP_VRAM || !ledger_current(core, p))
        return;
    LIST_EACH (struct core_run, run, &core->runs)
        run->foreign_bytes[pool->gpu] = min64(run->foreign_bytes[pool->gpu], pool->foreign_bytes);
}

void ledger_open_context(struct core *core, struct core_client *client, int p)
{
    struct client_account *account = &client->accounts[p];

    if (account->context != CONTEXT_NONE)
        return;
    begin_promise(core, p);
    note_foreign_use_in_runs(core, p); /* the last reading may be older than the client's run */
    account->context_bytes = lane_context_bytes(core, client->lane, p);
    account->context_paid_bytes =
        min64(account->context_bytes, lane_unused_bytes(&client->lane->accounts[p]));
    account->context = CONTEXT_GROWING;
    account->context_grown_ms = core->now_ms + core->times.context_settle_ms;
}

void ledger_close_context(struct core *core, struct core_client *client, int p)
{
    struct core_pool *pool = &core->pools[p];
    struct client_account *account = &client->accounts[p];

    if (account->context == CONTEXT_NONE)
        return;
    ledger_set_untracked(core, client, p, 0);
    if (account->context == CONTEXT_GROWING)
        end_promise(core, pool, account->context_bytes);
    else
        give_back_ungated(core, pool, pool->context_each_bytes, 0);
    account->context = CONTEXT_NONE;
    account->context_paid_bytes = 0;
}

void ledger_contexts_grown(struct core *core, struct core_lane *lane)
{
    LIST_EACH (struct core_client, client, &lane->clients)
        EACH_POOL (p, core)
            client->accounts[p].context_grown_ms =
                min64(client->accounts[p].context_grown_ms, core->now_ms);
}

static void settle_grown_contexts(struct core *core, int p)
{
    struct core_pool *pool = &core->pools[p];

    LIST_EACH (struct core_lane, lane, &core->lanes) {
        LIST_EACH (struct core_client, client, &lane->clients) {
            struct client_account *account = &client->accounts[p];

            if (account->context != CONTEXT_GROWING ||
                account->context_grown_ms >= pool->reading_began_ms)
                continue;
            begin_promise(core, p);
            pool->promise_baseline_bytes += min64(pool->appeared_bytes, account->context_bytes);
            account->context = CONTEXT_SETTLED;
        }
    }
}

void ledger_reserve(struct core *core, struct core_client *client, int p, int64_t bytes)
{
    begin_promise(core, p);
    client->accounts[p].reserved_bytes = bytes;
}

static void end_reservation(struct core *core, struct core_client *client, int p)
{
    struct core_pool *pool = &core->pools[p];

    totals_refresh_pool(core, p);

    int64_t promised_before_bytes = pool->promised_bytes;
    int64_t appeared_before_bytes = pool->appeared_bytes;

    client->accounts[p].reserved_bytes = 0;
    totals_refresh_pool(core, p);
    pool->appeared_bytes = appeared_before_bytes;
    end_promise(core, pool, promised_before_bytes - pool->promised_bytes);
}

void ledger_unreserve(struct core *core, struct core_client *client)
{
    client->exclusive_gpus = 0;
    client->pauses_cpu = false;
    EACH_POOL (p, core) {
        const struct client_account *account = &client->accounts[p];

        /* A client with no context is a supervisor, and was charged for its task's processes. */
        if (account->context == CONTEXT_NONE && account->untracked_bytes)
            ledger_set_untracked(core, client, p, 0);
        if (account->reserved_bytes)
            end_reservation(core, client, p);
    }
}

void ledger_close_accounts(struct core *core, struct core_client *client)
{
    ledger_unreserve(core, client);
    EACH_POOL (p, core) {
        struct client_account *account = &client->accounts[p];

        ledger_close_context(core, client, p);
        /* The whole grant counts: the process may have died before it reported an allocation. */
        give_back_held(core, &core->pools[p], &core->pools[p].left, account->granted_bytes);
        *account = (struct client_account){0};
    }
}

void ledger_restore_account(struct core *core, struct core_client *client, int p,
                            const struct core_restored_account *restored)
{
    struct core_pool *pool = &core->pools[p];
    int64_t context_bytes = restored->context ? pool->spec.context_bytes : 0;

    client->accounts[p] = (struct client_account){
        .held_bytes = restored->held_bytes,
        .granted_bytes = max64(restored->granted_bytes, restored->held_bytes),
        .context = restored->context ? CONTEXT_SETTLED : CONTEXT_NONE,
    };
    client->lane->accounts[p].floor_bytes += restored->floor_bytes;

    /* Until the client came back, all of its memory looked foreign. */
    move_ungated_to_held(pool, restored->held_bytes);
    pool->foreign_at_start_bytes =
        max64(0, pool->foreign_at_start_bytes - restored->held_bytes - context_bytes);
    pool->promise_baseline_bytes -= restored->held_bytes;
    ledger_reserve(core, client, p, restored->reserved_bytes);
    totals_refresh_pool(core, p);
}

void ledger_age(struct core *core, int64_t now_ms)
{
    EACH_POOL (p, core) {
        struct core_pool *pool = &core->pools[p];
        int64_t overdue_bytes = pending_free_expire(&pool->freed, core->now_ms, now_ms) +
                                pending_free_expire(&pool->left, core->now_ms, now_ms);

        /* The baseline rises too, because a free that never came is no promised memory. */
        pool->ungated_bytes += overdue_bytes;
        pool->promise_baseline_bytes += overdue_bytes;
    }
}

void ledger_begin_reading(struct core *core)
{
    totals_refresh(core);
    EACH_POOL (p, core) {
        core->pools[p].held_at_reading_bytes = core->pools[p].held_bytes;
        core->pools[p].freed_in_reading_bytes = 0;
        core->pools[p].reading_began_ms = core->now_ms;
        core->pools[p].reports_at_reading = core->pools[p].reports;
        LIST_EACH (struct core_lane, lane, &core->lanes) {
            LIST_EACH (struct core_client, client, &lane->clients) {
                client->accounts[p].most_granted_bytes = client->accounts[p].granted_bytes;
                client->accounts[p].least_held_bytes = client->accounts[p].held_bytes;
            }
        }
    }
}

void ledger_take_reading(struct core *core, int p, int64_t used_bytes, int busy_percent)
{
    struct core_pool *pool = &core->pools[p];
    int64_t surely_held_bytes = pool->held_at_reading_bytes - pool->freed_in_reading_bytes;

    totals_refresh_pool(core, p);
    pool->readable = true;
    pool->busy = busy_percent > 0;
    pool->busy_percent = busy_percent;
    pool->read_ms = core->now_ms;
    pool->used_bytes = used_bytes;
    pool->reports_read = pool->reports_at_reading;
    pool->unaccounted_bytes = max64(0, used_bytes - surely_held_bytes);

    int64_t gone_bytes =
        pending_free_bytes(pool) - max64(0, pool->unaccounted_bytes - pool->ungated_bytes);

    gone_bytes -= pending_free_take(&pool->freed, core->now_ms, gone_bytes, true);
    pending_free_take(&pool->left, core->now_ms, gone_bytes, false);

    /* A grant that has not been reported as held may or may not be in the reading. */
    int64_t in_flight_bytes = max64(0, pool->granted_bytes - surely_held_bytes);
    int64_t most_bytes = pool->unaccounted_bytes - pending_free_bytes(pool);

    pool->ungated_bytes = clamp64(pool->ungated_bytes, most_bytes - in_flight_bytes, most_bytes);
    pool->promise_baseline_bytes = min64(pool->promise_baseline_bytes, pool->ungated_bytes);
    /* When a foreign program leaves, the contexts must not be taken for what is left of it. */
    if (pool->ungated_bytes < pool->foreign_at_start_bytes ||
        (!pool->context_count && !pool->promised_bytes))
        pool->foreign_at_start_bytes =
            max64(0, pool->ungated_bytes - pool->context_count * pool->context_seen_bytes);
    settle_grown_contexts(core, p);
    totals_refresh_pool(core, p);
    pool->foreign_accepted_bytes = min64(pool->foreign_accepted_bytes, pool->foreign_bytes);
    note_foreign_use_in_runs(core, p);
}
