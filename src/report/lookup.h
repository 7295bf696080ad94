/* What status documents need beyond document.h: they have lists of strings, and words for states.
 */
#ifndef REPORT_LOOKUP_H
#define REPORT_LOOKUP_H

#include <string.h>

#include "report/document.h"

static inline const char *document_string(const json_t *string)
{
    return json_is_string(string) ? json_string_value(string) : "";
}

static inline bool document_is(const json_t *object, const char *key, const char *text)
{
    return strcmp(document_text(object, key), text) == 0;
}

#endif
