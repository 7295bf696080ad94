#include "core/company.h"

#include <stdlib.h>
#include <string.h>

#include "core/ledger/lane.h"
#include "util/xalloc.h"

static void free_company(void *data)
{
    struct core_company *company = data;

    for (int i = 0; company && i < CORE_COMPANY_NAMED; i++)
        free(company->names[i]);
    free(company);
}

static bool keeps_company(const struct core_lane *lane)
{
    return lane->task.retries && !lane->task.origin.retry_of;
}

static bool is_named(const struct core_company *company, const char *name)
{
    for (int i = 0; i < CORE_COMPANY_NAMED && company->names[i]; i++)
        if (strcmp(company->names[i], name) == 0)
            return true;
    return false;
}

/* A launcher only waits for its suite, and a retry waits for the others to end. */
static void add(const struct core_lane *lane, const struct core_lane *other)
{
    struct core_company *company =
        keeps_company(lane) ? map_get(&lane->run->companies, lane->task.origin.key) : NULL;

    if (!company || other->task.has_launched || other->task.origin.retry_of)
        return;
    if (other->uid != lane->uid) {
        company->of_other_users++;
    } else if (!is_named(company, other->task.name)) {
        char **name = &company->names[company->count++ % CORE_COMPANY_NAMED];

        free(*name);
        *name = xstrdup(other->task.name);
    }
}

void company_begin(const struct core *core, struct core_lane *lane)
{
    if (keeps_company(lane)) {
        company_drop(lane);
        xalloc_check(map_put(&lane->run->companies, lane->task.origin.key,
                             xcalloc(1, sizeof(struct core_company))));
    }
    LIST_EACH (struct core_lane, other, &core->lanes) {
        if (other == lane || !lane_in_task(other))
            continue;
        add(lane, other);
        add(other, lane);
    }
}

void company_drop(const struct core_lane *lane)
{
    if (keeps_company(lane))
        free_company(map_remove(&lane->run->companies, lane->task.origin.key));
}

void company_forget(struct core_run *run)
{
    map_clear(&run->companies, free_company);
}
