/* The names of verdicts and heaps, as JSON, JUnit and summaries give them. */
#ifndef WIRE_NAMES_H
#define WIRE_NAMES_H

#include <gpugate.h>

extern const char *const heap_names[3];

const char *verdict_name(enum gpugate_verdict verdict);

/* GPUGATE_VERDICT_UNKNOWN for NULL, and for a name that a later version has added. */
enum gpugate_verdict verdict_named(const char *name);

#endif
