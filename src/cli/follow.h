/* Following a submission to its end, for `wait` and `submit --wait`. */
#ifndef CLI_FOLLOW_H
#define CLI_FOLLOW_H

#include "jobs/submission.h"

struct follow_options {
    const char *junit; /* a path, or NULL */
    bool json;
    bool owns; /* a signal that would end this process cancels the submission first */
};

/* Returns the exit status, or an error. */
int follow(struct submission *submission, const struct follow_options *options);

int follow_write_junit(const struct submission *submission, const char *path);

#endif
