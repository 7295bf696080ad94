/* Reading a JSON document that has whatever shape it has: what is missing reads as "" or 0. */
#pragma once

#include <jansson.h>
#include <string.h>

#include "util/units.h"

/* Declares `item` and `index` for a loop over the array. A missing array has no items. */
#define JSON_EACH(index, item, array)                                        \
    for (size_t index = 0, once_##index = 1; once_##index; once_##index = 0) \
        for (json_t * item; (item = json_array_get(array, index)); index++)

static inline const char *json_get_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}

static inline int64_t json_get_number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static inline int64_t json_get_item(const json_t *array, size_t index)
{
    return json_integer_value(json_array_get(array, index));
}

static inline bool json_get_flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

static inline struct unit_text json_get_size(const json_t *object, const char *key)
{
    return size_text(json_get_number(object, key));
}

static inline struct unit_text json_get_time(const json_t *object, const char *key)
{
    return duration_text(json_get_number(object, key));
}

static inline const char *json_as_text(const json_t *string)
{
    return json_is_string(string) ? json_string_value(string) : "";
}

static inline bool json_get_equals(const json_t *object, const char *key, const char *text)
{
    return strcmp(json_get_text(object, key), text) == 0;
}

static inline void json_put_number(json_t *object, const char *key, int64_t number)
{
    json_object_set_new(object, key, json_integer(number));
}
