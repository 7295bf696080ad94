#include "gtest/flags.h"

#include "util/environment.h"
#include "util/error.h"
#include "util/text.h"
#include "util/xalloc.h"

#define PREFIX "--gtest_"
#define FLAG_FILE_MAX_BYTES (64 * MIB)

/* The value of the flag, "" if it has none, or NULL for any other word. */
static const char *value_of(const char *word, const char *name)
{
    size_t length = strlen(PREFIX) + strlen(name);

    if (strncmp(word, PREFIX, strlen(PREFIX)) != 0 ||
        strncmp(word + strlen(PREFIX), name, strlen(name)) != 0)
        return NULL;
    return word[length] == '=' ? word + length + 1 : word[length] ? NULL : "";
}

/* Returns true if the word is that flag. */
static bool read_switch(const char *word, const char *name, bool *is_on)
{
    const char *value = value_of(word, name);

    if (value)
        *is_on = *value != '0' && *value != 'f' && *value != 'F';
    return value;
}

static void read_word(const char *word, struct flags *flags, char **output)
{
    if (value_of(word, "output")) {
        free(*output);
        *output = xstrdup(value_of(word, "output"));
        return;
    }
    if (read_switch(word, "brief", &flags->is_brief))
        return;
    read_switch(word, "also_run_disabled_tests", &flags->runs_disabled);
    read_switch(word, "fail_fast", &flags->fails_fast);
    read_switch(word, "list_tests", &flags->runs_nothing);
    flags->runs_nothing |= strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 ||
                           strcmp(word, PREFIX "repeat=0") == 0;
    argv_add(&flags->command, word);
}

/* The file itself stays among the arguments, as a filter in it may be too long for one. */
static int read_flag_file(const char *path, struct flags *flags, char **output)
{
    struct argv command = flags->command;
    char *text = NULL;
    int rc = text_read_file(path, FLAG_FILE_MAX_BYTES, &text);

    flags->command = (struct argv){0};
    for (char *rest = text, *line; rc == 0 && (line = strsep(&rest, "\r\n"));)
        read_word(line, flags, output);
    argv_free(&flags->command);
    flags->command = command;
    free(text);
    return rc;
}

const char *flags_program(const struct flags *flags)
{
    return basename(flags->command.items[0]);
}

/* "xml", "xml:FILE" or "xml:FOLDER/", as in gtest. */
static int choose_report_path(const char *output, struct flags *flags)
{
    const char *path = strncmp(output, "xml:", 4) == 0 ? output + 4 : NULL;

    if (!*output)
        return 0;
    if (!path && strcmp(output, "xml") != 0)
        return error_set(GPUGATE_EINVAL,
                         "'%s' as gtest's output: only XML can be merged; give xml:FILE", output);
    if (path && *path && path[strlen(path) - 1] != '/')
        flags->report_path = xstrdup(path);
    else
        flags->report_path =
            path ? xformat("%s%s.xml", path, flags_program(flags)) : xstrdup("test_detail.xml");
    return 0;
}

static char *output_in_environment(void)
{
    const char *bazels = environment_text("XML_OUTPUT_FILE");

    if (getenv("GTEST_OUTPUT"))
        return xstrdup(getenv("GTEST_OUTPUT"));
    return bazels ? xformat("xml:%s", bazels) : xstrdup("");
}

int flags_read(char *const *arguments, struct flags *flags)
{
    char *output = output_in_environment();
    int rc = 0;

    *flags = (struct flags){.runs_disabled = environment_flag("GTEST_ALSO_RUN_DISABLED_TESTS"),
                            .fails_fast = environment_flag("GTEST_FAIL_FAST"),
                            .is_brief = environment_flag("GTEST_BRIEF")};
    argv_add(&flags->command, arguments[0]);
    for (char *const *word = arguments + 1; rc == 0 && *word; word++) {
        read_word(*word, flags, &output);
        if (value_of(*word, "flagfile"))
            rc = read_flag_file(value_of(*word, "flagfile"), flags, &output);
    }
    if (rc == 0 && !flags->runs_nothing)
        rc = choose_report_path(output, flags);
    free(output);
    return rc;
}

void flags_free(struct flags *flags)
{
    argv_free(&flags->command);
    free(flags->report_path);
}

void flags_clear_variables(void)
{
    static const char *const names[] = {"GTEST_SHARD_INDEX", "GTEST_TOTAL_SHARDS",
                                        "GTEST_SHARD_STATUS_FILE", "GTEST_BRIEF",
                                        "TEST_PREMATURE_EXIT_FILE"};

    for (size_t i = 0; i < COUNT_OF(names); i++)
        unsetenv(names[i]);
}
