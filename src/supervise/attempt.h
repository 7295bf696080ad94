/*
 * The seam between gpugate and a test runner. task.c admits a task, has its attempts judged, and
 * repeats it. A runner supplies only the function that makes one attempt and says how it went.
 */
#pragma once

#include <gpugate.h>

#include "supervise/child.h"

struct command_spec;

struct attempt {
    struct child_end end;
    enum gpugate_outcome outcome; /* by what the program did */
    bool is_failure;              /* to its runner, which may have expected another outcome */
    bool parts_are_judged;        /* the attempt is a batch's, and needs no verdict of its own */
    char *text;                   /* of a failure, or NULL; the caller frees it */
};

/* Is called once the task is admitted, and the environment is the one that it is to have. */
typedef int attempt_function(const struct command_spec *spec, const struct child_watch *watch,
                             struct attempt *attempt);
