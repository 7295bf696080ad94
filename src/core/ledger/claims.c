/*
 * A claim is the most that a task is expected to hold. The claim comes from the task's history if
 * there is any, and otherwise from its siblings. Parametrized tests that begin with the same
 * allocation tend to reach the same peak, and the others a like multiple of their first allocation.
 *
 * A task that cannot be rerun claims everything until its peak is known. It can never be a victim,
 * so a wrong guess could not be put right.
 */
#include "core/ledger/claims.h"

#include <stdlib.h>
#include <string.h>

#include "core/ledger/lane.h"
#include "util/hash.h"
#include "util/xalloc.h"

#define WHOLE_RUN 1 /* the family that every task of a run also belongs to */

struct siblings {
    struct core_footprint *latest; /* grown as needed, since most families have one member */
    size_t seen;
};

size_t claims_family_length(const char *name)
{
    return strcspn(name, "[");
}

uint64_t claims_family(const char *name)
{
    return hash_bytes(name, claims_family_length(name));
}

int64_t claims_load_bytes(int64_t mean_bytes, int64_t peak_bytes)
{
    if (peak_bytes >= CLAIM_EVERYTHING)
        return mean_bytes;
    return mean_bytes + max64(0, peak_bytes - mean_bytes) * REMAINING_PEAK_PERCENT / 100;
}

static struct siblings *siblings_of(struct core_run *run, uint64_t family)
{
    struct siblings *siblings = map_get(&run->families, family);

    if (!siblings) {
        siblings = xcalloc(1, sizeof *siblings);
        xalloc_check(map_put(&run->families, family, siblings));
    }
    return siblings;
}

static size_t kept_of(const struct siblings *siblings)
{
    return siblings ? (size_t)min64((int64_t)siblings->seen, CORE_SIBLINGS_KEPT) : 0;
}

static void remember(struct siblings *siblings, const struct core_footprint *footprint)
{
    if (siblings->seen < CORE_SIBLINGS_KEPT) {
        siblings->latest = realloc(siblings->latest, (siblings->seen + 1) * sizeof *footprint);
        xalloc_check(siblings->latest);
    }
    siblings->latest[siblings->seen++ % CORE_SIBLINGS_KEPT] = *footprint;
}

static void free_siblings(void *siblings)
{
    free(((struct siblings *)siblings)->latest);
    free(siblings);
}

void claims_forget(struct core_run *run)
{
    map_clear(&run->families, free_siblings);
}

void claims_learn(struct core_run *run, uint64_t family, const struct core_footprint *footprint)
{
    remember(siblings_of(run, family), footprint);
    if (footprint->first_bytes)
        remember(siblings_of(run, WHOLE_RUN), footprint);
}

bool claims_knows_family(const struct core_run *run, uint64_t family)
{
    return map_get(&run->families, family) != NULL;
}

void claims_add_family(struct core_run *run, uint64_t family)
{
    siblings_of(run, family);
}

struct core_footprint claims_typical(const struct core_run *run, uint64_t family)
{
    const struct siblings *siblings = map_get(&run->families, family);
    int64_t count = (int64_t)kept_of(siblings);
    struct core_footprint typical = {.known = count > 0};

    for (int64_t i = 0; i < count; i++) {
        typical.peak_bytes += siblings->latest[i].peak_bytes / count;
        typical.mean_bytes += siblings->latest[i].mean_bytes / count;
        typical.duration_ms += siblings->latest[i].duration_ms / count;
    }
    return typical;
}

int64_t claims_likely_peak_bytes(const struct core_lane *lane)
{
    struct core_footprint typical = claims_typical(lane->run, claims_family(lane->task.name));

    return (typical.known ? typical : claims_typical(lane->run, WHOLE_RUN)).peak_bytes;
}

/* The mean is lowered with the peak: a task that fills the GPU need not do so all the time. */
static struct core_footprint at_most(struct core_footprint guess, int64_t peak_bytes)
{
    if (guess.peak_bytes > peak_bytes) {
        guess.mean_bytes = scale64(guess.mean_bytes, peak_bytes, guess.peak_bytes);
        guess.peak_bytes = peak_bytes;
    }
    return guess;
}

/* The largest peak and the average mean among siblings that began with the same allocation. */
static struct core_footprint guess_from_twins(const struct siblings *siblings, int64_t first_bytes)
{
    struct core_footprint guess = {0};
    int64_t twins = 0;

    for (size_t i = 0; i < kept_of(siblings); i++) {
        const struct core_footprint *sibling = &siblings->latest[i];

        if (sibling->first_bytes != first_bytes)
            continue;
        guess.known = true;
        guess.peak_bytes = max64(guess.peak_bytes, sibling->peak_bytes);
        guess.mean_bytes += sibling->mean_bytes;
        twins++;
    }
    guess.mean_bytes /= max64(twins, 1);
    return guess;
}

/*
 * Scales the siblings as a whole, so that those with a tiny first allocation count for little. If
 * all are far smaller than the task, much of their peak may be a fixed cost, which does not scale.
 */
static struct core_footprint guess_from_ratio(const struct siblings *siblings, int64_t first_bytes)
{
    struct core_footprint sum = {0};
    int64_t count = (int64_t)kept_of(siblings);

