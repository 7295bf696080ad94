#pragma once

#include "jobs/submission.h"

/* Well-formed XML, whatever bytes the names and the logs hold. */
void junit_write(FILE *out, const struct submission *submission);
