/* Writing XML that is well-formed whatever bytes it is given. */
#pragma once

#include <stdio.h>

#include "util/basics.h"

void xml_write_text(FILE *out, const char *text, size_t length);

/* With a space before it. */
void xml_write_attribute(FILE *out, const char *name, const char *value);

/* A JUnit property whose name begins with "gpugate_", on a line of its own. */
void xml_write_property(FILE *out, const char *name, const char *value);
void xml_write_figure(FILE *out, const char *name, int64_t value);

/* The properties of a test suite that is one shard. */
void xml_write_shard(FILE *out, const char *label, int64_t unfinished);
