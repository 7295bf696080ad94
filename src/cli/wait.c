#include <inttypes.h>

#include "cli/cli.h"
#include "cli/follow.h"
#include "cli/slurm.h"
#include "util/log.h"

enum {
    JUNIT,
    JSON,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [JUNIT] = {"junit", "FILE", "write the results to FILE as JUnit XML"},
    [JSON] = {"json", NULL, "print the results as a JSON document"},
};

static int run(const struct cli_arguments *arguments)
{
    struct follow_options following = {arguments->values[JUNIT], arguments->values[JSON], false};
    struct submission submission = {0};
    int rc = following.junit ? follow_clear_junit(following.junit) : 0;

    if (rc == 0)
        rc = submission_open(&submission, arguments->operands[0]);
    if (rc == 0 && !arguments->operand_count)
        log_line("submission %" PRId64 ", the latest from this folder", submission.id);
    if (rc == 0 && (rc = cli_slurm_rejoin(&submission)) == 0)
        rc = follow(&submission, &following);
    submission_close(&submission);
    return rc;
}

const struct cli_command cli_wait = {
    .name = "wait",
    .operands = "[ID]",
    .summary = "Follow a submission to its end, and show its results",
    .details =
        "Without an ID, it takes your latest from this folder. It exits with 1 unless every\n"
        "job passed. Ctrl-C ends only the waiting.\n\n"
        "    gpugate wait --junit results.xml 7",
    .options = options,
    .operands_max = 1,
    .run = run,
};
