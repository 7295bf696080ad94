/* The environment in which a supervised command finds the gate, the plugin and the daemon. */
#ifndef SUPERVISE_SETTING_H
#define SUPERVISE_SETTING_H

#include <stdint.h>

/* Lets the client library start this very program as the daemon, from any working folder. */
void setting_prepare_client(void);

/* Fails unless the gate loads. */
int setting_add_gate(void);

void setting_put_number(const char *name, uint64_t number);

#endif
