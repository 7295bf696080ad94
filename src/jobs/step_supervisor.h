/*
 * A steward is a process that supervises a submission's steps, one after another. It exists because
 * a supervisor needs a process of its own, to be a lane and to adopt a step's orphans, and because
 * starting one for each step would cost more than a short step does.
 *
 * The runner sends it orders and it sends reports, each a struct in one packet. They are always the
 * same binary. SIGTERM, which the runner's death also sends, ends the step and then the steward.
 */
#ifndef JOBS_STEP_SUPERVISOR_H
#define JOBS_STEP_SUPERVISOR_H

#include "jobs/job.h"
#include "supervise/supervise.h"

#define STEP_SUPERVISOR_FD 3
#define STEP_SUPERVISOR_LOCK_FD \
    4 /* the journal's, so that no new runner starts beside a dying step */

struct step_order {
    bool rest; /* there is no step for now, so give the CPU slot up */
    enum job_step step;
    size_t job;
    int64_t priority;
    int64_t offset, length; /* of the job's line in jobs.jsonl */
    int64_t compile_ms;     /* what that step took, if it is over */
};

enum step_news {
    STEP_BEGAN, /* it has its CPU slot */
    STEP_ENDED,
};

struct step_report {
    enum step_news news;
    bool unpooled;      /* the daemon does not count its steps, so the runner has to */
    bool broken;        /* gpugate failed, not the step; the advice says why */
    bool not_started;   /* it failed before the step could start, and the next step would fare no
                         * better
                         */
    bool lost_folder;   /* that is why it is unserved, and so nothing can be resumed */
    bool has_leftovers; /* it stays with what the step left running, and takes no more orders */
    int64_t ms;
    struct supervise_result result;
};

/* Returns when the runner has no more use for it. */
int step_supervisor_serve(const char *folder);

#endif
