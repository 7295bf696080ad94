#include "ctest/shim_env.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/descriptors.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/files.h"
#include "util/text.h"
#include "util/units.h"
#include "util/xalloc.h"

/* For all tests */
#define ENV_DEFAULT_TIMEOUT "GPUGATE_CTEST_TIMEOUT"
#define ENV_TRIES "GPUGATE_CTEST_TRIES"
#define ENV_BUILD_CONFIG "GPUGATE_CTEST_CONFIG"
#define ENV_SEARCH_PATH "GPUGATE_CTEST_PATH"
#define ENV_NOTES "GPUGATE_CTEST_NOTES"
#define ENV_ALOUD "GPUGATE_CTEST_ALOUD"
#define ENV_CTEST_RUN "GPUGATE_CTEST_RUN"

/* For one test. The name of a task option or of a property follows. */
#define ENV_TEST_PREFIX "GPUGATE_TEST_"

/* ctest's own. With a resource file, a test that has no RESOURCE_GROUPS gets 0. */
#define ENV_GROUP_COUNT "CTEST_RESOURCE_GROUP_COUNT"

#define SECONDS_MAX 1e9

static char *take_variable(const char *field)
{
    char *name = xformat(ENV_TEST_PREFIX "%s", field);

    for (char *letter = name; *letter; letter++)
        *letter = (char)(*letter == '-' ? '_' : toupper((unsigned char)*letter));

    const char *value = getenv(name);
    char *copy = value ? xstrdup(value) : NULL;

    unsetenv(name);
    free(name);
    return copy;
}

