#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/export.h"
#include "client/environment.h"
#include "config/config.h"
#include "supervise/supervise.h"
#include "util/error.h"
#include "util/log.h"
#include "util/must.h"

enum {
    VRAM,
    NAME,
    TIMEOUT,
    MAX_WAIT,
    RERUN,
    NO_RERUN,
    TRACE,
    OPTION_COUNT
};

static const struct cli_option options[OPTION_COUNT + 1] = {
    [VRAM] = {"vram", "SIZE", "queue the whole execution until SIZE (8G, 40%) is reserved for it"},
    [NAME] = {"name", "KEY", "run the command as one task, and keep its history under KEY"},
    [TIMEOUT] = {"timeout", "TIME",
                 "end the command after TIME (90s, 10m), not counting queue time"},
    [MAX_WAIT] = {"max-wait", "TIME", "give up a wait after TIME without progress on the GPU"},
    [RERUN] = {"rerun", NULL, "run the command as one task, and again if that ends a deadlock"},
    [NO_RERUN] = {"no-rerun", NULL, "never run a pytest test twice; unknown ones then run alone"},
    [TRACE] = {"trace", "FILE", "write what each task held, for `gpugate simulate`"},
};

static int parse_time(const struct cli_arguments *arguments, int option, int64_t *ms)
{
    const char *text = arguments->values[option];

    return text ? cli_blame(&options[option], duration_parse(text, ms)) : 0;
}

/* A bad path should cost a moment, not the run. */
static int check_writable(const char *path)
{
    char *folder = must_strdup(path);
    char *slash = strrchr(folder, '/');

    if (slash)
        slash[1] = '\0';

    bool writable = access(path, W_OK) == 0 || access(slash ? folder : ".", W_OK) == 0;
    int rc = writable ? 0 : error_system("cannot write %s", path);

    free(folder);
    return rc;
}

static int read_options(const struct cli_arguments *arguments, struct supervise_options *out)
{
    struct size size;
    int rc;

    *out = (struct supervise_options){.arguments = arguments->operands,
                                      .vram = arguments->values[VRAM],
                                      .name = arguments->values[NAME],
                                      .rerun = arguments->values[RERUN],
                                      .no_rerun = arguments->values[NO_RERUN]};
    if (out->vram && (rc = cli_blame(&options[VRAM], size_parse(out->vram, &size))))
        return rc;
    if ((rc = parse_time(arguments, TIMEOUT, &out->timeout_ms)) ||
        (rc = parse_time(arguments, MAX_WAIT, &out->max_wait_ms)))
        return rc;
    if (arguments->values[MAX_WAIT])
        out->max_wait_ms = max64(out->max_wait_ms, 1);
    if (out->rerun && out->no_rerun)
        return error_set(GPUGATE_EINVAL, "--rerun and --no-rerun contradict each other; give one");
    if (!arguments->operand_count)
        return error_set(GPUGATE_EINVAL, "no command given; try `gpugate run -- pytest -n 16`");
    if (arguments->values[TRACE])
        return cli_blame(&options[TRACE], check_writable(arguments->values[TRACE]));
    return 0;
}

/* The daemon may be running already, and so never look at the file. */
static int check_named_config(void)
{
    struct config config;

    return environment_text(ENV_CONFIG) ? config_load(&config, NULL) : 0;
}

static int write_trace(const char *path)
{
    struct trace trace = {0};
    int rc = export_fetch(&(struct export_filter){"", "", true}, &trace);

    if (rc == 0)
        rc = export_write(&trace, path);
    trace_free(&trace);
    return rc;
}

/* A shell stops its script or loop only if it sees the signal itself. */
static int die_by(int number)
{
    sigset_t only;

    setrlimit(RLIMIT_CORE, &(struct rlimit){0}); /* the command's core file is the useful one */
    signal(number, SIG_DFL);
    sigemptyset(&only);
    sigaddset(&only, number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
    return 128 + number;
}

static int run(const struct cli_arguments *arguments)
{
    struct supervise_options supervision;
    struct child_end end;
    int rc = read_options(arguments, &supervision);

    if (rc < 0)
        return rc;
    if (environment_flag(ENV_DISABLE)) {
        unsetenv(ENV_PROGRAM);
        return child_exec(arguments->operands);
    }
    if ((rc = check_named_config()) || (rc = supervise(&supervision, &end)))
        return rc;
    if (arguments->values[TRACE] && (rc = write_trace(arguments->values[TRACE]))) {
        if (end.wait_status == 0)
            return rc;
        log_line("%s", error_message());
    }
    if (end.timed_out) {
        log_line("the command timed out after %s of running",
                 duration_text(supervision.timeout_ms).text);
        return EXIT_TIMED_OUT;
    }
    return WIFSIGNALED(end.wait_status) ? die_by(WTERMSIG(end.wait_status))
                                        : WEXITSTATUS(end.wait_status);
}

const struct cli_command cli_run = {
    .name = "run",
    .operands = "[--] COMMAND [ARGUMENT]...",
    .summary = "Run a command whose GPU allocations wait for their turn",
    .details =
        "Each pytest test, and each other process tree that reaches the GPU, is a task of its\n"
        "own. With --vram, --name or --rerun, the whole command is one task.\n\n"
        "The exit status is the command's own; 124 if it timed out, 125 if gpugate failed,\n"
        "126 if it could not be run, 127 if it was not found.",
    .options = options,
    .wraps_command = true,
    .run = run,
};
