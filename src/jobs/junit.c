#include "jobs/junit.h"

#include <stdlib.h>

#include "jobs/results.h"
#include "report/xml.h"
#include "wire/names.h"

static void write_properties(FILE *out, const struct job_result *result)
{
    fputs("      <properties>\n", out);
    xml_write_property(out, "verdict", verdict_name(job_verdict(result)));
    xml_write_figure(out, "peak_bytes", result->peak_bytes);
    xml_write_figure(out, "waited_ms", result->waited_ms);
    if (result->was_retried)
        xml_write_property(out, "retried_alone", "true");
    if (result->detail && (job_has_failed(result->state) || result->was_retried))
        xml_write_property(out, "advice", result->detail);
    fputs("      </properties>\n", out);
}

static const char *element_for(enum job_state state)
{
    if (job_has_failed(state))
        return "failure";
    return job_has_ended(state) && state != JOB_LOST ? "skipped" : "error";
}

static void write_failure(FILE *out, const struct submission *submission, size_t job)
{
    const struct job_result *result = &submission->journal.results[job];
    char *cause = results_cause(result);
    int64_t skipped_bytes;
    size_t length;
    char *log = results_log_end(submission, job, &length, &skipped_bytes);

    fprintf(out, "      <%s", element_for(result->state));
    xml_write_attribute(out, "type", job_state_names[result->state]);
    xml_write_attribute(
        out, "message",
        job_has_ended(result->state) ? cause : "it had not ended when this report was written");
    fputc('>', out);
    xml_write_text(out, log, length);
    fprintf(out, "</%s>\n", element_for(result->state));
    free(log);
    free(cause);
}

static double seconds_of(const struct job_result *result)
{
    return (double)(result->compile_ms + result->run_ms) / 1000;
}

void junit_write(FILE *out, const void *data)
{
    const struct submission *submission = data;
    const struct journal *journal = &submission->journal;
    const size_t *counts = journal->counts;
    double seconds = 0;

    for (size_t job = 0; job < journal->count; job++)
        seconds += seconds_of(&journal->results[job]);
    fprintf(out,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
            "  <testsuite name=\"gpugate\" tests=\"%zu\" failures=\"%zu\" errors=\"%zu\" "
            "skipped=\"%zu\" time=\"%.3f\">\n",
            journal->count, journal_failures(journal),
            journal->count - results_ended(journal) + counts[JOB_LOST],
            counts[JOB_SKIPPED] + counts[JOB_CANCELLED], seconds);
    if (submission->shard)
        xml_write_shard(out, submission->shard, (int64_t)counts[JOB_CANCELLED]);
    for (size_t job = 0; job < journal->count; job++) {
        const struct job_result *result = &journal->results[job];

        fputs("    <testcase classname=\"jobs\"", out);
        xml_write_attribute(out, "name", submission->graph.nodes[job]->name);
        fprintf(out, " time=\"%.3f\">\n", seconds_of(result));
        write_properties(out, result);
        if (result->state != JOB_PASSED)
            write_failure(out, submission, job);
        fputs("    </testcase>\n", out);
    }
    fputs("  </testsuite>\n</testsuites>\n", out);
}
