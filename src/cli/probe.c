#include "gpu/probe.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "cli/cli.h"
#include "util/descriptors.h"
#include "util/log.h"
#include "util/units.h"

#define LIST_DEADLINE_SECONDS 30

enum {
    HOLD,
    LIST,
    RUNTIME,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [HOLD] = {"hold", "SIZE", "allocate this much, check it, and keep it until killed"},
    [LIST] = {"list", NULL, "print the GPUs that the runtime sees, in the order of its ordinals"},
    [RUNTIME] = {"runtime", "NAME", "ask only hip, or only cuda"},
};

static void on_alarm(int number)
{
    static const char message[] = "gpugate: the GPU runtime does not answer\n";
    ssize_t written = write(STDERR_FILENO, message, sizeof message - 1);

    (void)number;
    (void)written;
    _exit(EXIT_FAILURE);
}

static void start_alarm(void)
{
    sigset_t alarms;

    sigemptyset(&alarms);
    sigaddset(&alarms, SIGALRM);
    sigprocmask(SIG_UNBLOCK, &alarms, NULL);
    signal(SIGALRM, on_alarm);
    alarm(LIST_DEADLINE_SECONDS);
}

/* Exits without the runtime's exit handlers, which wait for the GPU. */
static int exit_now(int status)
{
    if (fflush(stdout) != 0)
        return error_system("cannot write the output");
    _exit(status);
}

static int list(const char *runtime)
{
    struct probe_gpus gpus;

    start_alarm();

    int rc = probe_list(runtime, &gpus);

    if (rc < 0)
        return rc;
    for (int i = 0; i < gpus.count; i++)
        puts(gpus.ids[i]);
    return exit_now(EXIT_SUCCESS);
}

static _Noreturn void hold(const char *address, int64_t bytes)
{
    printf(PROBE_HOLDING " %s on %s\n", size_text(bytes).text, address);
    fflush(stdout);
    for (;;)
        pause();
}

static int check(const char *runtime, const char *address, const char *hold_size)
{
    struct size size = {.bytes = PROBE_LEAST_BYTES};
    int rc = hold_size ? size_parse(hold_size, &size) : 0;

    if (rc == 0 && size.bytes < PROBE_LEAST_BYTES)
        rc = error_set(GPUGATE_EINVAL, "give a size of at least 1M, and not a share");
    if (rc < 0)
        return cli_blame(&options[HOLD], rc);

    int result = probe_check(runtime, address, size.bytes);

    if (result < 0)
        return result;
    if (result != HEALTH_OK)
        log_line("%s", error_message());
    else if (hold_size)
        hold(address, size.bytes);
    else
        printf("%s is healthy\n", address);
    return exit_now(result);
}

static int run(const struct cli_arguments *arguments)
{
    const char *runtime = arguments->values[RUNTIME];

    if ((arguments->values[LIST] != NULL) == (arguments->operand_count > 0))
        return error_set(GPUGATE_EINVAL,
                         "give --list or a PCI address; see `gpugate probe --help`");
    if (arguments->values[LIST] && arguments->values[HOLD])
        return error_set(GPUGATE_EINVAL, "--hold needs a PCI address, and not --list");
    /* Inherited connections are closed, because this process may stick in the driver. */
    descriptors_close_others(NULL, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "gpugate-probe");
    return arguments->values[LIST]
               ? list(runtime)
               : check(runtime, arguments->operands[0], arguments->values[HOLD]);
}

const struct cli_command cli_probe = {
    .name = "probe",
    .operands = "[ADDRESS]",
    .summary = "Check a GPU through the HIP runtime or the CUDA driver",
    .details = "Writes to the GPU at a PCI address and reads back. Exits with 0 if it is healthy,\n"
               "1 if it failed, and 3 if it is full or no runtime can reach it.\n"
               "\n"
               "    gpugate probe 0000:03:00.0",
    .options = options,
    .operands_max = 1,
    .internal = true,
    .run = run,
};
