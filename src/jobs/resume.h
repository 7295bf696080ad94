/*
 * Which passed jobs run again when a submission is resumed. What a job left running ended with its
 * runner, so the job runs again if an unfinished job depends on it, directly or not. So do the jobs
 * between the two, which may wait for that server or fill it.
 */
#pragma once

#include "jobs/submission.h"

/* By job: true for one that has passed and is to run again. The caller frees it. */
bool *resume_choose_reruns(const struct graph *graph, const struct job_result *results);
