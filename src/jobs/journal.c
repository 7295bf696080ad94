#include "jobs/journal.h"

#include <string.h>

#include "util/descriptors.h"
#include "util/error.h"
#include "util/json_get.h"
#include "util/text.h"
#include "util/xalloc.h"
#include "wire/names.h"

const char *const job_state_names[JOB_STATES] = {
    "pending", "compiling", "compiled", "running",   "passed",
    "failed",  "timed out", "skipped",  "cancelled", "lost",
};

int journal_open(struct journal *journal, const char *path, size_t job_count)
{
    *journal = (struct journal){.file = fopen(path, "re"), .count = job_count};
    if (!journal->file)
        return error_system("cannot open %s", path);
    journal->results = xcalloc(job_count, sizeof *journal->results);
    journal->counts[JOB_PENDING] = job_count;
    return 0;
}

void journal_close(struct journal *journal)
{
    if (!journal->file)
        return;
    for (size_t i = 0; i < journal->count; i++)
        free(journal->results[i].detail);
    free(journal->results);
    fclose(journal->file);
    *journal = (struct journal){0};
}

static void apply(struct journal *journal, size_t job, struct job_result result)
{
    struct job_result *kept = &journal->results[job];

    result.detail = result.detail && *result.detail ? xstrdup(result.detail) : NULL;
    journal->counts[kept->state]--;
    journal->counts[result.state]++;
    free(kept->detail);
    *kept = result;
}

static void reopen_unfinished(struct journal *journal)
{
    for (size_t i = 0; i < journal->count; i++) {
        const struct job_result *result = &journal->results[i];

        if (result->state != JOB_PASSED && !job_has_failed(result->state))
            apply(journal, i, job_reopened(result));
    }
}

static int index_of(const char *const *names, int count, const json_t *name)
{
    for (int i = 0; json_is_string(name) && i < count; i++)
        if (strcmp(names[i], json_string_value(name)) == 0)
            return i;
    return -1;
}

bool journal_parse(const json_t *line, size_t *job, struct job_result *result)
{
    int state = index_of(job_state_names, JOB_STATES, json_object_get(line, "state"));
    int step = index_of(job_step_names, JOB_STEPS, json_object_get(line, "step"));

    *job = (size_t)json_get_number(line, "job") - 1;
    if (state < 0)
        return false;
    *result = (struct job_result){
        .state = (enum job_state)state,
        .step = step < 0 ? JOB_COMPILE : (enum job_step)step,
        .exit_status = (int)json_get_number(line, "exit_status"),
        .signal = (int)json_get_number(line, "signal"),
        .verdict = verdict_named(json_string_value(json_object_get(line, "verdict"))),
        .reruns = (int)json_get_number(line, "reruns"),
        .compile_ms = json_get_number(line, "compile_ms"),
        .run_ms = json_get_number(line, "run_ms"),
        .waited_ms = json_get_number(line, "waited_ms"),
        .peak_bytes = json_get_number(line, "peak_bytes"),
        .has_leftovers = json_get_flag(line, "leftovers"),
        .was_retried = json_get_flag(line, "retried_alone"),
        .detail = (char *)json_string_value(json_object_get(line, "detail")),
    };
    return true;
}

size_t journal_count_jobs(const char *path)
{
    FILE *file = fopen(path, "re");
    char *text = NULL;
    size_t size = 0;
    int64_t count = 0;

    while (file && getline(&text, &size, file) > 0) {
        json_t *line = json_loads(text, 0, NULL);

        count = max64(count, json_get_number(line, "job"));
        json_decref(line);
    }
    if (file)
        fclose(file);
    free(text);
    return (size_t)count;
}

static bool apply_line(struct journal *journal, const char *text, size_t length, size_t *job)
{
    json_t *line = json_loadb(text, length, 0, NULL);
    struct job_result result;
    bool is_result = journal_parse(line, job, &result) && *job < journal->count;

    if (json_object_get(line, "runner"))
        reopen_unfinished(journal);
    if (is_result)
        apply(journal, *job, result);
    json_decref(line);
    return is_result;
}

bool journal_read(struct journal *journal, size_t *job)
{
    char *text = NULL;
    size_t size = 0;
    ssize_t length;
    bool changed = false;

    clearerr(journal->file);
    while (!changed && (length = getline(&text, &size, journal->file)) > 0) {
        if (text[length - 1] != '\n') { /* the line is still being written */
            fseeko(journal->file, -length, SEEK_CUR);
            break;
        }
        changed = apply_line(journal, text, (size_t)length, job);
    }
    free(text);
    return changed;
}

void journal_catch_up(struct journal *journal)
{
    for (size_t job; journal_read(journal, &job);)
        continue;
}

static int append(int fd, const char *text, size_t length)
{
    return descriptors_write(fd, text, length) ? 0 : error_system("cannot write the journal");
}

int journal_begin(struct journal *journal, int fd)
{
    static const char line[] = "\n{\"runner\":\"began\"}\n"; /* the first \n ends a torn line */

    reopen_unfinished(journal);
    return append(fd, line, strlen(line));
}

int journal_continue(int fd)
{
    return append(fd, "\n", 1);
}

static json_t *describe_progress(const struct job_result *result)
{
    return json_pack("{ss ss sI}", "state", job_state_names[result->state], "step",
                     job_step_names[result->step], "compile_ms", (json_int_t)result->compile_ms);
}

json_t *journal_describe(const struct job_result *result)
{
    json_t *object = describe_progress(result);
    bool has_status = result->exit_status || result->state == JOB_PASSED;

    json_object_update_new(
        object,
        json_pack("{ss so so si sI sI sI so}", "verdict", verdict_name(job_verdict(result)),
                  "exit_status", has_status ? json_integer(result->exit_status) : json_null(),
                  "signal", result->signal ? json_integer(result->signal) : json_null(), "reruns",
                  result->reruns, "run_ms", (json_int_t)result->run_ms, "waited_ms",
                  (json_int_t)result->waited_ms, "peak_bytes", (json_int_t)result->peak_bytes,
                  "detail", text_json(result->detail ? result->detail : "")));
    json_object_set_new(object, "retried_alone", json_boolean(result->was_retried));
    return object;
}

int journal_write(struct journal *journal, int fd, size_t job, const struct job_result *result)
{
    char text[8 * ERROR_MESSAGE_MAX]; /* room for a detail in which every byte is escaped */
    json_t *line =
        job_has_ended(result->state) ? journal_describe(result) : describe_progress(result);

    json_object_set_new(line, "job", json_integer((json_int_t)job + 1));
    if (result->has_leftovers)
        json_object_set_new(line, "leftovers", json_true());

    size_t length = json_dumpb(line, text, sizeof text - 1, JSON_COMPACT);

    xalloc_check(length > 0 && length < sizeof text);
    text[length++] = '\n';
    json_decref(line);
    apply(journal, job, *result);
    return append(fd, text, length);
}
