/*
 * The protocol fuzzer's input is a script: frames as on the wire, whose request ids say who sends
 * them and how. A frame of a type that no client sends is something that befalls the daemon.
 */
#pragma once

#include "daemon/state.h"

#define SCRIPT_PEERS 8 /* the id's low bits choose one */
#define SCRIPT_GPUS 3

enum script_flag {
    SCRIPT_SAME_TURN = 8, /* the next frame arrives before the daemon decides */
    SCRIPT_POSTED = 16,   /* it is sent with no id */
};

enum script_event {
    SCRIPT_CLOSE = 100,
    SCRIPT_TIME,    /* WAITED_MS pass, and the GPUs are read if the daemon has asked */
    SCRIPT_USE,     /* later readings of GPU INDEX show BYTES (or fail, if negative) and FLAGS */
    SCRIPT_PROCESS, /* they charge BYTES on GPU INDEX to the peer */
    SCRIPT_CHECKUP, /* the probe of GPU INDEX ends with OUTCOME */
    SCRIPT_HOST,    /* the host has BYTES available */
    SCRIPT_END,
};

extern const char *const script_gpus[SCRIPT_GPUS];

/* What machine.c has in place of GPUs, host and clock. */
void machine_reset(void);
void machine_pass_time(struct sampler *sampler, int64_t ms);
void machine_set_use(int gpu, int64_t bytes, bool busy);
void machine_set_process(int peer, int gpu, int64_t bytes);
void machine_set_host(int64_t available_bytes);
void machine_end_health_check(struct health_check *check, enum health_result result);

static inline pid_t script_pid(int peer)
{
    return 1000 + peer;
}
