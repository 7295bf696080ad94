/*
 * This process's descendants. The command shares the terminal's process group with it, so they are
 * found by ancestry; as a subreaper it keeps those whose parents have exited.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

void tree_adopt_orphans(void);
bool tree_contains(pid_t pid);

/* Signals each living descendant, and returns how many there are. 0 only counts them. */
int tree_signal(int number);

/* Lists `root` and its descendants from the kernel's lists of children. Returns how many. */
size_t tree_list(pid_t root, pid_t *pids, size_t capacity);
