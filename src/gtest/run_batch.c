#include "gtest/run_batch.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gtest/case_output.h"
#include "gtest/progress.h"
#include "gtest/read_xml.h"
#include "gtest/write_xml.h"
#include "supervise/task.h"
#include "util/environment.h"
#include "util/files.h"
#include "util/json_get.h"
#include "util/text.h"
#include "util/xalloc.h"
#include "wire/names.h"

/* A process runs one batch. */
static struct {
    const struct gtest_run *run;
    const struct batch *batch;
    struct path xml_path;
    struct output output;
    struct progress progress;
    struct cases reported; /* by the program's XML, if that counts */
    bool has_report;
} self;

static bool has_failed_member(void)
{
    for (size_t i = 0; i < self.progress.count; i++)
        if (self.progress.members[i].result.state == CASE_FAILED)
            return true;
    return false;
}

/* The timeout is each case's own, once the output shows where they begin. */
static int64_t follow_output(const char *bytes, size_t length)
{
    return progress_feed(&self.progress, bytes, length) ? self.run->options->timeout_ms : 0;
}

/* A program with a listener of its own may print nothing of its cases, and is judged only now. */
static bool report_is_sound(const struct attempt *attempt)
{
    struct progress *progress = &self.progress;
    enum gpugate_outcome outcome = attempt->outcome;

    if (outcome == GPUGATE_OUTCOME_PASSED && cases_count(&self.reported, CASE_SKIPPED))
        outcome = GPUGATE_OUTCOME_SKIPPED;

    int64_t peak_bytes = 0;
    bool is_sound =
        progress_is_sound(progress, progress->has_begun ? GPUGATE_OUTCOME_PASSED : outcome,
                          attempt->text, &peak_bytes);

    for (size_t i = 0; i < progress->count && !progress->has_begun; i++)
        progress->members[i].result.peak_bytes = peak_bytes;
    return is_sound;
}

static bool has_failed_outside_cases(void)
{
    for (size_t i = 0; i < self.reported.count; i++)
        if (cases_is_outside(&self.reported.items[i]))
            return true;
    return false;
}

static int attempt_batch(const struct command_spec *spec, const struct child_watch *watch,
                         struct attempt *attempt)
{
    struct progress *progress = &self.progress;

    progress_close(progress);
    progress_open(progress, self.run->cases, self.batch, batch_may_split(self.batch));
    cases_free(&self.reported);
    unlink(self.xml_path.text);

    int rc = attempt_command(spec, watch, attempt);

    self.has_report = !progress->is_stopped && read_xml(self.xml_path.text, &self.reported) == 0 &&
                      report_is_sound(attempt);
    if (!self.has_report)
        cases_free(&self.reported);
    if (!attempt->is_failure && self.reported.count &&
        cases_count(&self.reported, CASE_SKIPPED) == self.reported.count)
        attempt->outcome = GPUGATE_OUTCOME_SKIPPED;
    attempt->parts_are_judged =
        batch_may_split(self.batch) && !has_failed_outside_cases() &&
        progress_is_sound(progress, GPUGATE_OUTCOME_PASSED, NULL, &(int64_t){0});
    return rc;
}

static char *describe_end(const struct supervise_result *result)
{
    int status = result->end.wait_status;

    if (result->end.timed_out)
        return xformat("timed out after %s of running",
                       duration_text(self.run->options->timeout_ms).text);
    if (WIFSIGNALED(status))
        return xformat("its process died by signal %d (%s)", WTERMSIG(status),
                       strsignal(WTERMSIG(status)));
    return xformat("its process exited with status %d", WEXITSTATUS(status));
}

/* Gives a member the result that the program did not. */
static void decide(struct member *member, enum case_state state, const char *why)
{
    free(member->text);
    free(member->result.element);
    member->text = xformat("%sgpugate: %s\n", self.progress.text, why);
    member->result.element = NULL;
    member->result.state = state;
    member->counts = true;
}

static void take_report(void)
{
    for (size_t i = 0; i < self.reported.count; i++) {
        struct gtest_case *reported = &self.reported.items[i];
        size_t place = progress_find(&self.progress, reported->name);
        struct member *member = place == PROGRESS_NONE ? NULL : &self.progress.members[place];

        /* The XML has only the last round of --gtest_repeat. */
        if (!member || (member->result.state == CASE_FAILED && reported->state != CASE_FAILED))
            continue;
        member->counts = true;
        member->result.state = reported->state;
        member->result.ms = reported->ms;
        member->result.element = xstrdup(reported->element);
    }
}

/* Decides which members count, once the process has gone. */
static void settle(const struct supervise_result *result)
{
    struct progress *progress = &self.progress;
    char *end = describe_end(result);
    /* A case that ends its process has that exit status for its outcome, as it does alone. */
    bool exited_well = !result->end.wait_status && !result->end.timed_out;

    take_report();

    /* Under --gtest_fail_fast, a failure that may yet be undone has made gtest skip the rest. */
    bool skips_are_void =
        self.run->flags->fails_fast && batch_retries_failures(self.batch) && has_failed_member();

    if (batch_may_split(self.batch) && progress->suspect == PROGRESS_NONE)
        progress->suspect = progress->running;
    for (size_t i = 0; i < progress->count; i++) {
        struct member *member = &progress->members[i];
        bool was_running = i == progress->running || progress->count == 1;

        if (progress->count == 1 && result->denied)
            decide(member, CASE_FAILED, result->advice);
        else if (skips_are_void && member->result.state == CASE_SKIPPED)
            member->counts = false;
        else if (!member->counts && self.has_report)
            decide(member, CASE_FAILED, "the program lists this case, but has not run it");
        else if (!member->counts && !batch_may_split(self.batch) &&
                 (was_running || !progress->has_begun))
            decide(member, was_running && exited_well ? CASE_PASSED : CASE_FAILED, end);
        if (member->counts && !member->result.element)
            member->result.element =
                write_xml_element(&member->result, member->text ? member->text : "");
    }
    free(end);
}

