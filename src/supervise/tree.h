/*
 * This process's descendants. The command shares the terminal's process group with it, so they are
 * found by ancestry; as a subreaper it keeps those whose parents have exited.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

void tree_adopt_orphans(void);

/*
 * For a shim whose parent starts the test. From now on the tree is made of the processes that were
 * started with this variable's present value, and their descendants.
 */
void tree_follow_variable(const char *name);

bool tree_contains(pid_t pid);

/* Signals each living descendant, and returns how many there are. 0 only counts them. */
int tree_signal(int number);

/* Lists `root` and its descendants from the kernel's lists of children. Returns how many. */
size_t tree_list(pid_t root, pid_t *pids, size_t capacity);

/* Lists the tree, without this process. Returns how many. */
size_t tree_list_members(pid_t *pids, size_t capacity);
