/* Accounts, for the rest of the client. All of these need the state's lock. */
#pragma once

#include "client/connection.h"

/* `gpu` is a PCI address, or NULL for the first visible GPU. Returns the account's number. */
int account_find(struct state *state, const char *gpu, enum gpugate_heap heap);

int account_no_such_gpu(const struct state *state, const char *gpu);

/* Makes an ACQUIRE call, and returns an enum wire_answer or an error. */
int account_request(struct state *state, struct call *call);

/* The error that an answer stands for, or 0 for one that lets the caller go ahead. */
int account_error_of(int answer);

/* Reports exactly what is held and gives up all credit, as at a task's boundary. */
void account_report_exactly(struct state *state);