static void write_output(FILE *out, const void *data)
{
    const struct supervise_result *result = data;
    const struct progress *progress = &self.progress;
    struct shown shown = {!batch_retries_failures(self.batch), !self.run->flags->is_brief};
    FILE *in = fopen(path_format("%s.all", self.xml_path.text).text, "w+e");
    char *end = describe_end(result);

    if (in && output_release(&self.output, fileno(in)) == 0 && fseek(in, 0, SEEK_SET) == 0)
        case_output_copy(progress, &shown, in, out);
    if (in)
        fclose(in);
    if (progress->running != PROGRESS_NONE && !progress->is_stopped && !result->is_void)
        fprintf(out, "gpugate: %s: %s%s\n", progress->members[progress->running].result.name, end,
                batch_may_split(self.batch) ? ", so it runs again by itself" : "");
    if (*result->advice)
        fprintf(out, "gpugate: %s: %s\n", verdict_name(result->verdict), result->advice);
    free(end);
}

static json_t *case_json(const struct gtest_case *ended)
{
    return json_pack("{ss sI si sI sI ss}", "name", ended->name, "suite_length",
                     (json_int_t)ended->suite_length, "state", ended->state, "ms",
                     (json_int_t)ended->ms, "peak_bytes", (json_int_t)ended->peak_bytes, "element",
                     ended->element);
}

/* A status that a case explains is left out, since that case may yet pass when it runs again. */
static int lasting_status(const struct supervise_result *result)
{
    const struct progress *progress = &self.progress;
    int status = result->end.wait_status;
    bool is_explained = result->is_void || progress->is_stopped ||
                        progress->running != PROGRESS_NONE ||
                        (!self.has_report && !progress->has_begun);

    is_explained |= status == W_EXITCODE(EXIT_FAILURE, 0) && has_failed_member();
    if (result->denied && !batch_may_split(self.batch))
        return EXIT_FAILURE;
    if (is_explained || (!status && !result->end.timed_out))
        return 0;
    return WIFEXITED(status) && status ? WEXITSTATUS(status) : EXIT_FAILURE;
}

static json_t *results_json(const struct supervise_result *result)
{
    const struct progress *progress = &self.progress;
    json_t *cases = json_array();
    json_t *results = json_pack("{so si sb}", "cases", cases, "status", lasting_status(result),
                                "began", progress->has_begun || self.has_report);

    for (size_t i = 0; i < progress->count; i++) {
        json_t *ended =
            progress->members[i].counts ? case_json(&progress->members[i].result) : NULL;

        json_put_number(ended, "member", (int64_t)i);
        json_array_append_new(cases, ended);
    }
    for (size_t i = 0; i < self.reported.count; i++) {
        const struct gtest_case *reported = &self.reported.items[i];

        if (cases_is_outside(reported))
            json_array_append_new(cases, case_json(reported));
        else if (reported->state != CASE_DISABLED &&
                 progress_find(progress, reported->name) == PROGRESS_NONE)
            json_object_set_new(results, "strays", json_true());
    }
    if (progress->suspect != PROGRESS_NONE)
        json_put_number(results, "suspect", (int64_t)progress->suspect);
    return results;
}

static int supervise(const char *name, struct supervise_result *result)
{
    char *filter = batch_filter(self.run->cases, self.batch);
    struct task_options options = *self.run->options;
    struct argv command = {0};

    options.timeout_ms *= (int64_t)self.batch->count;
    argv_add_all(&command, &self.run->flags->command);
    argv_add_format(&command, "--gtest_filter=%s", filter);
    argv_add_format(&command, "--gtest_output=xml:%s", self.xml_path.text);
    argv_add(&command, "--gtest_color=no");
    output_open(&self.output, OUTPUT_WITHHELD, NULL);
    self.output.retime_ms = follow_output;

    int rc = supervise_task(&(struct command_spec){.role = SUPERVISE_TEST,
                                                   .arguments = command.items,
                                                   .name = name,
                                                   .options = options,
                                                   .output = &self.output,
                                                   .attempt = attempt_batch,
                                                   .is_batch = self.batch->count > 1,
                                                   .retry_of = self.batch->retry_of},
                            result);

    argv_free(&command);
    free(filter);
    return rc;
}

void run_batch(const struct gtest_run *run, const struct batch *batch, const char *stem)
{
    char *name = batch_name(run->flags, run->cases, batch);
    struct supervise_result result;
    json_t *results;

    self.run = run;
    self.batch = batch;
    self.xml_path = path_format("%s.xml", stem);

    int rc = supervise(name, &result);

    if (rc == 0 && !result.end.interrupted) {
        settle(&result);
        if (batch->count == 1 && !environment_flag(ENV_DISABLE))
            write_xml_properties(&self.progress.members[0].result, &result);
        rc = files_write(path_format("%s.out", stem).text, write_output, &result);
    }
    if (rc < 0 || result.end.interrupted)
        results = json_pack("{so}", "error", text_json(rc < 0 ? error_message() : "interrupted"));
    else
        results = results_json(&result);
    json_dump_file(results, path_format("%s.json", stem).text, JSON_COMPACT);
    json_decref(results);
    free(name);
}