    for (size_t i = 0; i < kept_of(siblings); i++) {
        sum.first_bytes += siblings->latest[i].first_bytes;
        sum.peak_bytes += siblings->latest[i].peak_bytes;
        sum.mean_bytes += siblings->latest[i].mean_bytes;
    }

    struct core_footprint guess = {
        .known = sum.first_bytes > 0,
        .peak_bytes = scale64(first_bytes, sum.peak_bytes, sum.first_bytes),
        .mean_bytes = scale64(first_bytes, sum.mean_bytes, sum.first_bytes),
    };

    if (!guess.known || first_bytes <= sum.first_bytes / count * FAR_LARGER)
        return guess;
    return at_most(guess, sum.peak_bytes / count + first_bytes * BLIND_PEAK_PER_FIRST);
}

static struct core_footprint guess_for(const struct core_lane *lane, int64_t first_bytes)
{
    const uint64_t families[] = {claims_family(lane->task.name), WHOLE_RUN};

    for (size_t i = 0; i < COUNT_OF(families); i++) {
        const struct siblings *siblings = map_get(&lane->run->families, families[i]);
        struct core_footprint guess = guess_from_twins(siblings, first_bytes);

        if (!guess.known)
            guess = guess_from_ratio(siblings, first_bytes);
        if (guess.known)
            return guess;
    }
    return (struct core_footprint){.peak_bytes = first_bytes * BLIND_PEAK_PER_FIRST,
                                   .mean_bytes = first_bytes * BLIND_PEAK_PER_FIRST / 2};
}

void claims_cover(const struct core *core, struct core_lane *lane, int p, int64_t bytes)
{
    struct core_task *task = &lane->task;
    struct lane_account *account = &lane->accounts[p];
    int64_t wanted_bytes = account->granted_bytes - account->floor_bytes + bytes;
    int64_t reserved_bytes = max64(account->declared_bytes, account->nested_bytes);

    if (!lane_in_task(lane))
        return;
    task->grew_ms = core->now_ms;
    if (reserved_bytes && wanted_bytes <= reserved_bytes) {
        account->claim_bytes = reserved_bytes;
        return;
    }

    /* A test that was skipped last time has a history that says nothing about its memory. */
    bool remembered = task->history.known && (task->history.peak_bytes || !wanted_bytes);

    if (!account->claim_bytes && (remembered || (task->rerunnable && wanted_bytes))) {
        struct core_footprint expected =
            remembered ? task->history
                       : at_most(guess_for(lane, wanted_bytes), core->pools[p].spec.total_bytes);

        account->claim_bytes = max64(expected.peak_bytes, 1);
        account->mean_bytes = expected.mean_bytes;
    }
    if (account->claim_bytes)
        account->claim_bytes = max64(account->claim_bytes, task->origin.claim_bytes);
    if (account->claim_bytes && wanted_bytes <= account->claim_bytes)
        return;
    if (task->rerunnable || reserved_bytes)
        account->claim_bytes = scale64(wanted_bytes, CLAIM_RAISE_PERCENT, 100);
    else
        account->claim_bytes = CLAIM_EVERYTHING;
}

void claims_guess_again(struct core *core, const struct core_run *run)
{
    LIST_EACH (struct core_request, request, &core->requests) {
        struct core_lane *lane = request->client->lane;
        const struct core_amount *amount = &request->spec.amounts[0];

        if (lane->run != run || request->spec.kind != WIRE_KIND_ALLOCATION ||
            !lane->task.rerunnable || lane->task.history.known ||
            lane->accounts[amount->pool].taken_bytes)
            continue;
        lane->accounts[amount->pool].claim_bytes = 0;
        claims_cover(core, lane, amount->pool, amount->bytes);
    }
}

/* The waiter's own running time shows how long a task of this run may pause before it grows. */
static bool delays_larger_holder(const struct core *core, const struct core_lane *lane)
{
    LIST_EACH (struct core_request, request, &core->requests) {
        const struct core_task *waiter = &request->client->lane->task;

        if (waiter->holder && request->spec.amounts[0].bytes > lane->task.usage.peak_bytes &&
            task_quiet_ms(core, lane) >= LONG_HOLDER_MS + waiter->usage.running_ms)
            return true;
    }
    return false;
}

/* A guess that neither history nor a sibling supports gives way to what a larger task needs. */
static bool guess_has_lapsed(const struct core *core, const struct core_lane *lane)
{
    const struct core_task *task = &lane->task;

    return task->holder && task->rerunnable && !task->history.known && !task->origin.claim_bytes &&
           !kept_of(map_get(&lane->run->families, claims_family(task->name))) &&
           delays_larger_holder(core, lane);
}

void claims_relax(struct core *core)
{
    LIST_EACH (struct core_lane, lane, &core->lanes) {
        if (lane->request_count)
            continue;

        bool has_stopped = core->now_ms - lane->task.grew_ms >= core->times.stopped_growing_ms;
        bool has_lapsed = guess_has_lapsed(core, lane);

        EACH_POOL (p, core) {
            struct lane_account *account = &lane->accounts[p];
            int64_t peak_bytes = max64(max64(lane->task.usage.peak_bytes, account->taken_bytes), 1);

            if (account->claim_bytes == CLAIM_EVERYTHING ? has_stopped : has_lapsed) {
                account->claim_bytes = min64(account->claim_bytes, peak_bytes);
                account->mean_bytes = min64(account->mean_bytes, peak_bytes);
            }
        }
    }
}
