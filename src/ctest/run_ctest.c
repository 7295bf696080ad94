#include "ctest/run_ctest.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ctest/shadow_tree.h"
#include "supervise/child.h"
#include "supervise/scope.h"
#include "supervise/watch.h"
#include "util/descriptors.h"
#include "util/error.h"
#include "util/files.h"
#include "util/log.h"
#include "util/xalloc.h"

#define PROJECT_LINE "Test project "
#define CTEST_TESTS_FAILED 8 /* ctest's exit status */

static volatile sig_atomic_t stop_signal;

static void remember_signal(int number)
{
    stop_signal = number;
}

/* A signal is deferred until the shadow tree is removed. exec restores the defaults for ctest. */
static void defer_signals(void)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE};

    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (signal(numbers[i], remember_signal) == SIG_IGN)
            signal(numbers[i], SIG_IGN);
}

static void add_option(struct argv *command, const char *name, const char *value)
{
    if (!value)
        return;
    argv_add(command, name);
    argv_add(command, value);
}

static int run_command(const struct argv *command, int *wait_status)
{
    struct child_watch watch = {.on_interrupt = scope_end_waits, .on_tick = watch_runner};
    struct child_end end = {.wait_status = W_EXITCODE(0, stop_signal)};
    struct command_spec spec = {.role = SUPERVISE_COMMAND, .arguments = command->items};
    int rc = stop_signal ? 0 : scope_run_child(&spec, &watch, &end);

    /* The tests are ended here, because a killed ctest leaves them running. */
    if (end.interrupted || WIFSIGNALED(end.wait_status))
        child_end_tree(NULL);
    *wait_status = end.wait_status;
    if (rc == 0 && !end.interrupted && WIFSIGNALED(end.wait_status) && scope_daemon_is_given_up())
        return error_set(GPUGATE_EDAEMON, "ctest was ended, because the daemon does not answer");
    return rc;
}

static char *read_project_line(const char *log)
{
    FILE *file = fopen(log, "re");
    char *line = NULL;
    char *tree = NULL;
    size_t size = 0;

    while (file && !tree && getline(&line, &size, file) > 0) {
        line[strcspn(line, "\n")] = '\0';
        if (strncmp(line, PROJECT_LINE, strlen(PROJECT_LINE)) == 0)
            tree = xstrdup(line + strlen(PROJECT_LINE));
    }
    if (file)
        fclose(file);
    free(line);
    return tree;
}

/* ctest is asked for a preset's folder, because macros and inheritance go into the path. */
static int ask_for_tree(const struct args_sorted *sorted, const struct shadow_tree *shadow,
                        char **tree, int *wait_status)
{
    struct path log = path_format("%s/listing", shadow->root);
    struct argv command = {0};

    argv_add(&command, "ctest");
    add_option(&command, "--preset", sorted->preset);
    add_option(&command, "--presets-file", sorted->preset_file);
    add_option(&command, "--test-dir", sorted->folder);
    add_option(&command, "-O", log.text);
    /* Without this option, ctest would empty the preset's JUnit file. */
    add_option(&command, "--output-junit", path_format("%s.xml", log.text).text);
    argv_add(&command, "-N");
    argv_add(&command, "-Q");

    int rc = run_command(&command, wait_status);

    if (rc == 0 && *wait_status == 0 && !(*tree = read_project_line(log.text)))
        rc = error_set(GPUGATE_EINVAL, "ctest does not say which folder the preset '%s' tests",
                       sorted->preset);
    argv_free(&command);
    return rc;
}

/* Leaves `tree` NULL if ctest has refused. */
static int find_tree(const struct args_sorted *sorted, const struct shadow_tree *shadow,
                     char **tree, int *wait_status)
{
    const char *folder = sorted->folder ? sorted->folder : ".";

    if (sorted->preset)
        return ask_for_tree(sorted, shadow, tree, wait_status);
    *tree = realpath(folder, NULL);
    return *tree ? 0 : error_system("cannot test %s", folder);
}

static const char *junit_path(const struct argv *command)
{
    static const char option[] = "--output-junit";
    const char *path = NULL;

    for (char *const *word = command->items; *word; word++)
        if (strncmp(*word, option, strlen(option)) == 0)
            path = (*word)[strlen(option)] ? *word + strlen(option) + 1 : word[1];
    return path;
}

