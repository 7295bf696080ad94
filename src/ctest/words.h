/* ctest's command line, as far as gpugate has to understand it. */
#ifndef CTEST_WORDS_H
#define CTEST_WORDS_H

#include "util/basics.h"
#include "util/words.h"

#define WORDS_OWN_PREFIX "--gpugate-"

struct words_sorted {
    struct words own;                  /* gpugate's options, as `run` spells them */
    struct words ctest;                /* the program and its options */
    struct words for_tests;            /* "--" and what follows it */
    const char *folder;                /* --test-dir, or NULL */
    const char *preset;                /* or NULL */
    const char *preset_file;           /* or NULL */
    const char *obstacle;              /* an option that asks for more than tests, or NULL */
    const char *shard, *shard_history; /* the values of those options, or NULL */
    bool runs_nothing;
};

/* The result points into `arguments`. Free it even after a failure. */
int words_sort(char *const *arguments, struct words_sorted *sorted);
void words_free_sorted(struct words_sorted *sorted);

/* Makes absolute the paths that ctest takes as relative to the build tree. */
void words_anchor_paths(struct words *ctest, const char *tree);

#endif
