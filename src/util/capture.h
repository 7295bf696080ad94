/* Running a short helper program, for what it prints. */
#ifndef UTIL_CAPTURE_H
#define UTIL_CAPTURE_H

struct capture {
    char *out, *err; /* never NULL afterwards */
    int wait_status;
};

/* Fails only if it cannot be run, and leaves the cause in errno. Free the result either way. */
int capture_run(char *const *arguments, char *const *variables, struct capture *capture);
void capture_free(struct capture *capture);

#endif
