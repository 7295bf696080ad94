#include "gtest/write_xml.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "report/xml.h"
#include "util/xalloc.h"
#include "wire/names.h"

struct buffer {
    char *text;
    size_t length;
    FILE *out;
};

static FILE *buffer_open(struct buffer *buffer)
{
    buffer->out = open_memstream(&buffer->text, &buffer->length);
    xalloc_check(buffer->out);
    return buffer->out;
}

static char *buffer_close(struct buffer *buffer)
{
    xalloc_check(fclose(buffer->out) == 0);
    return buffer->text;
}

static void write_suite_name(FILE *out, const char *attribute, const struct gtest_case *member)
{
    char *suite = xformat("%.*s", (int)member->suite_length, member->name);

    xml_write_attribute(out, attribute, suite);
    free(suite);
}

static void write_element(FILE *out, const struct gtest_case *ended, const char *text)
{
    static const char *const results[CASE_STATES] = {[CASE_PENDING] = "skipped",
                                                     [CASE_PASSED] = "completed",
                                                     [CASE_FAILED] = "completed",
                                                     [CASE_SKIPPED] = "skipped",
                                                     [CASE_DISABLED] = "suppressed"};

    fputs("<testcase", out);
    xml_write_attribute(out, "name", ended->name + ended->suite_length + 1);
    fprintf(out, " status=\"%s\" result=\"%s\" time=\"%.3f\"",
            ended->state == CASE_DISABLED ? "notrun" : "run", results[ended->state],
            (double)ended->ms / 1000);
    write_suite_name(out, "classname", ended);
    if (ended->state == CASE_PASSED || ended->state == CASE_DISABLED) {
        fputs(" />", out);
        return;
    }

    const char *child = ended->state == CASE_FAILED ? "failure" : "skipped";

    fprintf(out, ">\n      <%s", child);
    xml_write_attribute(out, "message", text);
    fputc('>', out);
    xml_write_text(out, text, strlen(text));
    fprintf(out, "</%s>\n    </testcase>", child);
}

char *write_xml_element(const struct gtest_case *ended, const char *text)
{
    struct buffer buffer;

    write_element(buffer_open(&buffer), ended, text);
    return buffer_close(&buffer);
}

/* The length of the text without the white space at its end, and without `tag` if that is last. */
static size_t length_before(const char *text, size_t length, const char *tag)
{
    while (length && strchr(" \t\r\n", text[length - 1]))
        length--;

    bool has_tag =
        length >= strlen(tag) && memcmp(text + length - strlen(tag), tag, strlen(tag)) == 0;

    return has_tag ? length - strlen(tag) : length;
}

/* gtest puts a case's own properties last. */
void write_xml_properties(struct gtest_case *ended, const struct supervise_result *result)
{
    const char *element = ended->element;
    size_t start_length = length_before(element, strlen(element), "/>");
    bool is_empty = start_length < strlen(element);
    size_t body_length =
        is_empty ? start_length : length_before(element, start_length, "</testcase>");
    size_t kept_length = length_before(element, body_length, "</properties>");
    bool has_properties =
        strncmp(element + kept_length, "</properties>", strlen("</properties>")) == 0;
    struct buffer buffer;
    FILE *out = buffer_open(&buffer);

    fwrite(element, 1, length_before(element, kept_length, ""), out);
    fprintf(out, "%s\n%s", is_empty ? ">" : "", has_properties ? "" : "      <properties>\n");
    xml_write_figure(out, "peak_bytes", result->peak_bytes);
    xml_write_figure(out, "waited_ms", result->waited_ms);
    if (result->was_retried)
        xml_write_property(out, "retried_alone", "true");
    if (*result->advice) {
        xml_write_property(out, "verdict", verdict_name(result->verdict));
        xml_write_property(out, "advice", result->advice);
    }
    fputs("      </properties>\n    </testcase>", out);
    free(ended->element);
    ended->element = buffer_close(&buffer);
}

/* A failure outside a suite's cases counts as none of them. */
static void write_counts(FILE *out, const struct cases *cases, int64_t ms)
{
    size_t counts[CASE_STATES] = {0};
    size_t total = 0;
    size_t disabled = 0; /* even if they were run */

    for (size_t i = 0; i < cases->count; i++) {
        bool is_case = !cases_is_outside(&cases->items[i]);

        counts[cases->items[i].state] += is_case;
        total += is_case;
        disabled += cases_is_named_disabled(&cases->items[i]);
    }
    fprintf(out,
            " tests=\"%zu\" failures=\"%zu\" disabled=\"%zu\" skipped=\"%zu\" errors=\"0\" "
            "time=\"%.3f\"",
            total, counts[CASE_FAILED], disabled, counts[CASE_SKIPPED] + counts[CASE_PENDING],
            (double)ms / 1000);
}

/* Writes the suite that begins at `first`, and returns how many cases it has. */
static size_t write_suite(FILE *out, struct gtest_case *first, size_t most)
{
    struct cases suite = {first, 0};
    int64_t ms = 0;

    while (suite.count < most &&
           strncmp(first[suite.count].name, first->name, first->suite_length + 1) == 0)
        ms += first[suite.count++].ms;
    fputs("  <testsuite", out);
    write_suite_name(out, "name", first);
    write_counts(out, &suite, ms);
    fputs(">\n", out);
    for (size_t i = 0; i < suite.count; i++) {
        fputs("    ", out);
        if (first[i].element)
            fputs(first[i].element, out);
        else
            write_element(out, &first[i], "not run");
        fputc('\n', out);
    }
    fputs("  </testsuite>\n", out);
    return suite.count;
}

void write_xml(FILE *out, const void *data)
{
    const struct xml_report *report = data;
    const struct cases *cases = report->cases;
    time_t began = (time_t)(report->began_wall_ms / 1000);
    char timestamp[32] = "";
    struct tm local;

    if (localtime_r(&began, &local))
        strftime(timestamp, sizeof timestamp, "%FT%T", &local);
    fputs("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites", out);
    write_counts(out, cases, report->ms);
    fprintf(out, " timestamp=\"%s\" name=\"AllTests\">\n", timestamp);
    for (size_t i = 0; i < cases->count;)
        i += write_suite(out, &cases->items[i], cases->count - i);
    fputs("</testsuites>\n", out);
}
