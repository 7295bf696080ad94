#include "core/ledger/plan.h"

#include <stdlib.h>

#include "core/ledger/claims.h"
#include "core/ledger/kernels.h"
#include "util/hash.h"
#include "util/xalloc.h"

#define BLIND_KEYS ((int64_t)1 << 61) /* in PLAN_UNKNOWN, from here up */

struct plan *plan_create(void)
{
    struct plan *plan = xcalloc(1, sizeof *plan);

    list_init(&plan->returned);
    return plan;
}

void plan_destroy(struct plan *plan)
{
    if (!plan)
        return;
    for (int order = 0; order < PLAN_ORDERS; order++) {
        bool owns = order == PLAN_BY_LOAD || order == PLAN_UNKNOWN; /* each group is in one */

        for (size_t i = 0; owns && i < plan->slot_counts[order]; i++)
            free(plan->slots[order][i].group);
        free(plan->slots[order]);
    }
    LIST_EACH (struct test_group, group, &plan->returned)
        free(group);
    free(plan);
}

int64_t plan_load_bytes(const struct test_group *group)
{
    return claims_load_bytes(group->spec.footprint.mean_bytes, group->spec.footprint.peak_bytes);
}

int64_t plan_mean_load_bytes(const struct plan *plan)
{
    return plan->known_ms > 0 ? (int64_t)(plan->known_load_byte_ms / (double)plan->known_ms) : 0;
}

bool plan_is_heavy_mix(const struct plan *plan, double mean_load_bytes)
{
    return mean_load_bytes * 100 > (double)plan_mean_load_bytes(plan) * HEAVY_MIX_PERCENT;
}

bool plan_is_critical(const struct plan *plan, const struct test_group *group, int64_t workers)
{
    return group->spec.footprint.duration_ms * workers * 2 > plan->known_ms;
}

bool plan_is_ready(struct test_group *group)
{
    while (group->kernels_done < group->kernel_count &&
           group->kernels[group->kernels_done]->state == KERNEL_DONE)
        group->kernels_done++;
    return group->kernels_done == group->kernel_count;
}

void plan_want_kernels(struct kernels *kernels, const struct test_group *group,
                       enum kernel_queue queue)
{
    for (size_t i = 0; i < group->kernel_count; i++)
        kernels_want(kernels, group->kernels[i], queue);
}

bool plan_is_blind(const struct test_group *group)
{
    return group->spec.is_final && !group->spec.footprint.known && !group->spec.ordered;
}

static void count_group(struct plan *plan, const struct test_group *group, int sign)
{
    int64_t duration_ms = sign * group->spec.footprint.duration_ms;

    plan->remaining += (size_t)sign;
    plan->known_ms += duration_ms;
    plan->known_load_byte_ms += (double)plan_load_bytes(group) * (double)duration_ms;
}

static void add_slot(struct plan *plan, enum plan_order order, struct test_group *group,
                     int64_t key)
{
    size_t count = plan->slot_counts[order]++;

    plan->slots[order] = xgrow(plan->slots[order], count, sizeof(struct plan_slot));
    plan->slots[order][count] = (struct plan_slot){key, group->spec.index, group, 0};
}

struct test_group *plan_create_group(struct kernels *kernels, const struct core_group_spec *spec)
{
    struct test_group *group =
        xcalloc(1, sizeof *group + spec->kernels.count * sizeof(struct kernel *));

    list_init(&group->link);
    group->spec = *spec;
    group->spec.kernels = (struct core_kernel_list){0};
    for (size_t i = 0; i < spec->kernels.count; i++) {
        struct kernel *kernel = kernels_get(kernels, spec->kernels.items[i].recipe, true);

        if (!kernel || !kernel->is_recipe)
            continue;
        if (!kernel->compile_ms) {
            kernel->compile_ms = spec->kernels.items[i].compile_ms;
            kernels->planned_ms += kernel->compile_ms;
        }
        group->kernels[group->kernel_count++] = kernel;
    }
    return group;
}

