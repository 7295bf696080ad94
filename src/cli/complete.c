/*
 * Tells the shells' completion scripts what may come next, from the commands' descriptors. Its
 * operands are the words after "gpugate", up to the one being typed. The first line of the answer:
 *
 *     words        one "candidate:description" a line follows
 *     files        a file's name, or anything else
 *     command N    another command, which starts at the Nth word
 */
#include <stdio.h>
#include <string.h>

#include "cli/cli.h"

static void offer(const char *typed, const char *dashes, const char *name, const char *description)
{
    char word[64];

    snprintf(word, sizeof word, "%s%s", dashes, name);
    if (strncmp(word, typed, strlen(typed)) == 0)
        printf("%s:%s\n", word, description);
}

static void offer_commands(const char *typed)
{
    puts("words");
    if (*typed == '-') {
        offer(typed, "--", "help", "list the commands");
        offer(typed, "--", "version", "print the version");
    }
    for (const struct cli_command *const *command = cli_commands; *command; command++)
        if (!(*command)->internal)
            offer(typed, "", (*command)->name, (*command)->summary);
}

static void offer_options(const struct cli_command *command, const char *typed)
{
    struct cli_option option;

    puts("words");
    for (int i = 0; (option = cli_option_at(command, i)).name; i++)
        offer(typed, "--", option.name, option.help);
    offer(typed, "--", "help", "describe the command");
}

static bool awaits_value(const struct cli_command *command, const char *word)
{
    struct cli_option option;

    for (int i = 0; (option = cli_option_at(command, i)).name; i++)
        if (word[1] == '-' ? strcmp(word + 2, option.name) == 0
                           : option.letter && word[1] == option.letter && !word[2])
            return option.value_name;
    return false;
}

/* `words[0]` is the command's name, and `words[last]` is being typed. */
static void offer_arguments(const struct cli_command *command, char *const *words, int last)
{
    int at = 1;

    for (; at < last && strcmp(words[at], "--") != 0; at++) {
        if (words[at][0] == '-')
            at += awaits_value(command, words[at]);
        else if (command->wraps_command)
            break;
    }

    bool after_dashes = at < last && words[at][0] == '-';

    if (at == last && words[at][0] == '-' && !strchr(words[at], '='))
        offer_options(command, words[at]);
    else if (after_dashes || (command->wraps_command && at <= last && words[at][0] != '-'))
        printf("command %d\n", at + 1 + after_dashes);
    else
        puts("files");
}

static int run(const struct cli_arguments *arguments)
{
    char *const *words = arguments->operands;
    int last = arguments->operand_count - 1;
    const struct cli_command *command = last > 0 ? cli_find(words[0]) : NULL;

    if (last <= 0 || (last == 1 && strcmp(words[0], "help") == 0))
        offer_commands(last < 0 ? "" : words[last]);
    else if (!command)
        puts("files");
    else if (command->passes_options)
        puts("command 1"); /* the command is named after the program that takes them */
    else
        offer_arguments(command, words, last);
    return 0;
}

const struct cli_command cli_complete = {
    .name = "complete",
    .operands = "WORD...",
    .summary = "Tell a shell what may follow the words",
    .passes_options = true,
    .internal = true,
    .run = run,
};
