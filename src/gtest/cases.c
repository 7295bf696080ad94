#include "gtest/cases.h"

#include <stdlib.h>
#include <string.h>

#include "util/xalloc.h"

#define DISABLED "DISABLED_"

void cases_add(struct cases *cases, const struct gtest_case *added)
{
    cases->items = xgrow(cases->items, cases->count, sizeof *cases->items);
    cases->items[cases->count++] = *added;
}

bool cases_is_named_disabled(const struct gtest_case *listed)
{
    const char *own_name = listed->name + listed->suite_length + 1;

    return strncmp(listed->name, DISABLED, strlen(DISABLED)) == 0 ||
           strncmp(own_name, DISABLED, strlen(DISABLED)) == 0 || strstr(listed->name, "/" DISABLED);
}

size_t cases_count(const struct cases *cases, enum case_state state)
{
    size_t count = 0;

    for (size_t i = 0; i < cases->count; i++)
        count += cases->items[i].state == state;
    return count;
}

void cases_free(struct cases *cases)
{
    for (size_t i = 0; i < cases->count; i++) {
        free(cases->items[i].name);
        free(cases->items[i].element);
    }
    free(cases->items);
    *cases = (struct cases){0};
}
