/* How a run's time was spent, as the summary, the run's record and the report all give it. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "core/core.h"

json_t *work_json(const struct core_work *work);

/* Writes up to two lines about that object, each after `prefix`. */
void work_write(FILE *out, const char *prefix, const json_t *work);
