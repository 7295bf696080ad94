/* The report in a screenful, as plain text or as Markdown. */
#include <ctype.h>
#include <inttypes.h>
#include <time.h>

#include "report/run_report.h"
#include "store/work.h"
#include "util/text.h"
#include "wire/names.h"

#define TESTS_LISTED 5
#define FAILURES_LISTED 20

struct writer {
    FILE *out;
    const json_t *report;
    bool markdown;
    const char *bullet;
};

/* In Markdown all punctuation is escaped, because nearly any could be taken for markup. */
static void write_name(const struct writer *writer, const char *name)
{
    char *printable = text_printable(name);

    for (const char *c = printable; *c; c++) {
        if (writer->markdown && ispunct((unsigned char)*c))
            fputc('\\', writer->out);
        fputc(*c, writer->out);
    }
    free(printable);
}

static void write_heading(const struct writer *writer, const char *heading)
{
    fprintf(writer->out, writer->markdown ? "\n### %s\n\n" : "\n%s\n", heading);
}

static void write_title(const struct writer *writer)
{
    time_t began = (time_t)(json_get_number(writer->report, "began") / 1000);
    struct tm local;
    char when[32] = "";

    if (localtime_r(&began, &local))
        strftime(when, sizeof when, "%F %H:%M", &local);
    fprintf(writer->out, "%sRun %" PRId64 " of ", writer->markdown ? "## gpugate: " : "",
            json_get_number(writer->report, "id"));
    write_name(writer, json_get_text(writer->report, "project"));
    fprintf(writer->out, ", %s\n%s", when, writer->markdown ? "\n" : "");
}

static void write_totals(const struct writer *writer)
{
    const json_t *totals = json_object_get(writer->report, "totals");
    const json_t *count;
    const char *verdict;

    fprintf(writer->out, "%s%" PRId64 " tests in %s, up to %" PRId64 " at a time", writer->bullet,
            json_get_number(totals, "tests"), json_get_time(writer->report, "wall_ms").text,
            json_get_number(writer->report, "lanes"));
    json_object_foreach (json_object_get(totals, "verdicts"), verdict, count)
        fprintf(writer->out, "; %lld %s", json_integer_value(count), verdict);
    fprintf(writer->out,
            "\n%sThey ran for %s in all. %" PRId64 " waited, for %s in all. Reruns: %" PRId64 "\n",
            writer->bullet, json_get_time(totals, "running_ms").text,
            json_get_number(totals, "tests_waited"), json_get_time(totals, "waited_ms").text,
            json_get_number(totals, "reruns"));
    JSON_EACH (i, gpu, json_object_get(writer->report, "cards"))
        fprintf(writer->out,
                "%sGPU %s: peak use %s of %s, or %s with all else on it; on average %s, with %s "
                "foreign and %s in floors\n",
                writer->bullet, json_get_text(gpu, "id"), json_get_size(gpu, "peak_own_bytes").text,
                json_get_size(gpu, "total_bytes").text, json_get_size(gpu, "peak_used_bytes").text,
                json_get_size(gpu, "mean_used_bytes").text,
                json_get_size(gpu, "mean_foreign_bytes").text,
                json_get_size(gpu, "mean_floor_bytes").text);
    work_write(writer->out,
               writer->markdown ? "- Work: " : "  Work: ", json_object_get(writer->report, "work"));
    if (json_get_flag(writer->report, "cut_short"))
        fprintf(writer->out, "%sThe run outgrew its record, so its end is missing\n",
                writer->bullet);
}

static void write_what_if(const struct writer *writer)
{
    const json_t *bottleneck = json_object_get(writer->report, "bottleneck");
    char heading[64];

    if (!json_is_object(bottleneck))
        return;
    snprintf(heading, sizeof heading, "Bottleneck: %s", json_get_text(bottleneck, "name"));
    write_heading(writer, heading);

    const char *reason = json_get_text(bottleneck, "reason");

    fprintf(writer->out, "%s%c%s\n", writer->bullet, toupper(*reason), reason + 1);
    JSON_EACH (i, change, json_object_get(writer->report, "what_if"))
        fprintf(writer->out, "%sSimulated with %s: %" PRId64 "%% less time\n", writer->bullet,
                json_get_text(change, "change"), json_get_number(change, "percent_saved"));
}

