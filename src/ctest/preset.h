/* What a test preset says about time and JUnit, which ctest offers no way to ask. */
#pragma once

#include <limits.h>

#include "util/basics.h"

struct preset {
    bool known;              /* false if a file that defines the preset could not be followed */
    int64_t timeout_seconds; /* 0 for none */
    int64_t tries;           /* of a test that times out; 0 if not given */
    bool junit_is_unknown;   /* outputJUnitFile has a macro that is not known here */
    char junit[PATH_MAX];    /* "" if unknown or not given */
};

/* Reads the presets of the current folder, or `file` unless that is NULL. */
int preset_read(const char *name, const char *file, struct preset *preset);
