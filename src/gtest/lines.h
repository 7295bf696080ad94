/* The lines by which gtest's console output tells where each case begins and ends. */
#pragma once

#include "gtest/cases.h"

/* The name of the case that the line begins, or NULL. The line has no newline. */
const char *lines_begun_case(const char *line);

/* CASE_PENDING unless the line ends the named case. Then `ms` gets its time, if the line has it. */
enum case_state lines_ending(const char *line, const char *name, int64_t *ms);

/* True for what gtest prints around the cases, which the whole run prints only once. */
bool lines_is_frame(const char *line);

void lines_print_start(const struct cases *cases);
void lines_print_end(const struct cases *cases, int64_t ms);
