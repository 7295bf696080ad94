/*
 * A temporary folder that ctest takes for the build tree. It links to all that the tree holds, but
 * has its own test file, which loads cmake/gpugate-ctest.cmake and then reads the tree's.
 */
#ifndef CTEST_VIEW_H
#define CTEST_VIEW_H

#include "ctest/preset.h"
#include "ctest/words.h"

struct view {
    char *root;   /* holds the others; files of the caller's may go there too */
    char *folder; /* for ctest */
    char *notes;  /* the shims' lines for the user */
};

int view_open(struct view *view);

/* `options` go to every shim. `preset` may be NULL. */
int view_fill(const struct view *view, const char *tree, const struct words *options,
              const struct preset *preset);

void view_close(struct view *view);

#endif
