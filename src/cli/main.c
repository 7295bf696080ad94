#include <stdio.h>
#include <string.h>

#include "cli/cli.h"
#include "supervise/child_env.h"
#include "util/error.h"
#include "util/log.h"
#include "util/suggest.h"
#include "util/text.h"

static void print_overview(FILE *out)
{
    fprintf(out, "Usage: gpugate COMMAND [OPTION]...\n\n"
                 "Lets GPU test suites use every CPU core without running out of GPU memory:\n\n"
                 "    gpugate run -- pytest -n 16\n\nCommands:\n");
    for (const struct cli_command *const *command = cli_commands; *command; command++)
        if (!(*command)->internal)
            fprintf(out, "  %-10s%s\n", (*command)->name, (*command)->summary);
    fprintf(out,
            "\n`gpugate COMMAND --help` describes one; `gpugate --version` gives the version.\n");
}

static const struct cli_command *find_command(const char *name)
{
    const struct cli_command *found = cli_find(name);
    struct suggestion suggestion = {.typed = name};

    if (found)
        return found;
    for (const struct cli_command *const *command = cli_commands; *command; command++)
        if (!(*command)->internal)
            suggest_offer(&suggestion, (*command)->name);
    log_line("unknown command '%s'%s; see `gpugate --help`", name, suggest_hint(&suggestion, ""));
    return NULL;
}

static int run_command(const struct cli_command *command, char **argv, bool wants_help)
{
    struct cli_arguments arguments;
    int rc = cli_parse(command, argv, &arguments, &wants_help);

    child_env_prepare_client();
    if (rc == 0 && wants_help)
        cli_print_help(command);
    else if (rc == 0)
        rc = command->run(&arguments);
    if (rc >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        rc = error_system("cannot write the output");
    if (rc >= 0)
        return rc;

    char *message = text_printable(error_message()); /* the message may quote a file */

    log_line("%s", message);
    free(message);
    if (command->wraps_command)
        return EXIT_OWN_FAILURE;
    return rc == GPUGATE_EINVAL ? EXIT_USAGE : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("gpugate %s\n", GPUGATE_VERSION);
        return EXIT_SUCCESS;
    }

    bool wants_help =
        !strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help");

    if (wants_help && argc == 2) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }

    const struct cli_command *command = find_command(argv[1 + wants_help]);

    return command ? run_command(command, argv + 2 + wants_help, wants_help) : EXIT_USAGE;
}