static void write_tests(const struct writer *writer, const char *heading, const json_t **tests,
                        size_t count)
{
    if (!count)
        return;
    write_heading(writer, heading);
    if (writer->markdown)
        fputs("| Peak | Waited | Ran | Verdict | Test |\n|--:|--:|--:|---|---|\n", writer->out);
    else
        fprintf(writer->out, "  %9s %9s %9s  %-12s  %s\n", "PEAK", "WAITED", "RAN", "VERDICT",
                "TEST");
    for (size_t i = 0; i < count; i++) {
        fprintf(writer->out, writer->markdown ? "| %s | %s | %s | %s | " : "  %9s %9s %9s  %-12s  ",
                json_get_size(tests[i], "peak_bytes").text,
                json_get_time(tests[i], "waited_ms").text, json_get_time(tests[i], "run_ms").text,
                json_get_text(tests[i], "verdict"));
        write_name(writer, json_get_text(tests[i], "name"));
        fputs(writer->markdown ? " |\n" : "\n", writer->out);
    }
}

static void write_highest(const struct writer *writer, const char *heading, const char *key)
{
    const json_t *highest[TESTS_LISTED + 1];
    size_t count = 0;

    JSON_EACH (i, test, json_object_get(writer->report, "tests")) {
        size_t at = count;

        if (json_get_flag(test, "discarded") || !json_get_number(test, key))
            continue;
        for (; at > 0 && json_get_number(highest[at - 1], key) < json_get_number(test, key); at--)
            highest[at] = highest[at - 1];
        highest[at] = test;
        count += count < TESTS_LISTED;
    }
    write_tests(writer, heading, highest, count);
}

static void write_failures(const struct writer *writer)
{
    const json_t *failures[FAILURES_LISTED];
    size_t count = 0;

    JSON_EACH (i, test, json_object_get(writer->report, "tests")) {
        enum gpugate_verdict verdict = verdict_named(json_get_text(test, "verdict"));

        if (count < FAILURES_LISTED && !json_get_flag(test, "discarded") &&
            verdict != GPUGATE_VERDICT_PASSED && verdict != GPUGATE_VERDICT_SKIPPED &&
            verdict != GPUGATE_VERDICT_UNKNOWN && verdict != GPUGATE_VERDICT_CANCELLED)
            failures[count++] = test;
    }
    write_tests(writer, count == FAILURES_LISTED ? "The first failures" : "Failures", failures,
                count);
}

static void write_growth(const struct writer *writer)
{
    const json_t *grown = json_object_get(writer->report, "grown");
    char heading[96];

    if (!grown)
        return;
    snprintf(heading, sizeof heading, "Grown since the baseline: %zu of %" PRId64 " tests",
             json_array_size(grown), json_get_number(writer->report, "compared"));
    write_heading(writer, heading);
    JSON_EACH (i, test, grown) {
        fprintf(writer->out, "%s%s, from %s: ", writer->bullet,
                json_get_size(test, "peak_bytes").text, json_get_size(test, "baseline_bytes").text);
        write_name(writer, json_get_text(test, "name"));
        fputc('\n', writer->out);
    }
}

static void write_all(const struct writer *writer)
{
    write_title(writer);
    write_totals(writer);
    write_what_if(writer);
    write_failures(writer);
    write_highest(writer, "Highest peaks", "peak_bytes");
    write_highest(writer, "Longest waits", "waited_ms");
    write_growth(writer);
}

void text_report_write(FILE *out, const void *report)
{
    write_all(&(struct writer){out, report, false, "  "});
}

void text_report_write_markdown(FILE *out, const void *report)
{
    write_all(&(struct writer){out, report, true, "- "});
}
