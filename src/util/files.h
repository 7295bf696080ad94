/* Paths and folders, for gpugate's own program. The caller frees each `char *` that is returned. */
#pragma once

#include <limits.h>
#include <stdio.h>

#include "util/argv.h"
#include "util/basics.h"

/*
 * A path by value, so that `path_format(...).text` can stand in an argument list. A path that is
 * cut to fit is still too long for the kernel, and so names no other file.
 */
struct path {
    char text[PATH_MAX + 1];
};

struct path path_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Makes the path absolute. Links are not resolved, and the file need not exist. */
char *files_absolute(const char *path);

/* TMPDIR, or /tmp. */
const char *files_temporary_parent(void);

/* A new folder for the user alone, by its absolute path. NULL, with a message, if that fails. */
char *files_make_folder(const char *parent, const char *prefix);

/* Creates the folders above `path`, and ignores failures. */
void files_make_parents(const char *path);

/* Makes `path` a symbolic link to `target`, replacing whatever is there. */
int files_link(const char *path, const char *target);

/*
 * A path file holds the path of another file, and nothing else. It serves where a link would,
 * because its folder may lie inside the user's project, where pytest and other tools follow links.
 * Writing one replaces a file, a link or an empty folder.
 */
int files_put_path(const char *file, const char *path);

/* Also reads a link, which is what version 0.1.0 stored. NULL, with a message, on failure. */
char *files_get_path(const char *file);

/* Follows no link. */
void files_remove_tree(const char *path);

/* A regular file is replaced only by a complete one. "-" is stdout. */
int files_write(const char *path, void (*fill)(FILE *out, const void *data), const void *data);
int files_put(const char *path, const char *text);

/* Appends what `from` has past `*offset`, and advances that. A missing `from` counts as empty. */
int files_append(const char *from, int64_t *offset, const char *to);

/* Replaces `to` with a copy of `from`. A missing `from` counts as empty. */
int files_copy(const char *from, const char *to);

/* Removes a regular file, so that an earlier run's report cannot pass for this run's. */
void files_remove_stale(const char *path);

/* True for NFS, Lustre and their like, where locks and shared memory stop at the host. */
bool files_are_remote(const char *path);

/* The paths of the entries whose names end in `suffix`, in order. None for an unreadable folder. */
struct argv files_list(const char *folder, const char *suffix);
