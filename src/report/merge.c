#include "report/merge.h"

#include <expat.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "report/xml.h"
#include "shard/shard.h"
#include "util/error.h"
#include "util/hash.h"
#include "util/text.h"
#include "util/units.h"
#include "util/xalloc.h"

struct reader {
    struct merge *merge;
    int depth;
    bool is_wrapped; /* in <testsuites>, which is not copied */
    bool is_not_junit;
    json_t *namespaces; /* declared by <testsuites>, and repeated on each suite */

    /* The current suite: */
    uint64_t suite_hash;      /* of its attributes, which hold its time and its counts */
    char shard[16], plan[32]; /* "2/4" and "4 5c1e07aa", or "" */
    long unfinished;

    /* The current test case: */
    char *test;
    long test_offset;
    enum merge_outcome outcome;
    bool is_collection_result;
};

void merge_open(struct merge *merge)
{
    *merge = (struct merge){.troubled = json_array(),
                            .gaps = json_array(),
                            .plans = json_object(),
                            .seen = json_object()};
    merge->suites = open_memstream(&merge->text, &merge->length);
    xalloc_check(merge->suites);
}

void merge_close(struct merge *merge)
{
    fclose(merge->suites);
    free(merge->text);
    json_decref(merge->troubled);
    json_decref(merge->gaps);
    json_decref(merge->plans);
    json_decref(merge->seen);
}

static const char *attribute(const char **attributes, const char *name)
{
    for (; *attributes; attributes += 2)
        if (strcmp(attributes[0], name) == 0)
            return attributes[1];
    return "";
}

static void count_test(struct merge *merge, const char *name, enum merge_outcome outcome)
{
    merge->counts[outcome]++;
    if (outcome >= MERGE_FAILED)
        json_array_append_new(merge->troubled, json_string(name));
}

/* True the first time that `key` is seen. Frees the key. */
static bool is_first(struct merge *merge, char *key)
{
    bool is_new = !json_object_get(merge->seen, key);

    json_object_set_new_nocheck(merge->seen, key, json_true());
    free(key);
    return is_new;
}

/* Reads a label that split_label() has written. */
static void read_label(struct reader *reader, const char *label)
{
    size_t length = strcspn(label, " ");
    struct shard shard;

    snprintf(reader->shard, sizeof reader->shard, "%.*s", (int)length, label);
    if (!label[length] || shard_parse(reader->shard, &shard) < 0)
        return;
    snprintf(reader->plan, sizeof reader->plan, "%d%s", shard.count, label + length);
    if (!json_object_get(reader->merge->plans, reader->plan))
        json_object_set_new_nocheck(reader->merge->plans, reader->plan, json_object());
    json_object_set_new(json_object_get(reader->merge->plans, reader->plan), reader->shard,
                        json_true());
}

static void read_property(struct reader *reader, const char *name, const char *value)
{
    if (strcmp(name, "gpugate_shard") == 0)
        read_label(reader, value);
    if (strcmp(name, "gpugate_unfinished") == 0)
        reader->unfinished = strtol(value, NULL, 10);
}

/* A shard is a duplicate only if its attributes agree too, as a suite may run in many set-ups. */
static void end_suite(struct reader *reader)
{
    struct merge *merge = reader->merge;
    char *name = xformat("shard %s", reader->shard);
    char *message = NULL;

    if (*reader->plan && !is_first(merge, xformat("%s %s %" PRIx64, reader->shard, reader->plan,
                                                  reader->suite_hash)))
        message = xstrdup("its report is there twice");
    else if (*reader->plan && reader->unfinished > 0)
        message = xformat("it stopped early: %ld of its tests have no result", reader->unfinished);
    if (message)
        merge_add_error(merge, name, message);
    *reader->plan = '\0';
    reader->unfinished = 0;
    reader->suite_hash = 0;
    free(message);
    free(name);
}

