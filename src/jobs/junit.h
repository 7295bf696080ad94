#pragma once

#include "jobs/submission.h"

/* For files_write(). The XML is well-formed, whatever bytes the names and the logs hold. */
void junit_write(FILE *out, const void *submission);
