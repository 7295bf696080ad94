/* The environment in which a supervised command finds the gate, the plugin and the daemon. */
#ifndef SUPERVISE_SETTING_H
#define SUPERVISE_SETTING_H

#include "supervise/terms.h"

/* Lets the client library start this very program as the daemon, from any working folder. */
void setting_prepare_client(void);

/* Fails unless the gate loads. */
int setting_add_gate(void);

/* Only the pytest plugin, which by itself does no more than shard. */
void setting_add_plugin(void);

/* The terms that hold for every task under this process. */
void setting_put_terms(const struct terms *terms);

struct setting_undo {
    struct {
        char name[32];
        const char *value;
    } rows[4];
    size_t count;
};

/* Applies and frees lines of NAME=VALUE, which may be NULL. So may `undo`. */
void setting_apply(char *lines, struct setting_undo *undo);
void setting_revert(struct setting_undo *undo);

void setting_hide_gpus(void);

void setting_put_number(const char *name, uint64_t number);

#endif
