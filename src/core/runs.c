#include "core/runs.h"

#include <stdlib.h>

#include "core/company.h"
#include "core/core.h"
#include "core/ledger/claims.h"
#include "core/ledger/kernels.h"
#include "core/ledger/plan.h"
#include "core/lost_task.h"
#include "util/xalloc.h"

static struct core_run *reference(struct core *core, uint32_t uid, uint64_t token)
{
    LIST_EACH (struct core_run, run, &core->runs) {
        if (run->token == token && run->uid == uid) {
            run->references++;
            return run;
        }
    }

    struct core_run *run = xcalloc(1, sizeof *run);

    *run = (struct core_run){.token = token, .uid = uid, .began_ms = core->now_ms, .references = 1};
    EACH_GPU (gpu, core)
        run->foreign_bytes[gpu] = BYTES_MAX;
    list_init(&run->lost_lanes);
    kernels_init(&run->kernels);
    list_append(&core->runs, &run->link);
    return run;
}

struct core_run *runs_reference(struct core *core, const struct core_identity *identity)
{
    struct core_run *run = reference(core, identity->uid, identity->run);

    if (identity->outer_run && !run->outer) {
        struct core_run *outer = reference(core, identity->uid, identity->outer_run);

        /* A run cannot be inside itself. `outer` then had a reference already, and so stays. */
        if (run_within(outer, run))
            outer->references--;
        else
            run->outer = outer;
    }
    return run;
}

static void free_run(struct core_run *run)
{
    for (int i = 0; i < run->leak_count; i++)
        free(run->leaks[i].name);
    for (int64_t i = 0; i < min64(run->note_count, NOTES_KEPT); i++) {
        free(run->notes[i].task);
        free(run->notes[i].advice);
    }
    free(run->notes);
    map_clear(&run->ended_lanes, NULL);
    lost_task_forget(run);
    company_forget(run);
    claims_forget(run);
    plan_destroy(run->plan);
    kernels_destroy(&run->kernels);
    list_remove(&run->link);
    free(run);
}

void runs_release(struct core_run *run)
{
    while (run && --run->references == 0) {
        struct core_run *outer = run->outer;

        free_run(run);
        run = outer;
    }
}

void core_add_verdict_note(const struct core_client *client, const char *task,
                           enum gpugate_verdict verdict, const char *advice)
{
    for (struct core_run *run = client->run; run; run = run->outer) {
        size_t at = (size_t)run->note_count++;

        if (at >= NOTES_KEPT)
            continue;
        run->notes = xgrow(run->notes, at, sizeof *run->notes);
        run->notes[at] = (struct core_verdict_note){xstrdup(task), xstrdup(advice), verdict};
    }
}