static void begin_test(struct reader *reader, const char **attributes)
{
    const char *scope = attribute(attributes, "classname");
    const char *name = attribute(attributes, "name");
    double seconds = strtod(attribute(attributes, "time"), NULL);
    bool scoped = *scope && strcmp(scope, name) != 0; /* ctest gives the name for both */

    free(reader->test);
    reader->test = xformat("%s%s%s", scoped ? scope : "", scoped ? "::" : "", name);
    reader->test_offset = ftell(reader->merge->suites);
    reader->is_collection_result = false;
    reader->outcome =
        strcmp(attribute(attributes, "status"), "disabled") == 0 ? MERGE_SKIPPED : MERGE_PASSED;
    reader->merge->seconds += seconds > 0 && seconds < 1e9 ? seconds : 0;
}

/*
 * Two kinds of test case are dropped: the nameless one that pytest leaves for an interrupted test,
 * and a repeated report on a skipped or broken module, which every shard collects.
 */
static void end_test(struct reader *reader)
{
    bool is_repeat =
        reader->is_collection_result && *reader->plan &&
        !is_first(reader->merge, xformat("%s %d %s", reader->plan, reader->outcome, reader->test));

    if (is_repeat || (!*reader->test && reader->outcome == MERGE_PASSED))
        fseek(reader->merge->suites, reader->test_offset, SEEK_SET);
    else
        count_test(reader->merge, reader->test, reader->outcome);
}

static void note_element(struct reader *reader, const char *name, const char **attributes)
{
    static const char *const elements[MERGE_OUTCOMES] = {
        [MERGE_SKIPPED] = "skipped", [MERGE_FAILED] = "failure", [MERGE_ERROR] = "error"};
    const char *message = attribute(attributes, "message");

    for (const char **pair = attributes; *pair && strcmp(name, "testsuite") == 0; pair += 2)
        reader->suite_hash = hash_number(reader->suite_hash ^ hash_bytes(pair[1], strlen(pair[1])));
    if (strcmp(name, "testcase") == 0)
        begin_test(reader, attributes);
    if (strcmp(name, "property") == 0)
        read_property(reader, attribute(attributes, "name"), attribute(attributes, "value"));
    if (strcmp(message, "collection skipped") == 0 || strcmp(message, "collection failure") == 0)
        reader->is_collection_result = true;
    for (enum merge_outcome worse = reader->outcome + 1; worse < MERGE_OUTCOMES; worse++)
        if (strcmp(name, elements[worse]) == 0)
            reader->outcome = worse;
}

static void keep_namespaces(const struct reader *reader, const char **attributes)
{
    for (; *attributes; attributes += 2)
        if (strncmp(attributes[0], "xmlns:", strlen("xmlns:")) == 0)
            json_object_set_new(reader->namespaces, attributes[0], json_string(attributes[1]));
}

static void write_namespaces(const struct reader *reader, const char **attributes)
{
    const json_t *value;
    const char *name;

    json_object_foreach (reader->namespaces, name, value)
        if (!*attribute(attributes, name))
            xml_write_attribute(reader->merge->suites, name, json_string_value(value));
}

static void on_start(void *data, const char *name, const char **attributes)
{
    struct reader *reader = data;
    FILE *out = reader->merge->suites;

    if (reader->depth++ == 0) {
        reader->is_wrapped = strcmp(name, "testsuites") == 0;
        reader->is_not_junit = !reader->is_wrapped && strcmp(name, "testsuite") != 0;
        if (reader->is_wrapped) {
            keep_namespaces(reader, attributes);
            return;
        }
    }
    note_element(reader, name, attributes);
    fprintf(out, "<%s", name);
    if (reader->depth == 2)
        write_namespaces(reader, attributes);
    for (; *attributes; attributes += 2)
        xml_write_attribute(out, attributes[0], attributes[1]);
    fputc('>', out);
}

static void on_end(void *data, const char *name)
{
    struct reader *reader = data;

    if (--reader->depth < reader->is_wrapped)
        return;
    fprintf(reader->merge->suites, "</%s>", name);
    if (strcmp(name, "testcase") == 0 && reader->test)
        end_test(reader);
    if (reader->depth == reader->is_wrapped) {
        fputc('\n', reader->merge->suites);
        end_suite(reader);
    }
}

static void on_text(void *data, const char *text, int length)
{
    const struct reader *reader = data;

    if (reader->depth > reader->is_wrapped)
        xml_write_text(reader->merge->suites, text, (size_t)length);
}

