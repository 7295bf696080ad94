/* The report in a screenful, as plain text or as Markdown. */
#include <ctype.h>
#include <inttypes.h>
#include <time.h>

#include "report/run_report.h"
#include "util/text.h"
#include "wire/names.h"

#define TESTS_LISTED 5
#define TROUBLES_LISTED 20

struct digest {
    FILE *out;
    const json_t *report;
    bool markdown;
};

/* Markdown would act on nearly any punctuation in a name, and so would HTML inside it. */
static void write_name(const struct digest *digest, const char *name)
{
    char *printable = text_printable(name);

    for (const char *c = printable; *c; c++) {
        if (digest->markdown && ispunct((unsigned char)*c))
            fputc('\\', digest->out);
        fputc(*c, digest->out);
    }
    free(printable);
}

static void write_heading(const struct digest *digest, const char *heading)
{
    fprintf(digest->out, digest->markdown ? "\n### %s\n\n" : "\n%s\n", heading);
}

static const char *bullet(const struct digest *digest)
{
    return digest->markdown ? "- " : "  ";
}

static void write_title(const struct digest *digest)
{
    time_t began = (time_t)(json_get_number(digest->report, "began") / 1000);
    struct tm local;
    char when[32] = "";

    if (localtime_r(&began, &local))
        strftime(when, sizeof when, "%F %H:%M", &local);
    fprintf(digest->out, "%sRun %" PRId64 " of ", digest->markdown ? "## gpugate: " : "",
            json_get_number(digest->report, "id"));
    write_name(digest, json_get_text(digest->report, "project"));
    fprintf(digest->out, ", %s\n%s", when, digest->markdown ? "\n" : "");
}

static void write_totals(const struct digest *digest)
{
    const json_t *totals = json_object_get(digest->report, "totals");
    const json_t *item;
    const char *verdict;
    size_t i;

    fprintf(digest->out, "%s%" PRId64 " tests in %s, up to %" PRId64 " at a time", bullet(digest),
            json_get_number(totals, "tests"), json_get_time(digest->report, "wall_ms").text,
            json_get_number(digest->report, "lanes"));
    json_object_foreach (json_object_get(totals, "verdicts"), verdict, item)
        fprintf(digest->out, "; %lld %s", json_integer_value(item), verdict);
    fprintf(digest->out,
            "\n%sThey ran for %s in all. %" PRId64 " waited, for %s in all. Reruns: %" PRId64 "\n",
            bullet(digest), json_get_time(totals, "running_ms").text,
            json_get_number(totals, "tests_waited"), json_get_time(totals, "waited_ms").text,
            json_get_number(totals, "reruns"));
    json_array_foreach (json_object_get(digest->report, "cards"), i, item)
        fprintf(
            digest->out,
            "%sGPU %s: peak use %s of %s; on average %s, with %s foreign and %s in floors\n",
            bullet(digest), json_get_text(item, "id"), json_get_size(item, "peak_used_bytes").text,
            json_get_size(item, "total_bytes").text, json_get_size(item, "mean_used_bytes").text,
            json_get_size(item, "mean_foreign_bytes").text,
            json_get_size(item, "mean_floor_bytes").text);
    if (json_get_flag(digest->report, "cut_short"))
        fprintf(digest->out, "%sThe run outgrew its record, so its end is missing\n",
                bullet(digest));
}

static void write_outlook(const struct digest *digest)
{
    const json_t *bottleneck = json_object_get(digest->report, "bottleneck");
    const json_t *change;
    char heading[64];
    size_t i;

    if (!json_is_object(bottleneck))
        return;
    snprintf(heading, sizeof heading, "Bottleneck: %s", json_get_text(bottleneck, "name"));
    write_heading(digest, heading);

    const char *reason = json_get_text(bottleneck, "reason");

    fprintf(digest->out, "%s%c%s\n", bullet(digest), toupper(*reason), reason + 1);
    json_array_foreach (json_object_get(digest->report, "what_if"), i, change)
        fprintf(digest->out, "%sSimulated with %s: %" PRId64 "%% less time\n", bullet(digest),
                json_get_text(change, "change"), json_get_number(change, "percent_saved"));
}

