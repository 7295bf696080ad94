#include "report/shards.h"

#include <limits.h>
#include <stdlib.h>

#include "config/text.h"
#include "report/document.h"
#include "report/jobs.h"
#include "util/error.h"
#include "util/files.h"
#include "util/must.h"

static struct files_list receipts_of(const struct submission *submission, size_t job)
{
    char *folder = must_format("%s/reports/%zu", submission->folder, job + 1);
    struct files_list receipts = files_list(folder, ".taken");

    free(folder);
    return receipts;
}

/* "" if the user named no file. */
static char *wanted_by(const char *receipt)
{
    char *path = NULL;

    return text_read_file(receipt, PATH_MAX, &path) == 0 ? path : must_strdup("");
}

static int add_report(struct merge *merge, const char *receipt)
{
    char *path = must_format("%.*s.xml", (int)(strrchr(receipt, '.') - receipt), receipt);
    char *text = NULL;
    int rc = text_read_file(path, MERGE_FILE_MAX_BYTES, &text);

    if (rc == 0)
        rc = merge_add(merge, text, path);
    free(text);
    free(path);
    return rc;
}

/* False if an error had to stand in for some of its tests. */
static bool add_shard(const struct submission *submission, size_t job, const char *wanted,
                      struct merge *merge)
{
    const struct job_result *result = &submission->journal.results[job];
    bool has_result = result->state == JOB_PASSED || job_has_failed(result->state);
    struct files_list receipts = has_result ? receipts_of(submission, job) : (struct files_list){0};
    size_t troubled_before = json_array_size(merge->troubled);
    bool is_all = true;
    char *cause = NULL;

    for (size_t i = 0; i < receipts.count; i++) {
        char *path = wanted_by(receipts.paths[i]);

        if (wanted && strcmp(path, wanted) != 0)
            is_all = false;
        else if (add_report(merge, receipts.paths[i]) < 0 && !cause)
            cause = must_format("it left no usable JUnit: %s", error_message());
        free(path);
    }
    if (result->state != JOB_PASSED && is_all &&
        json_array_size(merge->troubled) == troubled_before) {
        char *ending = jobs_cause(result);

        free(cause);
        cause = must_format("%s%s%s", job_state_names[result->state], *ending ? ": " : "", ending);
        free(ending);
    }
    if (cause)
        merge_add_error(merge, submission->graph.nodes[job]->name, cause);
    files_free_list(&receipts);

    bool is_whole = !cause;

    free(cause);
    return is_whole;
}

void shards_gather(const struct submission *submission, const char *wanted, struct merge *merge)
{
    bool is_whole = true;

    for (size_t job = 0; job < submission->graph.count; job++)
        is_whole &= add_shard(submission, job, wanted, merge);
    if (is_whole)
        merge_check_shards(merge);
}

/* The paths, as keys. */
static json_t *list_wanted(const struct submission *submission)
{
    json_t *paths = json_object();

    for (size_t job = 0; job < submission->graph.count; job++) {
        struct files_list receipts = receipts_of(submission, job);

        for (size_t i = 0; i < receipts.count; i++) {
            char *path = wanted_by(receipts.paths[i]);

            if (*path)
                json_object_set_new_nocheck(paths, path, json_true());
            free(path);
        }
        files_free_list(&receipts);
    }
    return paths;
}

int shards_write_wanted(const struct submission *submission)
{
    json_t *paths = list_wanted(submission);
    const json_t *unused;
    const char *path;
    int rc = 0;

    json_object_foreach (paths, path, unused) {
        struct merge merge;

        merge_open(&merge);
        shards_gather(submission, path, &merge);
        files_make_parents(path);
        if (files_write(path, merge_write, &merge) < 0)
            rc = GPUGATE_ESYSTEM;
        merge_close(&merge);
    }
    json_decref(paths);
    return rc;
}

void shards_write_summary(FILE *out, const struct merge *merge)
{
    const json_t *name;
    size_t i;

    json_array_foreach (merge->troubled, i, name) {
        char *printable = text_printable(document_string(name));

        fprintf(out, "FAILED %s\n", printable);
        free(printable);
    }
    merge_write_counts(out, merge);
    fputc('\n', out);
}

json_t *shards_describe(const struct merge *merge)
{
    const size_t *counts = merge->counts;

    return json_pack("{sI sI sI sI sO}", "passed", (json_int_t)counts[MERGE_PASSED], "skipped",
                     (json_int_t)counts[MERGE_SKIPPED], "failed", (json_int_t)counts[MERGE_FAILED],
                     "errors", (json_int_t)counts[MERGE_ERROR], "failures", merge->troubled);
}
