/* One report in gtest's XML, for the cases of all the processes. */
#pragma once

#include <stdio.h>

#include "gtest/cases.h"
#include "supervise/spec.h"

struct xml_report {
    const struct cases *cases;
    int64_t began_wall_ms, ms;
};

void write_xml(FILE *out, const void *report);

/* The element of a case that the program has not reported. `text` is for a failure. */
char *write_xml_element(const struct gtest_case *ended, const char *text);

/* Gives the case's element the figures and the verdict of its own task. */
void write_xml_properties(struct gtest_case *ended, const struct supervise_result *result);
