/* The environment in which a supervised command finds the gate, the plugin and the daemon. */
#pragma once

#include "supervise/task_options.h"

/* Lets the client library start this very program as the daemon, from any working folder. */
void child_env_prepare_client(void);

/* Fails unless the gate loads. */
int child_env_add_gate(void);

/* Adds only the pytest plugin, which without the gate does nothing but shard. */
void child_env_add_plugin(void);

/* Exports the options that hold for every task under this process. */
void child_env_put_options(const struct task_options *options);

/* Keeps gpugate's variables where client/find_run.c finds them, until the next call. */
void child_env_publish(void);

struct child_env_undo {
    struct {
        char name[32];
        const char *value;
    } rows[8];
    size_t count;
};

/* Applies and frees lines of NAME=VALUE. `lines` and `undo` may be NULL. */
void child_env_apply(char *lines, struct child_env_undo *undo);
void child_env_revert(struct child_env_undo *undo);

void child_env_hide_gpus(void);

void child_env_put_number(const char *name, uint64_t number);
