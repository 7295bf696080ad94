/* The variables from cmake/gpugate-ctest.cmake to the shim, and the shim's notes to the user. */
#pragma once

#include "supervise/task_options.h"

/* One test's variables. The task options point into this structure. */
struct shim_env {
    char *name;        /* of a test from discover_tests(), or NULL */
    char *after_match; /* TIMEOUT_AFTER_MATCH as "SECONDS PATTERN", or NULL */
    char *option_texts[TASK_OPTION_COUNT];
    uint64_t run;       /* the token that makes plain ctest's tests one run; 0 inside another run */
    int tries;          /* how often the test may time out, for --repeat after-timeout */
    bool is_fixture;    /* the test has FIXTURES_SETUP */
    bool has_resources; /* ctest has given the test resources, which may be GPUs by ordinal */

    /* What decides the test's outcome. These are known only under --retry-alone. */
    char *pass_patterns, *fail_patterns, *skip_patterns; /* NULL for none */
    int skip_status;                                     /* -1 for none */
    bool will_fail;
};

/*
 * Applies the test's properties to `options`, and ctest's default timeout if there is no other. The
 * variables are removed from the environment, so that a ctest inside the test does not find them.
 */
int shim_env_take(struct shim_env *shim_env, struct task_options *options);
void shim_env_free(struct shim_env *shim_env);

/* Seconds as ctest reads them, where nonsense is 0. A negative number gives -1. */
int64_t shim_env_parse_ms(const char *seconds);

/* The program that ctest would have run for this command, for the caller to free; or NULL. */
char *shim_env_find_program(const char *command);

/* Tells the user something about a test, without adding to the test's output. */
void shim_env_note(const char *test, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* True if no `gpugate ctest` is there to sum the run up. */
bool shim_env_is_alone(void);
