#include "jobs/shard_results.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "jobs/results.h"
#include "util/error.h"
#include "util/files.h"
#include "util/json_get.h"
#include "util/text.h"
#include "util/xalloc.h"

static struct argv receipts_of(const struct submission *submission, size_t job)
{
    return files_list(path_format("%s/reports/%zu", submission->folder, job + 1).text, ".taken");
}

/* "" if the user named no file. */
static char *wanted_by(const char *receipt)
{
    char *path = NULL;

    return text_read_file(receipt, PATH_MAX, &path) == 0 ? path : xstrdup("");
}

/* A session that was not asked for JUnit may leave none, as when it only lists tests. */
static int add_report(struct merge *merge, const char *receipt, bool is_asked_for)
{
    struct path path = path_format("%.*s.xml", (int)(strrchr(receipt, '.') - receipt), receipt);
    char *text = NULL;
    int rc = 0;

    if ((is_asked_for || access(path.text, F_OK) == 0) &&
        (rc = text_read_file(path.text, MERGE_FILE_MAX_BYTES, &text)) == 0)
        rc = merge_add(merge, text, path.text);
    free(text);
    return rc;
}

/* True if a later session wrote to the same path, which on one machine would replace the file. */
static bool is_replaced(const struct argv *receipts, size_t index, const char *path)
{
    bool found = false;

    for (size_t later = index + 1; *path && !found && later < receipts->count; later++) {
        char *other = wanted_by(receipts->items[later]);

        found = strcmp(other, path) == 0;
        free(other);
    }
    return found;
}

/* False if some of the shard's reports were meant for another path. */
static bool add_reports(const struct submission *submission, size_t job, const char *wanted,
                        struct merge *merge)
{
    struct argv receipts = receipts_of(submission, job);
    bool is_all = true;

    for (size_t i = 0; i < receipts.count; i++) {
        char *path = wanted_by(receipts.items[i]);

        if (wanted && strcmp(path, wanted) != 0)
            is_all = false;
        else if (!is_replaced(&receipts, i, path) &&
                 add_report(merge, receipts.items[i], *path) < 0)
            merge_add_error(merge, submission->graph.nodes[job]->name, error_message());
        free(path);
    }
    argv_free(&receipts);
    return is_all;
}

static size_t count_failures(const struct merge *merge)
{
    return merge->counts[MERGE_FAILED] + merge->counts[MERGE_ERROR];
}

static void add_shard(const struct submission *submission, size_t job, const char *wanted,
                      struct merge *merge)
{
    const struct job_result *result = &submission->journal.results[job];
    bool has_result = result->state == JOB_PASSED || job_has_failed(result->state);
    size_t failures_before = count_failures(merge);
    bool is_all = !has_result || add_reports(submission, job, wanted, merge);

    if (result->state == JOB_PASSED || !is_all || count_failures(merge) > failures_before)
        return;

    char *ending = results_cause(result);
    char *cause = xformat("%s%s%s", job_state_names[result->state], *ending ? ": " : "", ending);

    merge_add_error(merge, submission->graph.nodes[job]->name, cause);
    free(cause);
    free(ending);
}

void shard_results_gather(const struct submission *submission, const char *wanted,
                          struct merge *merge)
{
    for (size_t job = 0; job < submission->graph.count; job++)
        add_shard(submission, job, wanted, merge);
    if (!json_array_size(merge->gaps)) /* gaps already name the missing shards */
        merge_check_shards(merge);
}

int shard_results_write(const struct submission *submission, const char *wanted, const char *path)
{
    struct merge merge;

    merge_open(&merge);
    shard_results_gather(submission, wanted, &merge);

    int rc = files_write(path, merge_write, &merge);

    merge_close(&merge);
    return rc;
}

/* The paths, as keys. */
static json_t *list_wanted(const struct submission *submission)
{
    json_t *paths = json_object();

    for (size_t job = 0; job < submission->graph.count; job++) {
        struct argv receipts = receipts_of(submission, job);

        for (size_t i = 0; i < receipts.count; i++) {
            char *path = wanted_by(receipts.items[i]);

            if (*path)
                json_object_set_new_nocheck(paths, path, json_true());
            free(path);
        }
        argv_free(&receipts);
    }
    return paths;
}

int shard_results_write_wanted(const struct submission *submission)
{
    json_t *paths = list_wanted(submission);
    const json_t *unused;
    const char *path;
    int rc = 0;

    json_object_foreach (paths, path, unused) {
        files_make_parents(path);
        if (shard_results_write(submission, path, path) < 0)
            rc = GPUGATE_ESYSTEM;
    }
    json_decref(paths);
    return rc;
}

static void write_lines(FILE *out, const char *start, const json_t *lines)
{
    JSON_EACH (i, line, lines) {
        char *printable = text_printable(json_as_text(line));

        fprintf(out, "%s %s\n", start, printable);
        free(printable);
    }
}

void shard_results_write_summary(FILE *out, const struct merge *merge)
{
    write_lines(out, "FAILED", merge->troubled);
    write_lines(out, "ERROR", merge->gaps);
    merge_write_counts(out, merge);
    fputc('\n', out);
}

json_t *shard_results_describe(const struct merge *merge)
{
    const size_t *counts = merge->counts;

    return json_pack("{sI sI sI sI sO sO}", "passed", (json_int_t)counts[MERGE_PASSED], "skipped",
                     (json_int_t)counts[MERGE_SKIPPED], "failed", (json_int_t)counts[MERGE_FAILED],
                     "errors", (json_int_t)counts[MERGE_ERROR], "failures", merge->troubled, "gaps",
                     merge->gaps);
}
