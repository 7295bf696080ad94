/* Starting a submission's runner, in the background. */
#ifndef JOBS_DETACH_H
#define JOBS_DETACH_H

#include "jobs/submission.h"

/*
 * Forks a runner, and returns 0 in the caller once that is under way. If `tied`, it cancels the
 * submission should the caller end first. `finish` is the last thing that it does, and may be NULL.
 */
int detach_runner(struct submission *submission, bool tied,
                  int (*finish)(const struct submission *submission, const char *argument),
                  const char *argument);

#endif
