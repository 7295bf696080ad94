#include "slurm/commands.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>
#include <wordexp.h>

#include "util/capture.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/visible_devices.h"
#include "util/xalloc.h"

static const struct {
    const char *name, *short_name, *why;
} refused[] = {
    {"--array", "-a", "--slurm N makes the array"},
    {"--wrap", NULL, "gpugate supplies the script"},
    {"--wait", "-W", "gpugate does the waiting"},
    {"--output", "-o", "`gpugate logs` has the output"},
    {"--error", "-e", "`gpugate logs` has the output"},
    {"--chdir", "-D", "the shards run in the working folder"},
    {"--clusters", "-M", "set SLURM_CLUSTERS, which squeue and scancel heed too"},
    {"--quiet", "-Q", "gpugate needs the job's id"},
    {"--test-only", NULL, "gpugate needs the job's id"},
};

/* Variables that Slurm's commands do not get: they describe this host, or change the commands. */
static const char *const local_variables[] = {
    "GPUGATE_SOCKET=",
    "GPUGATE_STATE_DIR=",
    "GPUGATE_RUN=",
    "GPUGATE_LANE=",
    "GPUGATE_CARDS=",
    "GPUGATE_PIN=",
    "GPUGATE_SHARD",
    ENV_ROCR_VISIBLE "=",
    ENV_HIP_VISIBLE "=",
    ENV_CUDA_VISIBLE "=",
    ENV_GPU_ORDINAL "=",
    "SLURM_JOB_GPUS=",
    "SLURM_GPUS_ON_NODE=",
    "SQUEUE_",
    "SCANCEL_",
    "SINFO_",
    "SBATCH_WAIT=",
    "SBATCH_ERROR=",
};

static bool starts_with(const char *text, const char *start)
{
    return start && strncmp(text, start, strlen(start)) == 0;
}

static int check_argument(const char *word)
{
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        size_t length = strlen(refused[i].name);

        if (starts_with(word, refused[i].short_name) ||
            (starts_with(word, refused[i].name) && (!word[length] || word[length] == '=')))
            return error_set(GPUGATE_EINVAL, "leave out %s: %s", refused[i].name, refused[i].why);
    }
    return 0;
}

int slurm_parse_arguments(const char *text, struct argv *arguments)
{
    wordexp_t expansion;
    int rc = 0;

    if (!text)
        return 0;
    if (wordexp(text, &expansion, WRDE_NOCMD) != 0)
        return error_set(GPUGATE_EINVAL,
                         "cannot split '%.200s' into arguments; close its quotes, and put any of "
                         "|&;<>(){} inside some",
                         text);
    for (size_t i = 0; rc == 0 && i < expansion.we_wordc; i++)
        if ((rc = check_argument(expansion.we_wordv[i])) == 0)
            argv_add(arguments, expansion.we_wordv[i]);
    wordfree(&expansion);
    return rc;
}

static bool is_local(const char *entry)
{
    for (size_t i = 0; i < COUNT_OF(local_variables); i++)
        if (starts_with(entry, local_variables[i]))
            return true;
    return false;
}

/* Sets the error to the command's own message, on one line. */
static int command_error(const char *name, struct capture *capture)
{
    char *text = *capture->err ? capture->err : capture->out;

    for (size_t length = strlen(text); length && text[length - 1] == '\n';)
        text[--length] = '\0';
    for (char *newline; (newline = strchr(text, '\n'));)
        *newline = ' ';
    return error_set(GPUGATE_ESYSTEM, "%s failed: %.800s", name, *text ? text : "it gave no cause");
}

static int run(char *const *arguments, struct capture *capture)
{
    struct argv variables = {0};

    for (char **entry = environ; *entry; entry++)
        if (!is_local(*entry))
            argv_add(&variables, *entry);

    int rc = capture_run(arguments, variables.items, capture);
    bool is_missing = errno == ENOENT;

    argv_free(&variables);
    if (rc == 0)
        return capture->wait_status ? command_error(arguments[0], capture) : 0;
    if (!is_missing)
        return GPUGATE_ESYSTEM;
    return error_set(GPUGATE_ESYSTEM,
                     "there is no Slurm here: `%s` is not on PATH. Submit from a login node, or "
                     "give each machine its --shard I/N",
                     arguments[0]);
}

int slurm_manages_gpus(bool *manages)
{
    struct capture capture;
    int rc = run((char *[]){"sinfo", "--all", "--noheader", "--format=%G", NULL}, &capture);

    *manages = strstr(capture.out, "gpu");
    capture_free(&capture);
    return rc;
}

