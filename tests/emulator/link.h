/* The stand-ins' connection to the machine, at the socket in EMULATED_GPU_SOCKET. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define DEVICES_MAX 8

struct description {
    size_t total, used, context;
    bool readable;
    char address[32], uuid[32], model[96];
};

/* A card is known by its index in the machine. False if the machine refuses. */
bool link_ask(const char *verb, int card, size_t size, char *answer, size_t answer_size);
bool link_describe(int card, struct description *description);

/*
 * The card that the runtime means by this ordinal, or -1. As in the real ones, *_VISIBLE_DEVICES
 * are read once, at the first call.
 */
int link_card(int device);

/* Aborts as ROCr does, if a card on which this process has a context was reset. */
void link_notice_reset(void);

/* Leaves no core file. */
_Noreturn void link_abort(void);
