#include "ctest/args.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "supervise/task_options.h"
#include "util/error.h"
#include "util/xalloc.h"

enum meaning {
    MEANS_TEXT, /* a value that could pass for an option */
    MEANS_PATH,
    MEANS_PATH_OR_NUMBERS,
    MEANS_FOLDER,
    MEANS_OVERWRITE,
    MEANS_PRESET,
    MEANS_PRESET_FILE,
    MEANS_ACTION,
    MEANS_DASHBOARD,
    MEANS_OTHER_WORK,
};

/* The options that take a value and matter here. */
static const struct known_option {
    const char *name, *short_name;
    enum meaning meaning;
} known_options[] = {
    {"--tests-regex", "-R", MEANS_TEXT},
    {"--exclude-regex", "-E", MEANS_TEXT},
    {"--label-exclude", "-LE", MEANS_TEXT},
    {"--label-regex", "-L", MEANS_TEXT},
    {"--output-junit", NULL, MEANS_PATH},
    {"--resource-spec-file", NULL, MEANS_PATH},
    {"--tests-from-file", NULL, MEANS_PATH},
    {"--exclude-from-file", NULL, MEANS_PATH},
    {"--tests-information", "-I", MEANS_PATH_OR_NUMBERS},
    {"--test-dir", NULL, MEANS_FOLDER},
    {"--build-dir", NULL, MEANS_FOLDER},
    {"--overwrite", NULL, MEANS_OVERWRITE},
    {"--preset", NULL, MEANS_PRESET},
    {"--presets-file", NULL, MEANS_PRESET_FILE},
    {"--test-action", "-T", MEANS_ACTION},
    {"--dashboard", "-D", MEANS_DASHBOARD},
    {"--script-new-process", "-SP", MEANS_OTHER_WORK},
    {"--script-run", "-SR", MEANS_OTHER_WORK},
    {"--script", "-S", MEANS_OTHER_WORK},
    {"--build-and-test", NULL, MEANS_OTHER_WORK},
    {"--extra-submit", NULL, MEANS_OTHER_WORK},
};

static const char *const listing_options[] = {
    "-N", "--show-only", "--print-labels", "--list-presets", "--version", "-version",
    "-h", "-H",          "-help",          "-usage",
};

static const char *const test_dashboards[] = {"ExperimentalTest", "NightlyTest", "ContinuousTest"};

/* What follows `prefix`, or NULL if the word does not start with it. */
static const char *after(const char *word, const char *prefix)
{
    return prefix && strncmp(word, prefix, strlen(prefix)) == 0 ? word + strlen(prefix) : NULL;
}

static bool is_among(const char *word, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *rest = after(word, names[i]);

        if (rest && (!*rest || *rest == '='))
            return true;
    }
    return false;
}

/* Finds the option at `word`, and its value: in the next word, after '=', or joined to "-X". */
static const struct known_option *find_option(char *const *word, const char **value)
{
    for (const struct known_option *option = known_options;
         option < known_options + COUNT_OF(known_options); option++) {
        const char *rest = after(*word, option->name);

        if (!rest || (*rest && *rest != '='))
            rest = after(*word, option->short_name);
        if (rest) {
            *value = *rest ? rest + (*rest == '=') : word[1];
            return *value ? option : NULL;
        }
    }
    return NULL;
}

static bool asks_for_other_work(enum meaning meaning, const char *value)
{
    if (meaning == MEANS_ACTION)
        return strcasecmp(value, "test") != 0;
    if (meaning == MEANS_DASHBOARD) /* or the definition of a variable */
        return !strchr(value, '=') && !is_among(value, test_dashboards, COUNT_OF(test_dashboards));
    return meaning == MEANS_OTHER_WORK;
}

static void note_option(struct args_sorted *sorted, const struct known_option *option,
                        const char *value)
{
    const char *folder =
        option->meaning == MEANS_OVERWRITE ? after(value, "BuildDirectory=") : NULL;

    if (folder || option->meaning == MEANS_FOLDER)
        sorted->folder = folder ? folder : value;
    else if (option->meaning == MEANS_PRESET)
        sorted->preset = value;
    else if (option->meaning == MEANS_PRESET_FILE)
        sorted->preset_file = value;
    else if (!sorted->obstacle && asks_for_other_work(option->meaning, value))
        sorted->obstacle = option->short_name ? option->short_name : option->name;
}

