/* Running the real ctest so that every test goes through the shim. */
#ifndef CTEST_LAUNCH_H
#define CTEST_LAUNCH_H

#include "ctest/words.h"

/*
 * Runs it in the run that this process has opened, and prints what the shims had to say.
 * `wait_status` is ctest's, or that of a signal that came before ctest could start.
 * `junit` gets the path that --output-junit came to, if it was given, for the caller to free.
 * Unless `report` is NULL, the JUnit is written there instead.
 */
int launch_ctest(const struct words_sorted *sorted, const char *report, int *wait_status,
                 char **junit);

#endif
