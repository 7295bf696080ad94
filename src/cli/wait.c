#include <inttypes.h>

#include "cli/cli.h"
#include "cli/follow.h"
#include "cli/slurm.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/units.h"

enum {
    JUNIT,
    JSON,
    TIMEOUT,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [JUNIT] = {"junit", "FILE", "write the results to FILE as JUnit XML"},
    [JSON] = {"json", NULL, "print the results as a JSON document"},
    [TIMEOUT] = {"timeout", "TIME", "stop waiting after TIME, and exit with 124; 0 only looks"},
};

static int read_deadline(const char *timeout, int64_t *deadline_ms)
{
    int64_t ms = 0;
    int rc = cli_blame(&options[TIMEOUT], duration_parse(timeout, &ms));

    *deadline_ms = clock_now_ms() + ms;
    return rc;
}

static int run(const struct cli_arguments *arguments)
{
    const char *const *values = arguments->values;
    struct follow_options following = {.junit = values[JUNIT], .json = values[JSON]};
    struct submission submission = {0};
    int rc = values[TIMEOUT] ? read_deadline(values[TIMEOUT], &following.deadline_ms) : 0;

    if (rc == 0 && following.junit)
        rc = follow_clear_junit(following.junit);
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
        "job passed. Ctrl-C and --timeout end only the waiting.\n\n"
        "    gpugate wait --timeout 30m --junit results.xml 7",
    .options = options,
    .operands_max = 1,
    .run = run,
};
