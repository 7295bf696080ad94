#include "report/merge.h"

#include <expat.h>
#include <stdlib.h>
#include <string.h>

#include "report/document.h"
#include "report/xml.h"
#include "shard/shard.h"
#include "util/error.h"
#include "util/must.h"

struct reader {
    struct merge *merge;
    XML_Parser parser;
    int depth;
    bool is_wrapped; /* in <testsuites>, which is not copied */
    bool is_foreign;
    char *test; /* the one that it is in, or NULL */
    enum merge_outcome outcome;
};

void merge_open(struct merge *merge)
{
    *merge = (struct merge){.troubled = json_array(), .plans = json_object()};
    merge->suites = open_memstream(&merge->text, &merge->length);
    must_succeed(merge->suites);
}

void merge_close(struct merge *merge)
{
    fclose(merge->suites);
    free(merge->text);
    json_decref(merge->troubled);
    json_decref(merge->plans);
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

/* The label is split_label()'s. */
static void count_shard(struct merge *merge, const char *label)
{
    char *numbers = must_format("%.*s", (int)strcspn(label, " "), label);
    struct shard shard;

    if (shard_parse(numbers, &shard) == 0 && label[strlen(numbers)]) {
        const char *plan = strchr(label, '/') + 1;

        if (!json_object_get(merge->plans, plan))
            json_object_set_new(merge->plans, plan, json_object());

        json_t *seen = json_object_get(merge->plans, plan);
        char key[16];

        snprintf(key, sizeof key, "%d", shard.number);
        document_put(seen, key, document_number(seen, key) + 1);
    }
    free(numbers);
}

static void begin_test(struct reader *reader, const char **attributes)
{
    const char *scope = attribute(attributes, "classname");
    const char *name = attribute(attributes, "name");
    double seconds = strtod(attribute(attributes, "time"), NULL);
    bool scoped = *scope && strcmp(scope, name) != 0; /* ctest gives the name for both */

    free(reader->test);
    reader->test = must_format("%s%s%s", scoped ? scope : "", scoped ? "::" : "", name);
    reader->outcome =
        strcmp(attribute(attributes, "status"), "disabled") == 0 ? MERGE_SKIPPED : MERGE_PASSED;
    reader->merge->seconds += seconds > 0 && seconds < 1e9 ? seconds : 0;
}

static void note_element(struct reader *reader, const char *name, const char **attributes)
{
    static const char *const elements[MERGE_OUTCOMES] = {
        [MERGE_SKIPPED] = "skipped", [MERGE_FAILED] = "failure", [MERGE_ERROR] = "error"};

    if (strcmp(name, "testcase") == 0)
        begin_test(reader, attributes);
    if (strcmp(name, "property") == 0 &&
        strcmp(attribute(attributes, "name"), "gpugate_shard") == 0)
        count_shard(reader->merge, attribute(attributes, "value"));
    for (enum merge_outcome worse = reader->outcome + 1; worse < MERGE_OUTCOMES; worse++)
        if (strcmp(name, elements[worse]) == 0)
            reader->outcome = worse;
}

static void on_start(void *data, const char *name, const char **attributes)
{
    struct reader *reader = data;
    FILE *out = reader->merge->suites;

    if (reader->depth++ == 0) {
        reader->is_wrapped = strcmp(name, "testsuites") == 0;
        reader->is_foreign = !reader->is_wrapped && strcmp(name, "testsuite") != 0;
        if (reader->is_wrapped)
            return;
    }
    note_element(reader, name, attributes);
    fprintf(out, "<%s", name);
    for (; *attributes; attributes += 2)
        xml_write_attribute(out, attributes[0], attributes[1]);
    fputc('>', out);
}

static void on_end(void *data, const char *name)
{
    struct reader *reader = data;

    if (--reader->depth < reader->is_wrapped)
        return;
    fprintf(reader->merge->suites, "</%s>%s", name,
            reader->depth == reader->is_wrapped ? "\n" : "");
    if (strcmp(name, "testcase") == 0 && reader->test)
        count_test(reader->merge, reader->test, reader->outcome);
}

static void on_text(void *data, const char *text, int length)
{
    const struct reader *reader = data;

    if (reader->depth > reader->is_wrapped)
        xml_write_text(reader->merge->suites, text, (size_t)length);
}

static int parse(struct merge *merge, const char *text, const char *origin)
{
    struct reader reader = {.merge = merge, .parser = XML_ParserCreate("UTF-8")};
    int rc = 0;

    must_succeed(reader.parser);
    XML_SetUserData(reader.parser, &reader);
    XML_SetElementHandler(reader.parser, on_start, on_end);
    XML_SetCharacterDataHandler(reader.parser, on_text);
    if (XML_Parse(reader.parser, text, (int)strlen(text), true) != XML_STATUS_OK)
        rc = error_set(GPUGATE_EINVAL, "%s, line %lu: bad XML: %s", origin,
                       (unsigned long)XML_GetCurrentLineNumber(reader.parser),
                       XML_ErrorString(XML_GetErrorCode(reader.parser)));
    else if (reader.is_foreign)
        rc = error_set(GPUGATE_EINVAL, "%s is not JUnit: it has no <testsuite> at its top", origin);
    XML_ParserFree(reader.parser);
    free(reader.test);
    return rc;
}

int merge_add(struct merge *merge, const char *text, const char *origin)
{
    struct merge trial;

    merge_open(&trial);

    int rc = parse(&trial, text, origin);

    merge_close(&trial);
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
    count_test(merge, name, MERGE_ERROR);
}

static int64_t times_seen(const json_t *seen, int number)
{
    char key[16];

    snprintf(key, sizeof key, "%d", number);
    return document_number(seen, key);
}

/* One suite may have run in several settings, so the shards need only come equally often. */
static void check_plan(struct merge *merge, const char *plan, const json_t *seen, char **first)
{
    int count = (int)strtol(plan, NULL, 10);
    int64_t least = INT64_MAX;

    for (int number = 1; number <= count; number++)
        least = min64(least, times_seen(seen, number));
    for (int number = 1; number <= count; number++) {
        if (least ? times_seen(seen, number) == least : times_seen(seen, number) > 0)
            continue;

        char *name = must_format("shard %d/%d", number, count);
        char *message = must_format(
            "%s of plan %s %s", name, strchr(plan, ' ') + 1,
            least ? "is there more often than the others"
                  : "is missing. If it ran, it saw other tests or another history than the rest");

        merge_add_error(merge, name, message);
        if (!*first)
            *first = must_strdup(message);
        free(message);
        free(name);
    }
}

int merge_check_shards(struct merge *merge)
{
    char *first = NULL;
    const char *plan;
    const json_t *seen;

    json_object_foreach (merge->plans, plan, seen)
        check_plan(merge, plan, seen, &first);

    int rc = first ? error_set(GPUGATE_ESTORE, "%s", first) : 0;

    free(first);
    return rc;
}

size_t merge_count(const struct merge *merge)
{
    size_t count = 0;

    for (int outcome = 0; outcome < MERGE_OUTCOMES; outcome++)
        count += merge->counts[outcome];
    return count;
}

void merge_write(FILE *out, const void *data)
{
    const struct merge *merge = data;

    must_succeed(fflush(merge->suites) == 0);
    fprintf(out,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites tests=\"%zu\" "
            "failures=\"%zu\" errors=\"%zu\" skipped=\"%zu\" time=\"%.3f\">\n",
            merge_count(merge), merge->counts[MERGE_FAILED], merge->counts[MERGE_ERROR],
            merge->counts[MERGE_SKIPPED], merge->seconds);
    fwrite(merge->text, 1, merge->length, out);
    fputs("</testsuites>\n", out);
}

void merge_write_counts(FILE *out, const struct merge *merge)
{
    static const char *const words[MERGE_OUTCOMES] = {"passed", "skipped", "failed", "in error"};

    fprintf(out, "%zu test%s:", merge_count(merge), merge_count(merge) == 1 ? "" : "s");
    for (int outcome = 0; outcome < MERGE_OUTCOMES; outcome++)
        if (merge->counts[outcome] || outcome == MERGE_PASSED)
            fprintf(out, "%s %zu %s", outcome ? "," : "", merge->counts[outcome], words[outcome]);
}
