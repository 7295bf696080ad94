/* The names of verdicts, heaps and tasks, as the wire, JSON, JUnit and summaries give them. */
#pragma once

#include <gpugate.h>

#include "wire/protocol.h"

extern const char *const heap_names[3];

const char *verdict_name(enum gpugate_verdict verdict);

/* GPUGATE_VERDICT_UNKNOWN for NULL, and for a name that a later version has added. */
enum gpugate_verdict verdict_named(const char *name);

/* Cuts a name to WIRE_NAME_MAX bytes in such a way that different names stay different. */
void wire_bound_name(const char *name, char bounded[WIRE_NAME_MAX + 1]);
