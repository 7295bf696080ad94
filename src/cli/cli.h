/* Each command is a file with a descriptor. Help, parsing and dispatch all come from those. */
#pragma once

#include <jansson.h>

#include "client/connection.h"
#include "shard/shard.h"
#include "supervise/task_options.h"

#define CLI_OPTIONS_MAX 16

#define EXIT_USAGE 2
#define EXIT_TIMED_OUT 124
#define EXIT_OWN_FAILURE 125

struct cli_option {
    const char *name;
    const char *value_name; /* NULL for a flag */
    const char *help;
    char letter;        /* of its short form, or 0 */
    bool takes_options; /* its value is another program's options, and so may start with "--" */
    bool only_once;     /* a second value would silently drop work that the first asks for */
};

struct cli_arguments {
    const char *values[CLI_OPTIONS_MAX]; /* by option: NULL if absent, "" for a given flag */
    struct task_options options;
    const char *task_option_values[TASK_OPTION_COUNT]; /* as they were given */
    char **operands;                                   /* ends with NULL */
    int operand_count;
    int dashes_at; /* how many operands came before "--", or -1 if there was none */
};

struct cli_command {
    const char *name;
    const char *operands;
    const char *summary;
    const char *details;
    const struct cli_option *options; /* ends with a nameless one; may be NULL */
    int operands_max;
    bool takes_task_options; /* the options of supervise/task_options.h come after its own */
    bool passes_options;     /* the options are another program's, and arrive as operands */
    bool internal;           /* only gpugate runs it, so the overview leaves it out */
    bool wraps_command; /* options end at the first operand, and every failure exits with 125 */

    /* Returns an exit status, or an error for main() to report. */
    int (*run)(const struct cli_arguments *arguments);
};

extern const struct cli_command cli_run, cli_ctest, cli_gtest, cli_shim, cli_submit, cli_list,
    cli_wait, cli_cancel, cli_logs, cli_step_supervisor, cli_probe, cli_status, cli_top,
    cli_metrics, cli_doctor, cli_report, cli_history, cli_merge, cli_split, cli_slurm_task,
    cli_simulate, cli_daemon, cli_stop, cli_complete;
extern const struct cli_command *const cli_commands[]; /* ends with NULL */

/* NULL if there is none of that name. */
const struct cli_command *cli_find(const char *name);

/* The command's own options, then the task options. Past the end, the name is NULL. */
struct cli_option cli_option_at(const struct cli_command *command, int index);

/* Parses `argv`, which starts after the command's name. Sets `wants_help` for --help. */
int cli_parse(const struct cli_command *command, char **argv, struct cli_arguments *arguments,
              bool *wants_help);
void cli_print_help(const struct cli_command *command);

/* Puts the option's name in front of the message, if `rc` is an error. */
int cli_blame(const struct cli_option *option, int rc);

/* Fails unless a file can be written there, so that a bad path is found before the run. */
int cli_check_writable(const char *path);

/* Takes the values of the two options below, either of which may be NULL. Checks the file. */
int cli_read_shard(const char *text, const char *history, struct shard *shard);

/* clang-format off */
#define CLI_SHARD_OPTION {"shard", "I/N", "run only the Ith of N even parts of the suite"}
#define CLI_SHARD_HISTORY_OPTION \
    {"shard-history", "FILE", "balance the parts by this exported history"}
/* clang-format on */

/* Fails if GPUGATE_CONFIG names a bad file. A running daemon would never read it, or report it. */
int cli_check_config(void);

/* Asks the daemon, as a client that takes no part in any task. */
int cli_call(struct call *call);

/* Prints the document, and releases it. */
void cli_print_json(json_t *document);