static int read_preset(const struct args_sorted *sorted, struct preset *preset)
{
    int rc = preset_read(sorted->preset, sorted->preset_file, preset);

    if (rc == 0 && !preset->known)
        log_line("cannot follow the files that define the preset '%s', so queue time counts "
                 "against its timeout; give --timeout",
                 sorted->preset);
    if (rc == 0 && preset->junit_is_unknown && !junit_path(&sorted->ctest))
        log_line("cannot expand the preset's outputJUnitFile, so it gets no figures, and no label "
                 "by which `merge` could miss a shard; give --output-junit");
    return rc;
}

static void print_notes(const struct shadow_tree *shadow)
{
    int fd = open(shadow->notes, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return;
    descriptors_copy(fd, STDERR_FILENO);
    close(fd);
}

/* `junit` is the preset's file, or NULL, and becomes the one that ctest is to write. */
static int choose_junit(struct argv *command, const struct shard_receipt *receipt, char **junit)
{
    const char *wanted = junit_path(command) ? junit_path(command) : *junit;
    const char *written = receipt->report ? receipt->report : wanted;
    char *copy = written ? xstrdup(written) : NULL;
    int rc = shard_sign(receipt, wanted);

    if (wanted)
        files_remove_stale(wanted);
    add_option(command, "--output-junit", receipt->report);
    free(*junit);
    *junit = copy;
    return rc;
}

static int run_in_shadow_tree(const struct args_sorted *sorted, const struct shadow_tree *shadow,
                              const char *tree, const struct shard_receipt *receipt,
                              int *wait_status, char **junit)
{
    struct argv command = {0};

    argv_add_all(&command, &sorted->ctest);
    args_anchor_paths(&command, tree);

    int rc = choose_junit(&command, receipt, junit);

    add_option(&command, "--test-dir", shadow->folder);
    /* Without this, DartConfiguration.tcl or a preset leads ctest to the real tree, ungated. */
    argv_add(&command, "--overwrite");
    argv_add_format(&command, "BuildDirectory=%s", shadow->folder);
    argv_add_all(&command, &sorted->for_tests);
    if (rc == 0)
        rc = run_command(&command, wait_status);
    print_notes(shadow);
    /* ctest has named its logs by their path in the shadow tree, which is about to be removed. */
    if (rc == 0 && WIFEXITED(*wait_status) && WEXITSTATUS(*wait_status) == CTEST_TESTS_FAILED)
        log_line("ctest's logs are in %s/Testing/Temporary", tree);
    argv_free(&command);
    return rc;
}

static bool has_test_file(const char *tree)
{
    return access(path_format("%s/CTestTestfile.cmake", tree).text, F_OK) == 0 ||
           access(path_format("%s/DartTestfile.txt", tree).text, F_OK) == 0;
}

static int test_tree(const struct args_sorted *sorted, const struct shadow_tree *shadow,
                     const char *tree, const struct shard_receipt *receipt, int *wait_status,
                     char **junit)
{
    struct preset preset = {0};

    /* A tree with no test file is not shadowed, so that ctest can report the missing file. */
    if (!has_test_file(tree))
        return shard_sign(receipt, NULL) < 0 ? GPUGATE_ESYSTEM
                                             : run_command(&sorted->ctest, wait_status);

    int rc = sorted->preset ? read_preset(sorted, &preset) : 0;

    if (rc == 0 && *preset.junit)
        *junit =
            *preset.junit == '/' ? xstrdup(preset.junit) : xformat("%s/%s", tree, preset.junit);
    if (rc == 0)
        rc = shadow_tree_fill(shadow, tree, &sorted->own, sorted->preset ? &preset : NULL);
    return rc < 0 ? rc : run_in_shadow_tree(sorted, shadow, tree, receipt, wait_status, junit);
}

int run_ctest(const struct args_sorted *sorted, const struct shard_receipt *receipt,
              int *wait_status, char **junit)
{
    struct shadow_tree shadow;
    char *tree = NULL;

    defer_signals();

    int rc = shadow_tree_open(&shadow);

    if (rc < 0)
        return rc;
    rc = find_tree(sorted, &shadow, &tree, wait_status);
    if (tree)
        rc = test_tree(sorted, &shadow, tree, receipt, wait_status, junit);
    shadow_tree_close(&shadow);
    free(tree);
    return rc;
}