static int parse(struct merge *merge, const char *text, const char *origin)
{
    struct reader reader = {.merge = merge, .namespaces = json_object()};
    XML_Parser parser = XML_ParserCreate("UTF-8");
    int rc = 0;

    xalloc_check(parser);
    XML_SetUserData(parser, &reader);
    XML_SetElementHandler(parser, on_start, on_end);
    XML_SetCharacterDataHandler(parser, on_text);
    if (XML_Parse(parser, text, (int)strlen(text), true) != XML_STATUS_OK)
        rc = error_set(GPUGATE_EINVAL, "%s, line %lu: bad XML: %s", origin,
                       (unsigned long)XML_GetCurrentLineNumber(parser),
                       XML_ErrorString(XML_GetErrorCode(parser)));
    else if (reader.is_not_junit)
        rc = error_set(GPUGATE_EINVAL, "%s is not JUnit: it has no <testsuite> at its top", origin);
    XML_ParserFree(parser);
    json_decref(reader.namespaces);
    free(reader.test);
    return rc;
}

int merge_add(struct merge *merge, const char *text, const char *origin)
{
    struct merge dry_run;

    merge_open(&dry_run);

    int rc = parse(&dry_run, text, origin);

    merge_close(&dry_run);
    return rc < 0 ? rc : parse(merge, text, origin);
}

void merge_add_error(struct merge *merge, const char *name, const char *message)
{
    fputs("<testsuite name=\"gpugate\" tests=\"1\" failures=\"0\" errors=\"1\" skipped=\"0\">"
          "<testcase classname=\"gpugate\"",
          merge->suites);
    xml_write_attribute(merge->suites, "name", name);
    fputs("><error", merge->suites);
    xml_write_attribute(merge->suites, "message", message);
    fputs("/></testcase></testsuite>\n", merge->suites);
    merge->counts[MERGE_ERROR]++;

    char *line = xformat("%s: %s", name, message);

    json_array_append_new(merge->gaps, text_json(line));
    free(line);
}

static void check_plan(struct merge *merge, const char *plan, const json_t *shards)
{
    int count = (int)strtol(plan, NULL, 10);

    for (int number = 1; number <= count; number++) {
        char *name = xformat("shard %d/%d", number, count);
        char *message = xformat("it is missing from plan%s. If it ran, it saw other tests or "
                                "another history than the rest",
                                strchr(plan, ' '));

        if (!json_object_get(shards, strchr(name, ' ') + 1))
            merge_add_error(merge, name, message);
        free(message);
        free(name);
    }
}

void merge_check_shards(struct merge *merge)
{
    const json_t *shards;
    const char *plan;

    json_object_foreach (merge->plans, plan, shards)
        check_plan(merge, plan, shards);
}

static size_t count_tests(const struct merge *merge)
{
    size_t count = 0;

    for (int outcome = 0; outcome < MERGE_OUTCOMES; outcome++)
        count += merge->counts[outcome];
    return count;
}

void merge_write(FILE *out, const void *data)
{
    const struct merge *merge = data;

    xalloc_check(fflush(merge->suites) == 0);
    fprintf(out,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites tests=\"%zu\" "
            "failures=\"%zu\" errors=\"%zu\" skipped=\"%zu\" time=\"%.3f\">\n",
            count_tests(merge), merge->counts[MERGE_FAILED], merge->counts[MERGE_ERROR],
            merge->counts[MERGE_SKIPPED], merge->seconds);
    fwrite(merge->text, 1, merge->length, out);
    fputs("</testsuites>\n", out);
}

void merge_write_counts(FILE *out, const struct merge *merge)
{
    static const char *const words[MERGE_OUTCOMES] = {"passed", "skipped", "failed", "in error"};

    fprintf(out, "%zu test%s:", count_tests(merge), plural(count_tests(merge)));
    for (int outcome = 0; outcome < MERGE_OUTCOMES; outcome++)
        if (merge->counts[outcome] || outcome == MERGE_PASSED)
            fprintf(out, "%s %zu %s", outcome ? "," : "", merge->counts[outcome], words[outcome]);
}
