#include <inttypes.h>
#include <limits.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/slurm.h"
#include "jobs/submission.h"
#include "util/error.h"
#include "util/log.h"

#define POLL_MS 20

static void cancel_jobs(struct submission *submission, int runner_fd, char **names)
{
    for (char **name = names; *name; name++)
        submission_cancel(runner_fd, graph_find(&submission->graph, *name)->index);
    for (char **name = names; *name; name++) {
        const struct job_result *result =
            &submission->journal.results[graph_find(&submission->graph, *name)->index];

        do
            journal_catch_up(&submission->journal);
        while (!job_has_ended(result->state) && !submission_await_runner(runner_fd, POLL_MS));
    }
}

static int cancel(struct submission *submission, char **names)
{
    for (char **name = names; *name; name++)
        if (!graph_find(&submission->graph, *name))
            return GPUGATE_EINVAL;

    int runner_fd = submission_reach_runner(submission);

    if (runner_fd < 0) {
        log_line("submission %" PRId64 " is not running", submission->id);
        return 0;
    }
    if (*names) {
        cancel_jobs(submission, runner_fd, names);
    } else {
        submission_cancel(runner_fd, SUBMISSION_ALL_JOBS);
        while (!submission_await_runner(runner_fd, -1))
            continue;
    }
    close(runner_fd);
    return 0;
}

static int run(const struct cli_arguments *arguments)
{
    struct submission submission = {0};

    if (!arguments->operand_count)
        return error_set(GPUGATE_EINVAL, "name the submission, as in `gpugate cancel 7`");

    int rc = submission_open(&submission, arguments->operands[0]);

    if (rc == 0 && (rc = cli_slurm_rejoin(&submission)) == 0)
        rc = cancel(&submission, arguments->operands + 1);
    submission_close(&submission);
    return rc;
}

const struct cli_command cli_cancel = {
    .name = "cancel",
    .operands = "ID [JOB]...",
    .summary = "Cancel a submission, or some of its jobs",
    .details =
        "It returns once their processes have ended. Jobs that come after them are skipped.\n\n"
        "    gpugate cancel 7 gemm",
    .operands_max = INT_MAX,
    .run = run,
};
