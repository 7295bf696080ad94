#pragma once

#include <jansson.h>
#include <stdio.h>

struct annotation {
    const char *junit;              /* as ctest wrote it */
    const json_t *report, *summary; /* of the run */
    const char *shard;              /* the shard's label, or NULL */
    size_t shard_tests;             /* how many tests the shard was to run */
};

/*
 * Writes the JUnit file with each test's figures and verdict among its properties, and every other
 * byte as it was. A file that is not well-formed is written unchanged, and the user is told.
 */
void junit_annotate(FILE *out, const void *annotation);
