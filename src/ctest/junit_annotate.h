#ifndef CTEST_JUNIT_ANNOTATE_H
#define CTEST_JUNIT_ANNOTATE_H

#include <jansson.h>
#include <stdio.h>

struct annotation {
    const char *junit;              /* as ctest wrote it */
    const json_t *report, *summary; /* of the run */
    const char *shard;              /* its label, or NULL */
    size_t shard_tests;             /* that it was to run */
};

/* Writes the JUnit file again, with each test's figures and verdict among its properties. */
void junit_annotate(FILE *out, const void *annotation);

#endif
