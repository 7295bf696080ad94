/* The verdicts' names, as JSON, JUnit and summaries give them. */
#ifndef UTIL_VERDICT_H
#define UTIL_VERDICT_H

#include <gpugate.h>

const char *verdict_name(enum gpugate_verdict verdict);

/* GPUGATE_VERDICT_UNKNOWN for NULL, and for a name that a later version has added. */
enum gpugate_verdict verdict_named(const char *name);

#endif
