#include "jobs/results.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "util/text.h"
#include "util/units.h"
#include "util/xalloc.h"
#include "wire/names.h"

#define LOG_END_BYTES (16 * KIB)

static char *ending_of(const struct job_result *result)
{
    const char *step = job_step_names[result->step];

    if (result->state == JOB_TIMED_OUT)
        return xformat("%s: timed out", step);
    if (result->signal)
        return xformat("%s: signal %d (%s)", step, result->signal, strsignal(result->signal));
    if (result->exit_status)
        return xformat("%s: exit status %d", step, result->exit_status);
    return xstrdup(step);
}

char *results_cause(const struct job_result *result)
{
    if (!job_has_failed(result->state))
        return text_printable(result->detail ? result->detail : "");

    bool diagnosed =
        result->verdict != GPUGATE_VERDICT_FAILED && result->verdict != GPUGATE_VERDICT_UNKNOWN;
    char *ending = ending_of(result);
    char *whole = xformat("%s%s%s%s%s", ending, diagnosed ? "; " : "",
                          diagnosed ? verdict_name(result->verdict) : "",
                          result->detail ? ": " : "", result->detail ? result->detail : "");
    char *cause = text_printable(whole);

    free(whole);
    free(ending);
    return cause;
}

char *results_log_end(const struct submission *submission, size_t job, size_t *length,
                      int64_t *skipped_bytes)
{
    char *text = xcalloc(LOG_END_BYTES + 1, 1);
    int fd = open(submission_log_path(submission->folder, job).text, O_RDONLY | O_CLOEXEC);

    *skipped_bytes = fd < 0 ? 0 : max64(0, lseek(fd, 0, SEEK_END) - LOG_END_BYTES);
    *length = fd < 0 ? 0 : (size_t)max64(0, pread(fd, text, LOG_END_BYTES, *skipped_bytes));
    if (fd >= 0)
        close(fd);
    return text;
}

size_t results_ended(const struct journal *journal)
{
    size_t count = 0;

    for (int state = JOB_PASSED; state < JOB_STATES; state++)
        count += journal->counts[state];
    return count;
}

static void write_log_end(FILE *out, const struct submission *submission, size_t job)
{
    int64_t skipped_bytes;
    size_t length;
    char *text = results_log_end(submission, job, &length, &skipped_bytes);

    if (skipped_bytes)
        fprintf(out, "[`gpugate logs %" PRId64 " NAME` has the first %s too]\n", submission->id,
                size_text(skipped_bytes).text);
    fwrite(text, 1, length, out);
    if (length && text[length - 1] != '\n')
        fputc('\n', out);
    free(text);
}

static void write_line(FILE *out, const struct submission *submission, size_t job)
{
    const struct job_result *result = &submission->journal.results[job];
    char *name = text_printable(submission->graph.nodes[job]->name);
    char *cause = results_cause(result);

    fprintf(out, "%-9s %s", job_state_names[result->state], name);
    if (result->state == JOB_PASSED || job_has_failed(result->state))
        fprintf(out, " (%s)", duration_text(result->compile_ms + result->run_ms).text);
    fprintf(out, "%s%s\n", *cause ? " - " : "", cause);
    free(cause);
    free(name);
}

void results_write_result(FILE *out, const struct submission *submission, size_t job, size_t ended)
{
    const struct journal *journal = &submission->journal;

    fprintf(out, "[%zu/%zu] ", ended, journal->count);
    write_line(out, submission, job);
    if (job_has_failed(journal->results[job].state))
        write_log_end(out, submission, job);
}

char *results_progress(const struct journal *journal)
{
    return xformat("[%zu/%zu] %zu compiling, %zu running or queued for a GPU, %zu failed",
                   results_ended(journal), journal->count, journal->counts[JOB_COMPILING],
                   journal->counts[JOB_RUNNING], journal_failures(journal));
}

void results_write_counts(FILE *out, const struct journal *journal)
{
    size_t unfinished = journal->count - results_ended(journal);

    fprintf(out, "%zu passed", journal->counts[JOB_PASSED]);
    for (int state = JOB_FAILED; state < JOB_STATES; state++)
        if (journal->counts[state])
            fprintf(out, ", %zu %s", journal->counts[state], job_state_names[state]);
    if (unfinished)
        fprintf(out, ", %zu unfinished", unfinished);
}

void results_write_summary(FILE *out, const struct submission *submission)
{
    const struct journal *journal = &submission->journal;
    int64_t waited_ms = 0;
    int64_t reruns = 0;

    if (journal_failures(journal))
        fputc('\n', out);
    for (size_t job = 0; job < journal->count; job++) {
        waited_ms += journal->results[job].waited_ms;
        reruns += journal->results[job].reruns;
        if (job_has_failed(journal->results[job].state) || journal->results[job].was_retried)
            write_line(out, submission, job);
    }
    fprintf(out, "%zu %s%s: ", journal->count, submission->slurm.is_command ? "shard" : "job",
            plural(journal->count));
    results_write_counts(out, journal);
    if (waited_ms || reruns)
        fprintf(out, "; %s queued for a GPU in all, %" PRId64 " rerun%s",
                duration_text(waited_ms).text, reruns, plural(reruns));
    fputc('\n', out);
}

json_t *results_describe_counts(const struct journal *journal)
{
    json_t *counts = json_object();

    for (int state = 0; state < JOB_STATES; state++)
        json_object_set_new(counts, state == JOB_TIMED_OUT ? "timed_out" : job_state_names[state],
                            json_integer((json_int_t)journal->counts[state]));
    return counts;
}

json_t *results_describe(const struct submission *submission)
{
    const struct journal *journal = &submission->journal;
    json_t *jobs = json_array();

    for (size_t i = 0; i < journal->count; i++) {
        const struct graph_node *node = submission->graph.nodes[i];
        struct job_result result = journal->results[i];
        json_t *job = json_pack("{ss}", "name", node->name);

        if (!node->has_step[JOB_COMPILE])
            result.step = JOB_RUN;
        json_object_update_new(job, journal_describe(&result));
        json_array_append_new(jobs, job);
    }
    return json_pack("{sI so so}", "id", (json_int_t)submission->id, "counts",
                     results_describe_counts(journal), "jobs", jobs);
}
