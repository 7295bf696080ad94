/* Expat finds the tags, and the new properties are spliced in at their byte offsets. */
#include "ctest/junit_annotate.h"

#include <expat.h>
#include <string.h>

#include "report/xml.h"
#include "util/json_get.h"
#include "util/log.h"
#include "util/xalloc.h"
#include "wire/names.h"

/* Each `end` points just past a start tag. */
struct test_case {
    const json_t *facts; /* NULL if the test gets no properties */
    const char *end;
    const char *properties_end; /* NULL unless the first child is <properties> */
};

struct scan {
    XML_Parser parser;
    const char *junit;
    json_t *facts; /* by test name */
    const char *suite_end, *previous_end;
    struct test_case *cases;
    size_t count;
};

/* A test's waits add up over its attempts. The other facts are the last attempt's. */
static json_t *facts_by_name(const struct annotation *annotation)
{
    json_t *facts = json_object();

    JSON_EACH (i, item, json_object_get(annotation->report, "tests")) {
        const char *name = json_get_text(item, "name");
        json_int_t waited_ms = json_get_number(json_object_get(facts, name), "waited_ms") +
                               json_get_number(item, "waited_ms");

        json_object_set_new(facts, name,
                            json_pack("{sb sI sI}", "retry", json_get_flag(item, "retry"),
                                      "waited_ms", waited_ms, "peak_bytes",
                                      (json_int_t)json_get_number(item, "peak_bytes")));
    }
    JSON_EACH (i, item, json_object_get(annotation->summary, "verdicts"))
        json_object_update(json_object_get(facts, json_get_text(item, "task")), (json_t *)item);
    return facts;
}

static bool is_empty_element(const char *tag_end)
{
    return tag_end[-2] == '/';
}

/*
 * ctest writes the tabs and newlines of a test's name unescaped, and XML reads them as spaces. The
 * daemon knows the original name, so those characters are taken from the tag itself.
 */
static const json_t *find_facts(const struct scan *scan, const char *tag, const char *parsed_name)
{
    char *name = xstrdup(parsed_name);
    const char *original = strchr(tag, '"');
    char bounded[WIRE_NAME_MAX + 1];

    for (char *space = name; original && (space = strchr(space, ' ')); space++)
        if ((original = strpbrk(original + 1, " \t\r\n")))
            *space = *original;
    wire_bound_name(name, bounded);
    free(name);
    return json_object_get(scan->facts, bounded);
}

static void on_start(void *data, const char *element, const char **attributes)
{
    struct scan *scan = data;
    const char *tag = scan->junit + XML_GetCurrentByteIndex(scan->parser);
    const char *end = tag + XML_GetCurrentByteCount(scan->parser);
    struct test_case *last = scan->count ? &scan->cases[scan->count - 1] : NULL;

    if (strcmp(element, "testsuite") == 0 && !scan->previous_end) {
        scan->suite_end = end;
    } else if (strcmp(element, "properties") == 0 && last && last->end == scan->previous_end) {
        last->properties_end = end;
    } else if (strcmp(element, "testcase") == 0 && *attributes &&
               strcmp(*attributes, "name") == 0) {
        const json_t *facts = is_empty_element(end) ? NULL : find_facts(scan, tag, attributes[1]);

        scan->cases = xgrow(scan->cases, scan->count, sizeof *scan->cases);
        scan->cases[scan->count++] = (struct test_case){.facts = facts, .end = end};
    }
    scan->previous_end = end;
}

/* Adds to the test's own <properties>, if it has any. Returns where the copying resumes. */
static const char *write_properties(FILE *out, const struct test_case *test)
{
    fputs("\n      <properties>\n", out);
    xml_write_figure(out, "peak_bytes", json_get_number(test->facts, "peak_bytes"));
    xml_write_figure(out, "waited_ms", json_get_number(test->facts, "waited_ms"));
    if (json_get_flag(test->facts, "retry"))
        xml_write_property(out, "retried_alone", "true");
    if (json_object_get(test->facts, "advice")) {
        xml_write_property(out, "verdict", json_get_text(test->facts, "verdict"));
        xml_write_property(out, "advice", json_get_text(test->facts, "advice"));
    }
    if (!test->properties_end || is_empty_element(test->properties_end))
        fputs("      </properties>", out);
    return test->properties_end ? test->properties_end : test->end;
}

static void write_annotated(FILE *out, const struct annotation *annotation, const struct scan *scan)
{
    const char *rest = scan->junit;

    if (annotation->shard && scan->suite_end) {
        bool is_empty = is_empty_element(scan->suite_end);
        int64_t unfinished = (int64_t)annotation->shard_tests - (int64_t)scan->count;

        fwrite(rest, 1, (size_t)(scan->suite_end - rest) - strlen(is_empty ? "/>" : ">"), out);
        fputs(">\n", out);
        xml_write_shard(out, annotation->shard, max64(unfinished, 0));
        fputs(is_empty ? "</testsuite>" : "", out);
        rest = scan->suite_end;
    }
    for (size_t i = 0; i < scan->count; i++) {
        if (!scan->cases[i].facts)
            continue;
        fwrite(rest, 1, (size_t)(scan->cases[i].end - rest), out);
        rest = write_properties(out, &scan->cases[i]);
    }
    fputs(rest, out);
}

void junit_annotate(FILE *out, const void *data)
{
    const struct annotation *annotation = data;
    XML_Parser parser = XML_ParserCreate("UTF-8");
    struct scan scan = {parser, annotation->junit, .facts = facts_by_name(annotation)};

    xalloc_check(parser);
    XML_SetUserData(parser, &scan);
    XML_SetStartElementHandler(parser, on_start);
    if (XML_Parse(parser, scan.junit, (int)strlen(scan.junit), true) == XML_STATUS_OK) {
        write_annotated(out, annotation, &scan);
    } else {
        log_line("ctest's JUnit file gets no figures or shard label: line %lu: bad XML: %s",
                 (unsigned long)XML_GetCurrentLineNumber(parser),
                 XML_ErrorString(XML_GetErrorCode(parser)));
        fputs(scan.junit, out);
    }
    XML_ParserFree(parser);
    json_decref(scan.facts);
    free(scan.cases);
}
