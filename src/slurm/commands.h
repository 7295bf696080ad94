/* Slurm, through its commands: its library's interface changes with each release. */
#pragma once

#include "util/argv.h"
#include "util/basics.h"

/* One task of an array. */
struct array_task {
    int64_t array; /* the job's id */
    int number;
    char state[32], reason[128], node[128]; /* in squeue's words; the state is "" if it has none */
};

/* Splits the user's arguments for sbatch as a shell would, and refuses those that cannot work. */
int slurm_parse_arguments(const char *text, struct argv *arguments);

/* Whether the cluster allocates GPUs. Fails if Slurm is missing or does not answer. */
int slurm_manages_gpus(bool *manages);

/* Adds a request for one GPU, unless the arguments or the environment mention GPUs. */
void slurm_request_gpu(struct argv *arguments);

/* `arguments` ends with the script. */
int slurm_submit(const struct argv *arguments, int64_t *array);

/* These skip the tasks whose array is 0. A failed query leaves the tasks as they are. */
int slurm_query(struct array_task *tasks, size_t count);
int slurm_cancel(const struct array_task *tasks, size_t count);