/* A share of a GPU counts as naming GPUs, and so does "none". */
static bool names_gpus(const char *list)
{
    return list && (strstr(list, "gpu") || strstr(list, "mps") || strstr(list, "shard") ||
                    strcmp(list, "none") == 0);
}

/* The value of the option's last occurrence, or `fallback`. */
static const char *value_of(const struct argv *arguments, const char *name, const char *fallback)
{
    for (size_t i = arguments->count; i-- > 0;) {
        const char *word = arguments->items[i];

        if (starts_with(word, name) && strchr("=", word[strlen(name)]))
            return word[strlen(name)] ? word + strlen(name) + 1 : arguments->items[i + 1];
    }
    return fallback;
}

void slurm_request_gpu(struct argv *arguments)
{
    const char *list = value_of(arguments, "--gres", environment_text("SBATCH_GRES"));
    bool asks = names_gpus(list) || names_gpus(value_of(arguments, "--tres-per-task",
                                                        environment_text("SBATCH_TRES_PER_TASK")));

    for (size_t i = 0; i < arguments->count; i++)
        asks |=
            starts_with(arguments->items[i], "--gpus") || starts_with(arguments->items[i], "-G");
    for (char **entry = environ; *entry; entry++)
        asks |= starts_with(*entry, "SBATCH_GPUS");
    if (!asks) /* a later --gres replaces an earlier one */
        argv_add_format(arguments, "--gres=%s%sgpu:1", list ? list : "", list ? "," : "");
}

int slurm_submit(const struct argv *arguments, int64_t *array)
{
    struct argv command = {0};
    struct capture capture;

    argv_add(&command, "sbatch");
    argv_add(&command, "--parsable");
    argv_add_all(&command, arguments);

    int rc = run(command.items, &capture);

    /* A site's filter may print lines of its own first. */
    *array = 0;
    for (char *rest = capture.out, *line; rc == 0 && (line = strsep(&rest, "\n"));)
        if (leading_number(line) && strchr(";", line[strspn(line, "0123456789")]))
            *array = (int64_t)leading_number(line);
    if (rc == 0 && !*array)
        rc = error_set(GPUGATE_ESYSTEM, "sbatch named no job");
    capture_free(&capture);
    argv_free(&command);
    return rc;
}

/* The arrays' ids, each once and joined by commas; "" if there is none. */
static char *list_arrays(const struct array_task *tasks, size_t count)
{
    char *list = xstrdup("");

    for (size_t i = 0; i < count; i++) {
        bool is_new = tasks[i].array;

        for (size_t j = 0; is_new && j < i; j++)
            is_new = tasks[j].array != tasks[i].array;
        if (!is_new)
            continue;

        char *longer = xformat("%s%s%" PRId64, list, *list ? "," : "", tasks[i].array);

        free(list);
        list = longer;
    }
    return list;
}

static void read_task(char *line, struct array_task *tasks, size_t count)
{
    int64_t array = (int64_t)leading_number(strsep(&line, "|"));
    uint64_t number = leading_number(strsep(&line, "|"));
    const char *state = strsep(&line, "|");
    const char *node = strsep(&line, "|");

    for (struct array_task *task = tasks; line && task < tasks + count; task++) {
        if (task->array != array || (uint64_t)task->number != number)
            continue;
        snprintf(task->state, sizeof task->state, "%s", state);
        snprintf(task->reason, sizeof task->reason, "%s", line);
        if (*node)
            snprintf(task->node, sizeof task->node, "%s", node);
    }
}

int slurm_query(struct array_task *tasks, size_t count)
{
    char *arrays = list_arrays(tasks, count);
    struct capture capture = {0};
    char *command[] = {"squeue",     "--all",        "--array",
                       "--noheader", "--states=all", "--format=%F|%K|%T|%N|%r",
                       "--jobs",     arrays,         NULL};
    int rc = *arrays ? run(command, &capture) : 0;

    /* Slurm forgets a job some minutes after its end. */
    if (rc < 0 && strstr(capture.err, "Invalid job id"))
        rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++)
        tasks[i].state[0] = '\0';
    for (char *rest = capture.out, *line; rc == 0 && (line = strsep(&rest, "\n"));)
        read_task(line, tasks, count);
    capture_free(&capture);
    free(arrays);
    return rc;
}

int slurm_cancel(const struct array_task *tasks, size_t count)
{
    struct argv command = {0};
    struct capture capture = {0};

    argv_add(&command, "scancel");
    argv_add(&command, "--quiet");
    for (size_t i = 0; i < count; i++)
        if (tasks[i].array)
            argv_add_format(&command, "%" PRId64 "_%d", tasks[i].array, tasks[i].number);

    int rc = command.count > 2 ? run(command.items, &capture) : 0;

    capture_free(&capture);
    argv_free(&command);
    return rc;
}
