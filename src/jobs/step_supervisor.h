/*
 * A step supervisor is a process that runs a submission's steps, one after another. Supervising
 * needs a process of its own, to be a lane and to adopt a step's orphans. The process is reused,
 * because starting one costs more than a short step does.
 *
 * The runner sends orders and gets reports, each a struct in one packet; both ends are the same
 * binary. SIGTERM, which the runner's death also sends, ends the step and then the supervisor.
 */
#pragma once

#include "jobs/job.h"
#include "supervise/supervise.h"

#define STEP_SUPERVISOR_FD 3
/* The supervisor holds the journal's lock, so that no new runner starts beside a dying step. */
#define STEP_SUPERVISOR_LOCK_FD 4

struct step_order {
    bool release_slot; /* there is no step for now */
    enum job_step step;
    size_t job;
    int64_t priority;
    int64_t offset, length; /* of the job's line in jobs.jsonl */
    int64_t compile_ms;     /* what that step took, if it is over */
};

enum step_event {
    STEP_BEGAN, /* the step has its CPU slot */
    STEP_ENDED,
};

struct step_report {
    enum step_event event;
    bool unpooled;      /* the daemon does not count the steps, so the runner has to */
    bool own_failure;   /* gpugate failed, not the step; the advice says why */
    bool not_started;   /* the step could not start, and the next could not either */
    bool lost_folder;   /* the submission's folder is gone, so nothing can be resumed */
    bool has_leftovers; /* the step left processes running; no more orders are taken */
    int64_t ms;
    struct supervise_result result;
};

/* Runs the runner's orders until there are no more. */
int step_supervisor_serve(const char *folder);
