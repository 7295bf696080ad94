#include "report/junit.h"

#include <inttypes.h>
#include <string.h>

#include "config/text.h"
#include "report/jobs.h"
#include "wire/names.h"

#define REPLACEMENT "\xef\xbf\xbd"

static void write_escaped(FILE *out, const char *text, size_t length, bool in_attribute)
{
    for (size_t at = 0, size; at < length; at += size) {
        int32_t code = text_decode(text + at, length - at, &size);
        bool blank = code == '\t' || code == '\n';

        if (code == '\r' || (blank && in_attribute) ||
            (code > 0 && code < 0x80 && strchr("&<>\"", code)))
            fprintf(out, "&#%d;", (int)code);
        else if ((code < ' ' && !blank) || code == 0xfffe || code == 0xffff)
            fputs(REPLACEMENT, out);
        else
            fwrite(text + at, 1, size, out);
    }
}

static void write_attribute(FILE *out, const char *name, const char *value)
{
    fprintf(out, " %s=\"", name);
    write_escaped(out, value, strlen(value), true);
    fputc('"', out);
}

static void write_property(FILE *out, const char *name, const char *value)
{
    fprintf(out, "        <property name=\"gpugate_%s\"", name);
    write_attribute(out, "value", value);
    fputs("/>\n", out);
}

static void write_properties(FILE *out, const struct job_result *result)
{
    fputs("      <properties>\n", out);
    write_property(
        out, "verdict",
        verdict_name(job_has_ended(result->state) ? result->verdict : GPUGATE_VERDICT_UNKNOWN));
    if (result->detail && job_has_failed(result->state))
        write_property(out, "advice", result->detail);
    fputs("      </properties>\n", out);
}

static const char *element_for(enum job_state state)
{
    if (job_has_failed(state))
        return "failure";
    return job_has_ended(state) ? "skipped" : "error";
}

static void write_trouble(FILE *out, const struct submission *submission, size_t job)
{
    const struct job_result *result = &submission->journal.results[job];
    char *cause = jobs_cause(result);
    int64_t skipped_bytes;
    size_t length;
    char *log = jobs_log_end(submission, job, &length, &skipped_bytes);

    fprintf(out, "      <%s", element_for(result->state));
    write_attribute(out, "type", job_state_names[result->state]);
    write_attribute(out, "message",
                    job_has_ended(result->state) ? cause : "its runner ended first");
    fputc('>', out);
    write_escaped(out, log, length, false);
    fprintf(out, "</%s>\n", element_for(result->state));
    free(log);
    free(cause);
}

static double seconds_of(const struct job_result *result)
{
    return (double)(result->compile_ms + result->run_ms) / 1000;
}

void junit_write(FILE *out, const struct submission *submission)
{
    const struct journal *journal = &submission->journal;
    const size_t *counts = journal->counts;
    double seconds = 0;

    for (size_t job = 0; job < journal->count; job++)
        seconds += seconds_of(&journal->results[job]);
    fprintf(out,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
            "  <testsuite name=\"gpugate\" tests=\"%zu\" failures=\"%zu\" errors=\"%zu\" "
            "skipped=\"%zu\" time=\"%.3f\">\n",
            journal->count, counts[JOB_FAILED] + counts[JOB_TIMED_OUT],
            journal->count - jobs_ended(journal), counts[JOB_SKIPPED] + counts[JOB_CANCELLED],
            seconds);
    for (size_t job = 0; job < journal->count; job++) {
        const struct job_result *result = &journal->results[job];

        fputs("    <testcase classname=\"jobs\"", out);
        write_attribute(out, "name", submission->graph.nodes[job]->name);
        fprintf(out, " time=\"%.3f\">\n", seconds_of(result));
        write_properties(out, result);
        if (result->state != JOB_PASSED)
            write_trouble(out, submission, job);
        fputs("    </testcase>\n", out);
    }
    fputs("  </testsuite>\n</testsuites>\n", out);
}
