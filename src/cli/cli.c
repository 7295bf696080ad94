#include "cli/cli.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config/config.h"
#include "store/trace.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/files.h"
#include "util/suggest.h"

static int own_option_count(const struct cli_command *command)
{
    int count = 0;

    while (command->options && command->options[count].name)
        count++;
    return count;
}

struct cli_option cli_option_at(const struct cli_command *command, int index)
{
    int task_option = index - own_option_count(command);

    if (task_option < 0)
        return command->options[index];
    if (!command->takes_task_options || task_option >= TASK_OPTION_COUNT)
        return (struct cli_option){0};

    const struct task_option_row *row = &task_option_rows[task_option];

    return (struct cli_option){.name = row->name, .value_name = row->value_name, .help = row->help};
}

/* getopt_long() is avoided: it takes abbreviations, which a later option could make ambiguous. */
static int find_option(const struct cli_command *command, const char *argument)
{
    char name[64];
    const char *bare = argument + strspn(argument, "-");
    struct suggestion suggestion = {.typed = name};
    struct cli_option option;

    snprintf(name, sizeof name, "%.*s", (int)strcspn(bare, "="), bare);
    for (int i = 0; (option = cli_option_at(command, i)).name; i++) {
        if (bare == argument + 2 && strcmp(name, option.name) == 0)
            return i;
        if (bare == argument + 1 && option.letter && bare[0] == option.letter &&
            (!bare[1] || (option.value_name && strspn(bare + 1, "0123456789"))))
            return i;
        suggest_offer(&suggestion, option.name);
    }
    return error_set(GPUGATE_EINVAL, "unknown option '%s'%s; see `gpugate %s --help`", argument,
                     suggest_hint(&suggestion, "--"), command->name);
}

static int store_value(const struct cli_command *command, int index, const char *value,
                       struct cli_arguments *arguments)
{
    struct cli_option option = cli_option_at(command, index);
    int task_option = index - own_option_count(command);

    if (option.only_once && arguments->values[index])
        return error_set(GPUGATE_EINVAL, "--%s can be given only once", option.name);
    if (task_option < 0) {
        arguments->values[index] = value;
        return 0;
    }
    arguments->task_option_values[task_option] = value;
    return cli_blame(&option,
                     task_options_set(&arguments->options, (enum task_option)task_option, value));
}

/* Advances `*argv` to the last word that the option takes. */
static int parse_option(const struct cli_command *command, char ***argv,
                        struct cli_arguments *arguments)
{
    int index = find_option(command, **argv);

    if (index < 0)
        return index;

    struct cli_option option = cli_option_at(command, index);
    const char *value = strchr(**argv, '=');
    const char *next = (*argv)[1];

    if (!option.value_name && value)
        return error_set(GPUGATE_EINVAL, "--%s takes no value; leave out the '='", option.name);
    if (value)
        value++;
    else if ((**argv)[1] != '-' && (**argv)[2]) /* as in -j16 */
        value = **argv + 2;
    else if (option.value_name && next && (option.takes_options || strncmp(next, "--", 2) != 0))
        value = *++*argv;
    if (option.value_name && (!value || !*value))
        return error_set(GPUGATE_EINVAL, "--%s needs a value: --%s %s", option.name, option.name,
                         option.value_name);
    return store_value(command, index, value ? value : "", arguments);
}

static bool is_help(const char *argument)
{
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

int cli_parse(const struct cli_command *command, char **argv, struct cli_arguments *arguments,
              bool *wants_help)
{
    bool only_help = argv[0] && !argv[1] && is_help(argv[0]);
    bool options_ended = command->passes_options && !only_help;

    *arguments = (struct cli_arguments){.operands = argv, .dashes_at = -1};
    for (; *argv; argv++) {
        if (options_ended || (*argv)[0] != '-' || !(*argv)[1]) {
            arguments->operands[arguments->operand_count++] = *argv;
            options_ended |= command->wraps_command;
        } else if (strcmp(*argv, "--") == 0) {
            options_ended = true;
            arguments->dashes_at = arguments->operand_count;
        } else if (is_help(*argv)) {
            *wants_help = true;
            return 0;
        } else if (parse_option(command, &argv, arguments) < 0) {
            return GPUGATE_EINVAL;
        }
    }
    arguments->operands[arguments->operand_count] = NULL;
    if (!command->wraps_command && !command->passes_options &&
        arguments->operand_count > command->operands_max)
        return error_set(GPUGATE_EINVAL, "unexpected argument '%s'; see `gpugate %s --help`",
                         arguments->operands[command->operands_max], command->name);
    return task_options_check(&arguments->options);
}

void cli_print_help(const struct cli_command *command)
{
    printf("Usage: gpugate %s [OPTION]...%s%s\n\n%s.\n", command->name,
           *command->operands ? " " : "", command->operands, command->summary);
    if (command->details)
        printf("\n%s\n", command->details);
    printf("\nOptions:\n");
    for (int i = 0; cli_option_at(command, i).name; i++) {
        struct cli_option option = cli_option_at(command, i);
        int width = option.letter ? printf("  -%c, ", option.letter) : printf("  ");

        width += printf("--%s %s", option.name, option.value_name ? option.value_name : "");
        printf("%*s%s\n", width < 20 ? 20 - width : 1, "", option.help);
    }
}

int cli_blame(const struct cli_option *option, int rc)
{
    return rc < 0 ? error_set(rc, "--%s: %s", option->name, error_message()) : rc;
}

int cli_check_writable(const char *path)
{
    struct stat status;

    if (strcmp(path, "-") == 0)
        return 0;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return error_set(GPUGATE_EINVAL, "%s is a folder; name a file", path);

    const char *slash = strrchr(path, '/');
    struct path folder = path_format("%.*s", slash ? (int)(slash + 1 - path) : 0, path);
    bool writable = access(path, W_OK) == 0 || access(slash ? folder.text : ".", W_OK) == 0;

    return writable ? 0 : error_system("cannot write %s", path);
}

int cli_read_shard(const char *text, const char *history, struct shard *shard)
{
    struct trace trace;

    *shard = (struct shard){.history = history};
    if (text && shard_parse(text, shard) < 0)
        return error_set(GPUGATE_EINVAL, "--shard: %s", error_message());
    if (history && !text)
        return error_set(GPUGATE_EINVAL, "--shard-history balances shards; give --shard too");
    if (history && strcmp(history, "-") == 0)
        return error_set(GPUGATE_EINVAL, "--shard-history needs a file, not standard input");
    if (!history)
        return 0;
    if (trace_load(history, &trace) < 0)
        return error_set(GPUGATE_EINVAL, "--shard-history: %s", error_message());
    trace_free(&trace);
    return 0;
}

int cli_check_config(void)
{
    static struct config config;

    return environment_text(ENV_CONFIG) ? config_load(&config, NULL) : 0;
}

int cli_call(struct call *call)
{
    struct state *state = state_lock();

    if (!connection_is_open())
        state->lane_flags |= state->lane ? 0 : WIRE_LANE_OBSERVER;

    int rc = connection_call(state, call);

    state_unlock();
    return rc;
}

void cli_print_json(json_t *document)
{
    json_dumpf(document, stdout, JSON_INDENT(2));
    putchar('\n');
    json_decref(document);
}