void plan_add(struct plan *plan, struct test_group *group)
{
    const struct core_group_spec *spec = &group->spec;
    int64_t key = (int64_t)hash_number((uint64_t)spec->index) / 8;

    count_group(plan, group, 1);
    if (spec->ordered) {
        add_slot(plan, PLAN_UNKNOWN, group, 0);
        return;
    }
    if (spec->locality)
        add_slot(plan, PLAN_BY_LOCALITY, group, (int64_t)spec->locality);
    if (!spec->footprint.known) {
        add_slot(plan, PLAN_UNKNOWN, group, plan_is_blind(group) ? key + 2 * BLIND_KEYS : key);
        return;
    }
    add_slot(plan, PLAN_MIXED, group, key);
    add_slot(plan, PLAN_BY_LOAD, group, plan_load_bytes(group));
    add_slot(plan, PLAN_BY_PEAK, group, spec->footprint.peak_bytes);
    add_slot(plan, PLAN_BY_DURATION, group, spec->footprint.duration_ms);
}

static int compare_slots(const void *left, const void *right)
{
    const struct plan_slot *a = left;
    const struct plan_slot *b = right;

    return a->key != b->key ? compare64(b->key, a->key) : compare64(a->index, b->index);
}

void plan_seal(struct plan *plan)
{
    for (int order = 0; order < PLAN_ORDERS; order++) {
        struct plan_slot *slots = plan->slots[order];

        if (slots)
            qsort(slots, plan->slot_counts[order], sizeof *slots, compare_slots);
        for (size_t i = 0; slots && i < plan->slot_counts[order]; i++)
            slots[i].group->places[order] = i + 1;
    }
    plan->sealed = true;
}

/* Follows the skips from a slot, and shortens them on the way as union-find does. */
static struct test_group *remaining_from(struct plan *plan, enum plan_order order, size_t at)
{
    struct plan_slot *slots = plan->slots[order];
    size_t found = at;

    while (found < plan->slot_counts[order] && !slots[found].group)
        found = slots[found].skip;
    while (at < found) {
        size_t next = slots[at].skip;

        slots[at].skip = found;
        at = next;
    }
    return found < plan->slot_counts[order] ? slots[found].group : NULL;
}

struct test_group *plan_first(struct plan *plan, enum plan_order order, int64_t key)
{
    size_t low = 0;
    size_t high = plan->slot_counts[order];

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (plan->slots[order][middle].key > key)
            low = middle + 1;
        else
            high = middle;
    }
    return remaining_from(plan, order, low);
}

struct test_group *plan_first_unknown(struct plan *plan, bool may_be_blind)
{
    return plan_first(plan, PLAN_UNKNOWN, may_be_blind ? INT64_MAX : BLIND_KEYS - 1);
}

struct test_group *plan_after(struct plan *plan, enum plan_order order,
                              const struct test_group *group)
{
    return remaining_from(plan, order, group->places[order]);
}

void plan_take(struct plan *plan, struct test_group *group)
{
    for (int order = 0; order < PLAN_ORDERS; order++) {
        size_t place = group->places[order];

        if (!place)
            continue;
        plan->slots[order][place - 1].group = NULL;
        plan->slots[order][place - 1].skip = place;
        group->places[order] = 0;
    }
    list_remove(&group->link);
    count_group(plan, group, -1);
}

void plan_return(struct plan *plan, struct test_group *group)
{
    list_append(&plan->returned, &group->link);
    plan->return_count++;
    count_group(plan, group, 1);
}

void plan_claim_for_group(struct core_lane *lane)
{
    const struct test_group *group = lane->worker.group;

    lane->accounts[lane->main_pool].claim_bytes = group ? group->spec.footprint.peak_bytes : 0;
    lane->accounts[lane->main_pool].mean_bytes = group ? group->spec.footprint.mean_bytes : 0;
}