static const struct task_option_row *find_task_option(const char *name)
{
    for (int i = 0; name && i < TASK_OPTION_COUNT; i++)
        if (is_among(name, &task_option_rows[i].name, 1))
            return &task_option_rows[i];
    return NULL;
}

/* Each take_*_option() returns the number of words that it has used, or an error. */
static int take_own_option(char *const *word, const char *name, struct argv *own)
{
    const struct task_option_row *task_option = find_task_option(name);
    bool takes_next =
        task_option && task_option->value_name && !strchr(name, '=') && word[1] && *word[1] != '-';

    argv_add_format(own, "--%s%s%s", name, takes_next ? "=" : "", takes_next ? word[1] : "");
    return 1 + takes_next;
}

/* --shard and --shard-history need no prefix, because ctest has no such options. */
static int take_shard_option(char *const *word, struct args_sorted *sorted)
{
    const char *name = after(*word, after(*word, ARGS_OWN_PREFIX) ? ARGS_OWN_PREFIX : "--");
    const char *rest = name ? after(name, "shard-history") : NULL;
    const char **value = rest ? &sorted->shard_history : &sorted->shard;

    if (name && !rest)
        rest = after(name, "shard");
    if (!rest || (*rest && *rest != '='))
        return 0;
    *value = *rest ? rest + 1 : word[1];
    if (!*value)
        return error_set(GPUGATE_EINVAL, "%s needs a value", *word);
    return *rest ? 1 : 2;
}

static int take_ctest_option(char *const *word, struct args_sorted *sorted)
{
    const struct task_option_row *task_option = find_task_option(after(*word, "--"));
    const char *value = NULL;
    const struct known_option *option = find_option(word, &value);
    bool takes_next = option && value == word[1];

    /* A gpugate option with no prefix is refused, because an older ctest would ignore it. */
    if (task_option && task_option != &task_option_rows[TASK_OPTION_TIMEOUT])
        return error_set(GPUGATE_EINVAL, "ctest has no --%s; write " ARGS_OWN_PREFIX "%s",
                         task_option->name, task_option->name);
    if (option)
        note_option(sorted, option, value);
    if (is_among(*word, listing_options, COUNT_OF(listing_options)) || after(*word, "--help"))
        sorted->runs_nothing = true;
    argv_add(&sorted->ctest, *word);
    if (takes_next)
        argv_add(&sorted->ctest, value);
    return 1 + takes_next;
}

int args_sort(char *const *arguments, struct args_sorted *sorted)
{
    *sorted = (struct args_sorted){0};
    argv_add(&sorted->ctest, "ctest");
    while (*arguments && strcmp(*arguments, "--") != 0) {
        const char *name = after(*arguments, ARGS_OWN_PREFIX);
        int count = take_shard_option(arguments, sorted);

        if (!count)
            count = name ? take_own_option(arguments, name, &sorted->own)
                         : take_ctest_option(arguments, sorted);
        if (count < 0)
            return count;
        arguments += count;
    }
    for (; *arguments; arguments++)
        argv_add(&sorted->for_tests, *arguments);
    return 0;
}

void args_free_sorted(struct args_sorted *sorted)
{
    argv_free(&sorted->own);
    argv_free(&sorted->ctest);
    argv_free(&sorted->for_tests);
}

/* Makes the path `value`, which is the tail of `*word`, absolute. */
static void anchor(char **word, const char *value, enum meaning meaning, const char *tree)
{
    char *path = xformat("%s/%s", tree, value);

    if (meaning == MEANS_PATH || (meaning == MEANS_PATH_OR_NUMBERS && access(path, F_OK) == 0)) {
        char *anchored = xformat("%.*s%s", (int)(value - *word), *word, path);

        free(*word);
        *word = anchored;
    }
    free(path);
}

void args_anchor_paths(struct argv *ctest, const char *tree)
{
    for (char **word = ctest->items; *word; word++) {
        const char *value = NULL;
        const struct known_option *option = find_option(word, &value);

        word += option && value == word[1];
        if (option && *value && *value != '/')
            anchor(word, value, option->meaning, tree);
    }
}
