/* What a test preset says about time and JUnit, which ctest offers no way to ask. */
#ifndef CTEST_PRESET_H
#define CTEST_PRESET_H

#include <limits.h>

#include "util/basics.h"

struct preset {
    bool known;              /* false if it comes from a file that could not be followed */
    int64_t timeout_seconds; /* 0 for none */
    int64_t tries;           /* of a test that times out; 0 if it does not say */
    bool junit_is_unknown;   /* its name has a macro that is not known here */
    char junit[PATH_MAX];    /* "" in that case, or if it names no file */
};

/* Reads the presets of the current folder, or `file` unless that is NULL. */
int preset_read(const char *name, const char *file, struct preset *preset);

#endif