static void write_tests(const struct digest *digest, const char *heading, const json_t **tests,
                        size_t count)
{
    if (!count)
        return;
    write_heading(digest, heading);
    if (digest->markdown)
        fputs("| Peak | Waited | Ran | Verdict | Test |\n|--:|--:|--:|---|---|\n", digest->out);
    else
        fprintf(digest->out, "  %9s %9s %9s  %-12s  %s\n", "PEAK", "WAITED", "RAN", "VERDICT",
                "TEST");
    for (size_t i = 0; i < count; i++) {
        fprintf(digest->out, digest->markdown ? "| %s | %s | %s | %s | " : "  %9s %9s %9s  %-12s  ",
                json_get_size(tests[i], "peak_bytes").text,
                json_get_time(tests[i], "waited_ms").text, json_get_time(tests[i], "run_ms").text,
                json_get_text(tests[i], "verdict"));
        write_name(digest, json_get_text(tests[i], "name"));
        fputs(digest->markdown ? " |\n" : "\n", digest->out);
    }
}

static void write_highest(const struct digest *digest, const char *heading, const char *key)
{
    const json_t *highest[TESTS_LISTED + 1];
    const json_t *test;
    size_t count = 0;
    size_t i;

    json_array_foreach (json_object_get(digest->report, "tests"), i, test) {
        size_t at = count;

        if (json_get_flag(test, "discarded") || !json_get_number(test, key))
            continue;
        for (; at > 0 && json_get_number(highest[at - 1], key) < json_get_number(test, key); at--)
            highest[at] = highest[at - 1];
        highest[at] = test;
        count += count < TESTS_LISTED;
    }
    write_tests(digest, heading, highest, count);
}

static void write_troubles(const struct digest *digest)
{
    const json_t *troubles[TROUBLES_LISTED];
    const json_t *test;
    size_t count = 0;
    size_t i;

    json_array_foreach (json_object_get(digest->report, "tests"), i, test) {
        enum gpugate_verdict verdict = verdict_named(json_get_text(test, "verdict"));

        if (count < TROUBLES_LISTED && !json_get_flag(test, "discarded") &&
            verdict != GPUGATE_VERDICT_PASSED && verdict != GPUGATE_VERDICT_SKIPPED &&
            verdict != GPUGATE_VERDICT_UNKNOWN)
            troubles[count++] = test;
    }
    write_tests(digest, count == TROUBLES_LISTED ? "The first failures" : "Failures", troubles,
                count);
}

static void write_growth(const struct digest *digest)
{
    const json_t *grown = json_object_get(digest->report, "grown");
    const json_t *test;
    char heading[96];
    size_t i;

    if (!grown)
        return;
    snprintf(heading, sizeof heading, "Grown since the baseline: %zu of %" PRId64 " tests",
             json_array_size(grown), json_get_number(digest->report, "compared"));
    write_heading(digest, heading);
    json_array_foreach (grown, i, test) {
        fprintf(digest->out, "%s%s, from %s: ", bullet(digest),
                json_get_size(test, "peak_bytes").text, json_get_size(test, "baseline_bytes").text);
        write_name(digest, json_get_text(test, "name"));
        fputc('\n', digest->out);
    }
}

static void write_all(const struct digest *digest)
{
    write_title(digest);
    write_totals(digest);
    write_outlook(digest);
    write_troubles(digest);
    write_highest(digest, "Highest peaks", "peak_bytes");
    write_highest(digest, "Longest waits", "waited_ms");
    write_growth(digest);
}

void text_report_write(FILE *out, const void *report)
{
    write_all(&(struct digest){out, report, false});
}

void text_report_write_markdown(FILE *out, const void *report)
{
    write_all(&(struct digest){out, report, true});
}
