/* Slurm, through its commands: its library's interface changes with each release. */
#ifndef SLURM_TOOLS_H
#define SLURM_TOOLS_H

#include "util/basics.h"
#include "util/words.h"

/* One task of an array. */
struct tools_task {
    int64_t array; /* the job's id */
    int number;
    char state[32], reason[128], node[128]; /* in squeue's words; the state is "" if it has none */
};

/* Splits the user's arguments for sbatch as a shell would, and refuses those that cannot work. */
int tools_parse_arguments(const char *text, struct words *arguments);

/* Whether the cluster hands out GPUs. It fails if there is no Slurm, or none that answers. */
int tools_manages_gpus(bool *manages);

/* Adds a request for one, unless the arguments or the environment have a word on GPUs. */
void tools_ask_for_a_gpu(struct words *arguments);

/* `arguments` ends with the script. */
int tools_submit(const struct words *arguments, int64_t *array);

/* These pass over the tasks whose array is 0. A query that fails leaves them as they are. */
int tools_query(struct tools_task *tasks, size_t count);
int tools_cancel(const struct tools_task *tasks, size_t count);

/* False while it is queued, running or being requeued. */
bool tools_has_ended(const struct tools_task *task);

/* Whether Slurm holds it because a launch failed. It would stay in the queue for ever. */
bool tools_is_stranded(const struct tools_task *task);

#endif
