#include <string.h>

#include "cli/cli.h"

const struct cli_command *const cli_commands[] = {
    &cli_run,      &cli_ctest,   &cli_gtest,  &cli_shim,     &cli_submit,
    &cli_list,     &cli_wait,    &cli_cancel, &cli_logs,     &cli_step_supervisor,
    &cli_probe,    &cli_status,  &cli_top,    &cli_metrics,  &cli_doctor,
    &cli_report,   &cli_history, &cli_merge,  &cli_split,    &cli_slurm_task,
    &cli_simulate, &cli_daemon,  &cli_stop,   &cli_complete, NULL,
};

const struct cli_command *cli_find(const char *name)
{
    for (const struct cli_command *const *command = cli_commands; *command; command++)
        if (strcmp((*command)->name, name) == 0)
            return *command;
    return NULL;
}
