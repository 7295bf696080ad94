/* What a supervisor is asked to run, and what it reports. */
#pragma once

#include "supervise/attempt.h"
#include "supervise/task_options.h"
#include "util/error.h"

enum supervise_role {
    SUPERVISE_COMMAND, /* of `run`: signals are relayed, and a rerun needs --rerun */
    SUPERVISE_STEP,    /* of a job: its supervisor holds a CPU slot */
    SUPERVISE_TEST,    /* of a test runner: counts against the CPU slots, but waits for none */
};

struct command_spec {
    enum supervise_role role;
    char *const *arguments; /* none if only the runner knows the commands */
    const char *name;       /* NULL to name it after its arguments */
    struct task_options options;
    struct output *output;      /* may be NULL */
    bool keeps_visible_gpus;    /* the command has set *_VISIBLE_DEVICES, and relies on ordinals */
    bool leaves_server;         /* what a test leaves running is meant for later tests */
    int64_t compile_ms;         /* of a step's job, for its history */
    void (*before_rerun)(void); /* may be NULL */
    attempt_function *attempt;  /* NULL for attempt_command() */
    bool is_batch; /* of tests, whose runner chooses which to run again: there is one attempt */
    const char *retry_of; /* NULL, or the batch in which the test has failed */
};

struct supervise_result {
    struct child_end end; /* of the last attempt */
    enum gpugate_verdict verdict;
    bool denied;      /* a wait ran out, or the task met its limit or a quarantine */
    bool was_retried; /* alone, after a failure */
    bool is_void;     /* only a batch can end so */
    int reruns;
    int64_t waited_ms, peak_bytes;
    char advice[ERROR_MESSAGE_MAX]; /* what the verdict means for the user, or "" */
};
