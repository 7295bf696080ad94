#ifndef JOBS_JUNIT_H
#define JOBS_JUNIT_H

#include "jobs/submission.h"

/* Well-formed XML, whatever bytes the names and the logs hold. */
void junit_write(FILE *out, const struct submission *submission);

#endif
