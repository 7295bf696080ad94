/* Running a short helper program, for what it prints. */
#pragma once

#include <stddef.h>

struct capture {
    char *out, *err; /* never NULL afterwards */
    int wait_status;
};

/* Fails, with errno set, only if the program cannot be started. Free the result either way. */
int capture_run(char *const *arguments, char *const *variables, struct capture *capture);
void capture_free(struct capture *capture);

/* Reads the last line of a child's output file into `text`, and returns it less LOG_PREFIX. */
const char *capture_last_line(int fd, char *text, size_t size);
