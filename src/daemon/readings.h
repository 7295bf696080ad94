/* Keeps the core told of the GPUs' use and health, and of the host. */
#pragma once

#include "daemon/peer.h"

/* Finds the GPUs, and makes the core for them. For `open_after_ms` it grants nothing. */
void readings_open(struct daemon *daemon, int64_t open_after_ms);
void readings_close(struct daemon *daemon);

/* Gives the core the settings that can change while it runs. */
void readings_configure(struct daemon *daemon);

/* Call before the core decides. */
void readings_apply(struct daemon *daemon);

/* Call after the core has decided. Returns the time until the next call is due, or -1. */
int64_t readings_schedule(struct daemon *daemon);

/* Why the GPU's reading is not trusted, or "". */
const char *readings_trouble(const struct daemon *daemon, int gpu);

/* Notes whether the driver's figures for a new peer's PID can be trusted to be that peer's. */
void readings_check_pid(const struct daemon *daemon, struct peer *peer);
