/* ctest's command line, as far as gpugate has to understand it. */
#pragma once

#include "util/argv.h"
#include "util/basics.h"

#define ARGS_OWN_PREFIX "--gpugate-"

struct args_sorted {
    struct argv own;                   /* gpugate's options, as `run` spells them */
    struct argv ctest;                 /* the program and its options */
    struct argv for_tests;             /* "--" and what follows it */
    const char *folder;                /* --test-dir, or NULL */
    const char *preset;                /* or NULL */
    const char *preset_file;           /* or NULL */
    const char *obstacle;              /* an option that asks for more than tests, or NULL */
    const char *shard, *shard_history; /* the values of those options, or NULL */
    bool runs_nothing;
};

/* The result points into `arguments`. Free it even after a failure. */
int args_sort(char *const *arguments, struct args_sorted *sorted);
void args_free_sorted(struct args_sorted *sorted);

/* Makes absolute the paths that ctest takes as relative to the build tree. */
void args_anchor_paths(struct argv *ctest, const char *tree);