static char *decode_hex(char *text)
{
    size_t length = text ? strlen(text) / 2 : 0;

    for (size_t i = 0; i < length; i++)
        text[i] = (char)strtol((char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
    if (text)
        text[length] = '\0';
    return text;
}

int64_t shim_env_parse_ms(const char *seconds)
{
    double number = seconds ? strtod(seconds, NULL) : 0;

    if (number > 0)
        return number < SECONDS_MAX ? max64((int64_t)(number * 1000), 1) : 0;
    return number < 0 ? -1 : 0;
}

static int apply(struct task_options *options, enum task_option option, const char *text)
{
    if (option == TASK_OPTION_TIMEOUT) {
        int64_t timeout_ms = shim_env_parse_ms(text);

        options->timeout_ms = timeout_ms < 0 ? options->timeout_ms : timeout_ms;
        return 0;
    }
    if (!task_option_rows[option].value_name)
        text = strcmp(text, "1") == 0 ? "" : NULL;

    int rc = task_options_set(options, option, text);

    return rc < 0 ? error_set(rc, "its %s property: %s", task_option_rows[option].name,
                              error_message())
                  : 0;
}

static void take_outcome_properties(struct shim_env *shim_env)
{
    char *skip_status = take_variable("skip-return-code");
    char *will_fail = take_variable("will-fail");

    shim_env->pass_patterns = decode_hex(take_variable("pass"));
    shim_env->fail_patterns = decode_hex(take_variable("fail"));
    shim_env->skip_patterns = decode_hex(take_variable("skip"));
    shim_env->skip_status = skip_status ? (int)digits_parse(skip_status, 3) : -1;
    shim_env->will_fail = leading_number(will_fail);
    free(skip_status);
    free(will_fail);
}

int shim_env_take(struct shim_env *shim_env, struct task_options *options)
{
    char *fixture = take_variable("fixture");
    int rc = 0;

    *shim_env = (struct shim_env){
        .is_fixture = fixture != NULL,
        .name = take_variable("name"),
        .after_match = decode_hex(take_variable("after-match")),
        .has_resources = leading_number(getenv(ENV_GROUP_COUNT)) > 0,
        .run = environment_text(ENV_RUN) ? 0 : leading_number(getenv(ENV_CTEST_RUN)),
        .tries = (int)clamp64((int64_t)leading_number(getenv(ENV_TRIES)), 1, INT32_MAX)};
    free(fixture);
    take_outcome_properties(shim_env);
    if (!options->timeout_ms)
        options->timeout_ms = max64(shim_env_parse_ms(getenv(ENV_DEFAULT_TIMEOUT)), 0);
    for (enum task_option option = 0; rc == 0 && option < TASK_OPTION_COUNT; option++)
        if ((shim_env->option_texts[option] = take_variable(task_option_rows[option].name)))
            rc = apply(options, option, shim_env->option_texts[option]);
    return rc;
}

void shim_env_free(struct shim_env *shim_env)
{
    free(shim_env->name);
    free(shim_env->after_match);
    free(shim_env->pass_patterns);
    free(shim_env->fail_patterns);
    free(shim_env->skip_patterns);
    for (int i = 0; i < TASK_OPTION_COUNT; i++)
        free(shim_env->option_texts[i]);
}

/* Returns an absolute path, as ctest gives argv[0], for the caller to free; NULL for no file. */
static char *if_file(const char *path, int mode)
{
    struct stat status;

    if (stat(path, &status) < 0 || S_ISDIR(status.st_mode) || access(path, mode) < 0)
        return NULL;
    return files_absolute(strncmp(path, "./", 2) == 0 ? path + 1 + strspn(path + 1, "/") : path);
}

/* A generator with several configurations puts each one's programs in a folder of that name. */
static char *find_in_configurations(const char *command, const char *file)
{
    static const char *const usual[] = {"Release",        "Debug",      "MinSizeRel",
                                        "RelWithDebInfo", "Deployment", "Development"};
    const char *chosen = environment_text(ENV_BUILD_CONFIG);
    int folder_length = (int)(file - command);
    char *path = if_file(command, F_OK);

    for (size_t i = 0; !path && i < (chosen ? 1 : COUNT_OF(usual)); i++)
        path = if_file(
            path_format("%.*s%s/%s", folder_length, command, chosen ? chosen : usual[i], file).text,
            F_OK);
    return path || !chosen ? path : if_file(path_format("%s/%s", chosen, command).text, F_OK);
}

char *shim_env_find_program(const char *command)
{
    const char *slash = strrchr(command, '/');
    char *path = find_in_configurations(command, slash ? slash + 1 : command);
    /* ctest searches its own PATH, whatever the test's ENVIRONMENT says. */
    const char *folders = getenv(getenv(ENV_SEARCH_PATH) ? ENV_SEARCH_PATH : "PATH");

    while (!path && !slash && folders && *folders) {
        int length = (int)strcspn(folders, ":");

        if (length)
            path = if_file(path_format("%.*s/%s", length, folders, command).text, X_OK);
        folders += length + (folders[length] == ':');
    }
    return path;
}

bool shim_env_is_alone(void)
{
    return environment_flag(ENV_ALOUD) || !environment_text(ENV_NOTES);
}

static void append(const char *path, int flags, const char *line)
{
    int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | flags, 0666);

    if (fd < 0)
        return;
    descriptors_write(fd, line, strlen(line));
    close(fd);
}

/* A regular file is left alone, because ctest has its own offset and would overwrite the line. */
static void write_to_ctests_stderr(const char *line)
{
    struct path path = path_format("/proc/%d/fd/2", (int)getppid());
    struct stat status;

    if (stat(path.text, &status) == 0 && !S_ISREG(status.st_mode))
        append(path.text, 0, line);
}

void shim_env_note(const char *test, const char *format, ...)
{
    char text[2 * ERROR_MESSAGE_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    char *name = text_printable(test);
    char *line = xformat("gpugate: test '%s' %s\n", name, text);

    if (environment_text(ENV_NOTES))
        append(environment_text(ENV_NOTES), O_CREAT, line);
    if (shim_env_is_alone())
        write_to_ctests_stderr(line);
    free(line);
    free(name);
}
