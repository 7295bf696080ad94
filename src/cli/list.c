/* Only reads files: it asks neither the daemon nor Slurm, and starts no runner or dispatcher. */
#include <inttypes.h>
#include <sys/stat.h>
#include <time.h>

#include "cli/cli.h"
#include "jobs/results.h"
#include "slurm/spool.h"
#include "util/error.h"
#include "util/text.h"

enum {
    JSON,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [JSON] = {"json", NULL, "print a JSON document"},
};

struct entry {
    const struct submission *submission;
    const char *state;
    const char *error; /* why the submission cannot be read, or NULL */
    time_t submitted;
};

struct listing {
    json_t *entries; /* NULL for the table */
    size_t count;
};

/* For a submission that has no runner, and whose journal has been read. */
static const char *state_at_rest(const struct submission *submission, bool has_creator)
{
    const struct journal *journal = &submission->journal;

    if (results_ended(journal) < journal->count && has_creator)
        return "starting";
    if (submission->slurm.shard_count && spool_exists(submission))
        return "uncollected";
    if (results_ended(journal) < journal->count || journal->counts[JOB_LOST])
        return "interrupted";
    return journal->counts[JOB_CANCELLED] ? "cancelled" : "finished";
}

/*
 * The creator outlasts the runner's start, and the runner its last result. Looking at the three in
 * that order therefore never takes a submission that moves on for one that was interrupted.
 */
static void examine(struct submission *submission, struct entry *entry)
{
    bool has_creator = submission_has_creator(submission);
    bool has_runner = submission_has_runner(submission);

    if (submission_read_outline(submission) == 0) {
        journal_catch_up(&submission->journal);
        entry->state = has_runner ? "running" : state_at_rest(submission, has_creator);
    } else if (has_creator && !has_runner) {
        entry->state = "starting";
    } else {
        entry->state = "damaged";
        entry->error = error_message();
    }
}

static json_t *describe(const struct entry *entry)
{
    const struct submission *submission = entry->submission;
    const struct journal *journal = &submission->journal;

    return json_pack("{sI ss sI so? si sI sI so so?}", "id", (json_int_t)submission->id, "state",
                     entry->state, "submitted", (json_int_t)entry->submitted * 1000, "folder",
                     submission->cwd ? text_json(submission->cwd) : NULL, "slurm_shards",
                     submission->slurm.shard_count, "job_count", (json_int_t)journal->count,
                     "ended_count", (json_int_t)results_ended(journal), "counts",
                     results_describe_counts(journal), "error",
                     entry->error ? text_json(entry->error) : NULL);
}

static void print_printable(const char *before, const char *text)
{
    char *printable = text_printable(text);

    printf("%s%s", before, printable);
    free(printable);
}

static void print_row(const struct entry *entry)
{
    const struct submission *submission = entry->submission;
    const struct journal *journal = &submission->journal;
    char when[32] = "";
    char ended[48] = "-";
    struct tm local;

    if (localtime_r(&entry->submitted, &local))
        strftime(when, sizeof when, "%F %R", &local);
    if (journal->file)
        snprintf(ended, sizeof ended, "%zu/%zu", results_ended(journal), journal->count);
    printf("%5" PRId64 "  %-11s  %-16s  %11s  ", submission->id, entry->state, when, ended);
    if (journal->file)
        results_write_counts(stdout, journal);
    else
        print_printable("", entry->error ? entry->error : "its jobs are being stored");
    if (submission->slurm.shard_count)
        fputs("; on Slurm", stdout);
    if (submission->cwd)
        print_printable("; from ", submission->cwd);
    putchar('\n');
}

static void add(struct submission *submission, void *context)
{
    struct listing *listing = context;
    struct entry entry = {.submission = submission};
    struct stat status;

    examine(submission, &entry);
    if (stat(submission_path(submission, "submission.json").text, &status) < 0 &&
        stat(submission->folder, &status) < 0)
        return; /* the submission has just been removed */
    entry.submitted = status.st_mtime;
    if (listing->entries) {
        json_array_append_new(listing->entries, describe(&entry));
        return;
    }
    if (!listing->count++)
        printf("%5s  %-11s  %-16s  %11s  %s\n", "ID", "STATE", "SUBMITTED", "ENDED", "JOBS");
    print_row(&entry);
}

static int run(const struct cli_arguments *arguments)
{
    struct listing listing = {.entries = arguments->values[JSON] ? json_array() : NULL};
    int rc = submission_each(add, &listing);

    if (rc == 0 && listing.entries)
        cli_print_json(json_pack("{sO}", "submissions", listing.entries));
    else if (rc == 0 && !listing.count)
        puts("No submissions.");
    json_decref(listing.entries);
    return rc;
}

const struct cli_command cli_list = {
    .name = "list",
    .operands = "",
    .summary = "List your submissions, and how far each is",
    .details =
        "It returns at once, and starts nothing. `gpugate submit --resume ID` runs the rest\n"
        "of one that is interrupted or cancelled. `gpugate wait ID` fetches the results of\n"
        "one that is uncollected: its shards went to Slurm, and nothing follows them.\n\n"
        "    gpugate list --json",
    .options = options,
    .run = run,
};
