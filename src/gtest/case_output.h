/* The part of a process's output that the user gets to see. */
#pragma once

#include <stdio.h>

#include "gtest/progress.h"

/* Of the cases that count, whose output is shown. */
struct shown {
    bool failures, others;
};

/* Also copies what the program printed outside its cases, less gtest's own frame. */
void case_output_copy(const struct progress *progress, const struct shown *shown, FILE *in,
                      FILE *out);
