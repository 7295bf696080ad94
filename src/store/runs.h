/*
 * The records of each user's latest runs: a file of JSON Lines for each, runs/UID/ID-TOKEN.jsonl in
 * the state folder. A file is only appended to or read whole, so no database is needed, and a
 * restarted daemon finds a run's file again by its token. gpugate-formats(5) describes the lines.
 */
#pragma once

#include "util/files.h"

#define RUNS_KEPT 100
#define RUNS_FILE_MAX_BYTES (64 * MIB)
#define RUNS_USER_MAX_BYTES (256 * MIB)

struct runs_entry {
    int64_t id;
    uint64_t token;
    bool is_live; /* set by the caller, for runs_prune() */
};

/* One user's runs, oldest first. */
struct runs {
    char *folder;
    struct runs_entry *entries;
    size_t count;
};

void runs_open(struct runs *runs, const char *state_folder, uint32_t uid);
void runs_close(struct runs *runs);

/* Finds a run by its id, or by its token if `id` is 0. NULL if there is none. */
const struct runs_entry *runs_find(const struct runs *runs, int64_t id, uint64_t token);

/* runs_new_path() makes the folder, but not the file. */
struct path runs_path(const struct runs *runs, const struct runs_entry *entry);
struct path runs_new_path(const struct runs *runs, uint64_t token);

/* Deletes the oldest runs to make room for one more. A live run stays. */
void runs_prune(const struct runs *runs);
