#ifndef REPORT_AMEND_H
#define REPORT_AMEND_H

#include <jansson.h>
#include <stdio.h>

struct amendment {
    const char *junit;              /* as ctest wrote it */
    const json_t *report, *summary; /* of the run */
    const char *shard;              /* its label, or NULL */
    size_t shard_tests;             /* that it was to run */
};

/* Writes the JUnit file again, with each test's figures and verdict among its properties. */
void amend_write(FILE *out, const void *amendment);

#endif
