/*
 * What a job leaves running ends with its runner. If an unfinished job comes after it, however far,
 * it has to run again, and so do the jobs in between: they may wait for a server, or fill it.
 */
#ifndef JOBS_RESUME_H
#define JOBS_RESUME_H

#include "jobs/submission.h"

/* By job: true for one that has passed and is to run again. The caller frees it. */
bool *resume_choose_reruns(const struct graph *graph, const struct job_result *results);

#endif
