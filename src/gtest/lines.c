#include "gtest/lines.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "util/environment.h"
#include "util/units.h"

#define RUN "[ RUN      ] "

static const char *const endings[CASE_STATES] = {
    [CASE_PASSED] = "[       OK ] ",
    [CASE_FAILED] = "[  FAILED  ] ",
    [CASE_SKIPPED] = "[  SKIPPED ] ",
};

/* A mark need not begin its line, because a case may print without a newline. */
const char *lines_begun_case(const char *line)
{
    const char *mark = strstr(line, RUN);

    return mark ? mark + strlen(RUN) : NULL;
}

enum case_state lines_ending(const char *line, const char *name, int64_t *ms)
{
    for (enum case_state state = CASE_PASSED; state <= CASE_SKIPPED; state++) {
        const char *mark = strstr(line, endings[state]);
        const char *named = mark ? mark + strlen(endings[state]) : NULL;

        if (!named || strncmp(named, name, strlen(name)) != 0 || !strchr(" ,", named[strlen(name)]))
            continue;
        if (strrchr(named, '('))
            *ms = (int64_t)leading_number(strrchr(named, '(') + 1);
        return state;
    }
    return CASE_PENDING;
}

bool lines_is_frame(const char *line)
{
    static const char *const starts[] = {
        "[==========]", "[----------]",       "[  PASSED  ]",         "[  FAILED  ]",
        "[  SKIPPED ]", "Note: Google Test ", "Running main() from ",
    };

    if (strstr(line, ": SetUpTestSuite or TearDownTestSuite"))
        return false;
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (strncmp(line, starts[i], strlen(starts[i])) == 0)
            return true;
    line += strspn(line, " 0123456789");
    return !*line || strcmp(line, "FAILED TEST") == 0 || strcmp(line, "FAILED TESTS") == 0;
}

void lines_print_start(const struct cases *cases)
{
    size_t count = cases_count(cases, CASE_PENDING);

    printf("[==========] Running %zu test%s.\n", count, plural(count));
}

static size_t print_list(const struct cases *cases, enum case_state state)
{
    size_t count = cases_count(cases, state);

    if (count)
        printf("%s%zu test%s, listed below:\n", endings[state], count, plural(count));
    for (size_t i = 0; i < cases->count; i++)
        if (cases->items[i].state == state)
            printf("%s%s\n", endings[state], cases->items[i].name);
    return count;
}

void lines_print_end(const struct cases *cases, int64_t ms)
{
    size_t passed = cases_count(cases, CASE_PASSED);
    size_t disabled = cases_count(cases, CASE_DISABLED);
    size_t ran = cases->count - disabled - cases_count(cases, CASE_PENDING);

    printf("[==========] %zu test%s ran. (%" PRId64 " ms total)\n", ran, plural(ran), ms);
    printf("[  PASSED  ] %zu test%s.\n", passed, plural(passed));
    print_list(cases, CASE_SKIPPED);

    size_t failed = print_list(cases, CASE_FAILED);

    if (failed)
        printf("\n%2zu FAILED TEST%s\n", failed, failed == 1 ? "" : "S");
    if (disabled)
        printf("\n  YOU HAVE %zu DISABLED TEST%s\n", disabled, disabled == 1 ? "" : "S");
}
