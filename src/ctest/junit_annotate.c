/* ctest escapes '<' and '>' wherever they are not markup, so its tags can be found as plain text.
 */
#include "ctest/junit_annotate.h"

#include <stdlib.h>
#include <string.h>

#include "report/xml.h"
#include "util/json_get.h"
#include "util/xalloc.h"
#include "wire/names.h"

#define CASE_START "<testcase name=\""

static bool take(const char **text, const char *word)
{
    bool found = strncmp(*text, word, strlen(word)) == 0;

    *text += found ? strlen(word) : 0;
    return found;
}

/* The name under which the daemon knows the test. */
static void read_name(const char *text, char bounded[WIRE_NAME_MAX + 1])
{
    static const struct {
        const char *entity;
        char character;
    } entities[] = {{"&amp;", '&'},  {"&lt;", '<'},    {"&gt;", '>'},
                    {"&quot;", '"'}, {"&apos;", '\''}, {"&#10;", '\n'}};
    char *name = xcalloc(strcspn(text, "\"") + 1, 1);

    for (char *next = name; *text && *text != '"'; next++) {
        for (size_t i = 0; !*next && i < COUNT_OF(entities); i++)
            if (take(&text, entities[i].entity))
                *next = entities[i].character;
        if (!*next)
            *next = *text++;
    }
    wire_bound_name(name, bounded);
    free(name);
}

/* A test's waits add up over its attempts. The rest is the last one's. */
static json_t *facts_by_name(const struct annotation *annotation)
{
    json_t *facts = json_object();
    const json_t *item;
    size_t i;

    json_array_foreach (json_object_get(annotation->report, "tests"), i, item) {
        const char *name = json_get_text(item, "name");
        json_int_t waited_ms = json_get_number(json_object_get(facts, name), "waited_ms") +
                               json_get_number(item, "waited_ms");

        json_object_set_new(facts, name,
                            json_pack("{sI sI}", "waited_ms", waited_ms, "peak_bytes",
                                      (json_int_t)json_get_number(item, "peak_bytes")));
    }
    json_array_foreach (json_object_get(annotation->summary, "verdicts"), i, item)
        json_object_update(json_object_get(facts, json_get_text(item, "task")), (json_t *)item);
    return facts;
}

/* `rest` follows the test case's start tag. Returns what is left of it. */
static const char *write_properties(FILE *out, const json_t *facts, const char *rest)
{
    const char *next = rest + strspn(rest, " \t\r\n");
    bool goes_on = take(&next, "<properties>");

    fputs("\n      <properties>\n", out);
    xml_write_figure(out, "peak_bytes", json_get_number(facts, "peak_bytes"));
    xml_write_figure(out, "waited_ms", json_get_number(facts, "waited_ms"));
    if (json_object_get(facts, "advice")) {
        xml_write_property(out, "verdict", json_get_text(facts, "verdict"));
        xml_write_property(out, "advice", json_get_text(facts, "advice"));
    }
    if (!goes_on)
        fputs("      </properties>", out);
    return goes_on || take(&next, "<properties/>") ? next : rest;
}

/* Returns what follows the suite's start tag. */
static const char *write_shard(FILE *out, const struct annotation *annotation)
{
    const char *junit = annotation->junit;
    int64_t unfinished = (int64_t)annotation->shard_tests;
    const char *start = strstr(junit, "<testsuite ");
    const char *end = start ? strchr(start, '>') : NULL;

    if (!end)
        return junit;

    bool is_empty = end[-1] == '/';

    for (const char *test = end; (test = strstr(test, CASE_START)); test++)
        unfinished--;
    fwrite(junit, 1, (size_t)(end - is_empty - junit), out);
    fputs(">\n", out);
    xml_write_shard(out, annotation->shard, max64(unfinished, 0));
    fputs(is_empty ? "</testsuite>" : "", out);
    return end + 1;
}

void junit_annotate(FILE *out, const void *data)
{
    const struct annotation *annotation = data;
    const char *rest = annotation->junit;
    json_t *facts = facts_by_name(annotation);

    if (annotation->shard)
        rest = write_shard(out, annotation);
    for (const char *start, *end;
         (start = strstr(rest, CASE_START)) && (end = strchr(start, '>'));) {
        char name[WIRE_NAME_MAX + 1];

        read_name(start + strlen(CASE_START), name);
        fwrite(rest, 1, (size_t)(end + 1 - rest), out);
        rest = end + 1;
        if (json_object_get(facts, name) && end[-1] != '/')
            rest = write_properties(out, json_object_get(facts, name), rest);
    }
    fputs(rest, out);
    json_decref(facts);
}
