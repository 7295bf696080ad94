/* ctest's command line, as far as gpugate has to understand it. */
#ifndef CTEST_WORDS_H
#define CTEST_WORDS_H

#include "util/basics.h"

#define WORDS_OWN_PREFIX "--gpugate-"

/* Owns its strings. A zeroed one is empty; any other ends with NULL. */
struct words {
    char **items;
    size_t count;
};

struct words_sorted {
    struct words own;        /* gpugate's options, as `run` spells them */
    struct words ctest;      /* the program and its options */
    struct words for_tests;  /* "--" and what follows it */
    const char *folder;      /* --test-dir, or NULL */
    const char *preset;      /* or NULL */
    const char *preset_file; /* or NULL */
    const char *obstacle;    /* an option that asks for more than tests, or NULL */
    bool runs_nothing;
};

void words_add(struct words *words, const char *word);
void words_add_all(struct words *words, const struct words *more);
void words_free(struct words *words);

/* The result points into `arguments`. Free it even after a failure. */
int words_sort(char *const *arguments, struct words_sorted *sorted);
void words_free_sorted(struct words_sorted *sorted);

/* Makes absolute the paths that ctest takes as relative to the build tree. */
void words_anchor_paths(struct words *ctest, const char *tree);

#endif
