/* This process's identity: its lane tokens and its name in the history. */
#pragma once

#include <sys/types.h>

#include "util/basics.h"

struct ancestry_process {
    pid_t parent;
    char state;
    uint64_t started_ticks;
};

bool ancestry_read(pid_t pid, struct ancestry_process *process);

/*
 * Fills in the token of a lane opened by this process, and then those of its ancestors' lanes,
 * nearest first. Returns how many, which is at least one.
 *
 * Tokens are derived rather than handed down, because a process that reaches the GPU on its own
 * has no safe way to change the environment of its later children.
 */
size_t ancestry_tokens(uint64_t *tokens, size_t capacity);

uint64_t ancestry_token(pid_t pid, const struct ancestry_process *process);
uint64_t ancestry_random_token(void);

/* Words joined by spaces, the first without its folder: the same in any checkout. The variables
 * that choose which of its tests a program runs follow them. */
void ancestry_command_name(char *const *arguments, char *name, size_t size);
void ancestry_own_name(char *name, size_t size);
