/* --slurm, for `run` and `submit`, and what `wait`, `logs` and `cancel` need of it. */
#pragma once

#include "cli/cli.h"
#include "jobs/submission.h"
#include "util/argv.h"

/* clang-format off */
#define CLI_SLURM_OPTION {"slurm", "N", "run as N shards of a Slurm job array"}
#define CLI_SBATCH_OPTION \
    {"sbatch", "ARGS", "arguments for sbatch, such as '-p gpu -c 16'", .takes_options = true}
#define CLI_SHARED_DIR_OPTION \
    {"shared-dir", "DIR", "a folder that the nodes can write, if the working folder is not one"}
/* clang-format on */

/* The values of the options, each of which may be NULL. */
struct cli_slurm_options {
    const char *shard, *shard_history, *slurm, *sbatch, *shared_dir;
};

/* With --slurm, fills the submission's `slurm`, and gives `shard` only the history. */
int cli_slurm_read_options(const struct cli_slurm_options *options, struct shard *shard,
                           struct submission_slurm *slurm);

/* A resumed submission may need more time, say, or another partition. */
int cli_slurm_change_sbatch(struct submission_slurm *slurm, const char *text);

/* Gives the submission a job for each shard of `gpugate run ARGUMENTS`. */
int cli_slurm_shard_command(struct submission *submission, const struct argv *arguments);

/* Stores the submission, with that history or else with this project's. */
int cli_slurm_create(struct submission *submission, const char *history);

/* Starts the submission's dispatcher. `junit` may be NULL. */
int cli_slurm_start(struct submission *submission, bool tied, const char *junit);

/* Starts and follows the submission, and returns the exit status of `run`. Paths may be NULL. */
int cli_slurm_await_command(struct submission *submission, const char *junit, const char *trace);

/* Starts a new dispatcher if the last one died while Slurm still has work of the submission. */
int cli_slurm_rejoin(struct submission *submission);
