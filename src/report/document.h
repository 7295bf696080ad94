/* Reading a JSON document that has whatever shape it has: what is missing reads as "" or 0. */
#ifndef REPORT_DOCUMENT_H
#define REPORT_DOCUMENT_H

#include <jansson.h>
#include <string.h>

#include "util/units.h"

static inline const char *document_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}

static inline int64_t document_number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static inline int64_t document_item(const json_t *array, size_t index)
{
    return json_integer_value(json_array_get(array, index));
}

static inline bool document_flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

static inline struct unit_text document_size(const json_t *object, const char *key)
{
    return size_text(document_number(object, key));
}

static inline struct unit_text document_time(const json_t *object, const char *key)
{
    return duration_text(document_number(object, key));
}

static inline const char *document_string(const json_t *string)
{
    return json_is_string(string) ? json_string_value(string) : "";
}

static inline bool document_is(const json_t *object, const char *key, const char *text)
{
    return strcmp(document_text(object, key), text) == 0;
}

static inline void document_put(json_t *object, const char *key, int64_t number)
{
    json_object_set_new(object, key, json_integer(number));
}

#endif
