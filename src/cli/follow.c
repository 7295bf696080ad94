#include "cli/follow.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/cli.h"
#include "jobs/junit.h"
#include "jobs/results.h"
#include "jobs/shard_results.h"
#include "supervise/child.h"
#include "util/clock.h"
#include "util/descriptors.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/files.h"
#include "util/log.h"

#define POLL_MS 100
#define ERASE_LINE "\r\033[K"

static volatile sig_atomic_t caught_signal;

static void on_signal(int number)
{
    caught_signal = number;
}

/* Each signal is caught once: a second Ctrl-C ends this process, and the runner finishes alone. */
static void catch_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    struct sigaction before;

    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
}

/* How wide a line that is redrawn may be, or 0 if there can be none. */
static int live_columns(void)
{
    const char *terminal = environment_text("TERM");
    struct winsize size;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0 || (terminal && strcmp(terminal, "dumb") == 0))
        return 0;
    return (size.ws_col ? size.ws_col : 80) - 1;
}

/* Cancelled and lost jobs get no line, because there may be thousands with the same cause. */
static bool is_worth_a_line(enum job_state state, int columns)
{
    return columns ? job_has_failed(state) : job_has_ended(state) && state < JOB_CANCELLED;
}

/* Shows only each job's latest state: an earlier runner may have skipped one that has passed. */
static void show_past(struct submission *submission)
{
    int columns = live_columns();
    size_t ended = 0;

    journal_catch_up(&submission->journal);
    for (size_t job = 0; job < submission->journal.count; job++) {
        ended += job_has_ended(submission->journal.results[job].state);
        if (is_worth_a_line(submission->journal.results[job].state, columns))
            results_write_result(stdout, submission, job, ended);
    }
}

static void show_new_results(struct submission *submission, int log_fd, bool last)
{
    int columns = live_columns();

    if (columns)
        fputs(ERASE_LINE, stdout);
    fflush(stdout);
    descriptors_copy(log_fd, STDERR_FILENO);
    for (size_t job; journal_read(&submission->journal, &job);)
        if (is_worth_a_line(submission->journal.results[job].state, columns))
            results_write_result(stdout, submission, job, results_ended(&submission->journal));
    if (columns && !last) {
        char *progress = results_progress(&submission->journal);

        printf("%.*s", columns, progress);
        free(progress);
    }
    fflush(stdout);
}

static int64_t time_left_ms(const struct follow_options *options)
{
    return options->deadline_ms ? max64(0, options->deadline_ms - clock_now_ms()) : INT64_MAX;
}

/* False if the deadline came first. */
static bool await_end(struct submission *submission, const struct follow_options *options)
{
    int runner_fd = submission_reach_runner(submission);
    int log_fd = open(submission_path(submission, "runner.log").text, O_RDONLY | O_CLOEXEC);
    bool cancelled = false;
    bool ended = false;

    for (bool last = false; !last;) {
        ended = submission_await_runner(runner_fd, (int)min64(POLL_MS, time_left_ms(options)));
        last = ended || !time_left_ms(options);
        if (caught_signal && !cancelled && !ended) {
            submission_cancel(runner_fd, SUBMISSION_ALL_JOBS);
            cancelled = true;
        }
        if (options->json) {
            descriptors_copy(log_fd, STDERR_FILENO);
            journal_catch_up(&submission->journal);
        } else {
            show_new_results(submission, log_fd, last);
        }
    }
    if (log_fd >= 0)
        close(log_fd);
    if (runner_fd >= 0)
        close(runner_fd);
    return ended;
}

int follow_clear_junit(const char *path)
{
    int rc = cli_check_writable(path);

    if (rc < 0)
        return error_set(rc, "--junit: %s", error_message());
    if (strcmp(path, "-") != 0)
        files_remove_stale(path);
    return 0;
}

int follow_choose_junit(struct submission *submission, const char **path)
{
    if (*path && strcmp(*path, "-") == 0)
        return 0;

    int rc = *path ? submission_keep_junit(submission, *path) : 0;

    *path = submission->junit;
    return rc == 0 && *path && !submission_has_runner(submission) ? follow_clear_junit(*path) : rc;
}

int follow_write_junit(const struct submission *submission, const char *path)
{
    return submission->slurm.is_command ? shard_results_write(submission, NULL, path)
                                        : files_write(path, junit_write, submission);
}

/*
 * False if the tests' reports have a gap, which the jobs' results need not show. The text leaves
 * the tests out before the end, because it would name each running shard as failed.
 */
static bool show_results(const struct submission *submission, bool as_json, bool ended)
{
    bool has_tests = submission->slurm.is_command && (ended || as_json);
    json_t *document = as_json ? results_describe(submission) : NULL;
    struct merge tests;

    merge_open(&tests);
    if (has_tests)
        shard_results_gather(submission, NULL, &tests);
    if (as_json && has_tests)
        json_object_set_new(document, "tests", shard_results_describe(&tests));
    if (as_json)
        cli_print_json(document);
    else
        results_write_summary(stdout, submission);
    if (!as_json && has_tests)
        shard_results_write_summary(stdout, &tests);
    fflush(stdout);

    bool is_complete = !json_array_size(tests.gaps);

    merge_close(&tests);
    return is_complete;
}

/*
 * The runner writes its own JUnit after the last result, perhaps to the same path. If that result
 * has come meanwhile, the partial report may have replaced the runner's, and so is written again.
 */
static int write_partial_junit(struct submission *submission, const char *path)
{
    int rc = follow_write_junit(submission, path);

    journal_catch_up(&submission->journal);
    if (rc < 0 || strcmp(path, "-") == 0 ||
        results_ended(&submission->journal) < submission->journal.count)
        return rc;
    return follow_write_junit(submission, path);
}

static int give_up(struct submission *submission, const char *junit)
{
    char *progress = results_progress(&submission->journal);

    log_line("submission %" PRId64 " is still running: %s", submission->id, progress);
    free(progress);

    int rc = junit ? write_partial_junit(submission, junit) : 0;

    return rc < 0 ? rc : EXIT_TIMED_OUT;
}

int follow(struct submission *submission, const struct follow_options *options)
{
    const struct journal *journal = &submission->journal;

    if (options->owns)
        catch_signals();
    else if (!options->json)
        show_past(submission);

    bool ended = await_end(submission, options);
    bool is_complete = show_results(submission, options->json, ended);

    if (!ended)
        return give_up(submission, options->junit);
    if (results_ended(journal) < journal->count || journal->counts[JOB_LOST])
        log_line("%s; `gpugate submit --resume %" PRId64 "` runs the rest",
                 journal->counts[JOB_LOST] ? "work was lost" : "the runner ended early",
                 submission->id);

    int rc = options->junit ? follow_write_junit(submission, options->junit) : 0;

    if (caught_signal)
        child_die_by(caught_signal);
    if (rc < 0)
        return rc;
    return is_complete && journal->counts[JOB_PASSED] == journal->count ? EXIT_SUCCESS
                                                                        : EXIT_FAILURE;
}
