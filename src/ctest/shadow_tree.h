/*
 * A temporary folder that ctest takes for the build tree. The folder links to the tree's entries,
 * but has its own test file, which loads cmake/gpugate-ctest.cmake and then reads the tree's.
 */
#pragma once

#include "ctest/args.h"
#include "ctest/preset.h"

struct shadow_tree {
    char *root;   /* holds the two paths below, and any files of the caller's */
    char *folder; /* for ctest */
    char *notes;  /* the shims' lines for the user */
};

int shadow_tree_open(struct shadow_tree *shadow);

/* `options` go to every shim. `preset` may be NULL. */
int shadow_tree_fill(const struct shadow_tree *shadow, const char *tree, const struct argv *options,
                     const struct preset *preset);

void shadow_tree_close(struct shadow_tree *shadow);
