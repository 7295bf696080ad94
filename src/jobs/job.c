#include "jobs/job.h"

#include <string.h>

#include "util/error.h"
#include "util/json_get.h"
#include "util/suggest.h"
#include "util/text.h"
#include "util/xalloc.h"
#include "wire/protocol.h"

#define FIELD_MAX_BYTES 32

const char *const job_step_names[JOB_STEPS] = {"compile", "run"};

static bool is_word(const json_t *value)
{
    return json_string_length(value) > 0;
}

static int read_name(const json_t *value, struct job *job)
{
    if (!is_word(value) || json_string_length(value) > WIRE_NAME_MAX)
        return error_set(GPUGATE_EINVAL, "it must be a string of 1 to %d bytes", WIRE_NAME_MAX);
    job->name = json_string_value(value);
    return 0;
}

static int read_step(const json_t *value, const json_t **step)
{
    if (!is_word(value) && !json_array_size(value))
        return error_set(GPUGATE_EINVAL, "it must be a shell command or a list of arguments, and "
                                         "not an empty one");
    JSON_EACH (i, word, value)
        if (i == 0 ? !is_word(word) : !json_is_string(word))
            return error_set(GPUGATE_EINVAL, "argument %zu must be %s", i + 1,
                             i == 0 ? "a program's name" : "a string; put it in quotes");
    *step = value;
    return 0;
}

static int read_compile(const json_t *value, struct job *job)
{
    return read_step(value, &job->steps[JOB_COMPILE]);
}

static int read_run(const json_t *value, struct job *job)
{
    return read_step(value, &job->steps[JOB_RUN]);
}

static int read_after(const json_t *value, struct job *job)
{
    bool valid = json_is_string(value) || json_is_array(value);

    for (size_t i = 0; i < json_array_size(value); i++)
        valid &= json_is_string(json_array_get(value, i));
    if (!valid)
        return error_set(GPUGATE_EINVAL, "it must be a job's name, or a list of names");
    job->after = value;
    return 0;
}

static int read_env(const json_t *value, struct job *job)
{
    const char *name;
    const json_t *text;

    if (!json_is_object(value))
        return error_set(GPUGATE_EINVAL, "it must be an object like {\"NAME\": \"value\"}");
    json_object_foreach ((json_t *)value, name, text) {
        if (!*name || strchr(name, '='))
            return error_set(GPUGATE_EINVAL, "\"%.80s\" is not a variable's name", name);
        if (!json_is_string(text) && !json_is_null(text))
            return error_set(GPUGATE_EINVAL, "%.80s must be a string, or null to unset it", name);
    }
    job->env = value;
    return 0;
}

static int read_cwd(const json_t *value, struct job *job)
{
    job->cwd = json_string_value(value);
    return is_word(value) ? 0 : error_set(GPUGATE_EINVAL, "it must be a folder's path");
}

static int read_priority(const json_t *value, struct job *job)
{
    job->priority = json_integer_value(value);
    return json_is_integer(value) ? 0 : error_set(GPUGATE_EINVAL, "it must be a whole number");
}

static const struct field {
    const char *name;
    int (*read)(const json_t *value, struct job *job);
} fields[] = {
    {"name", read_name},         {"compile", read_compile}, {"run", read_run},
    {"after", read_after},       {"env", read_env},         {"cwd", read_cwd},
    {"priority", read_priority},
};

/* An option's name with '_' for '-'. */
static const char *option_field(enum task_option option)
{
    static char names[TASK_OPTION_COUNT][FIELD_MAX_BYTES];
    const char *name = task_option_rows[option].name;

    for (size_t i = 0; name[i]; i++)
        names[option][i] = (char)(name[i] == '-' ? '_' : name[i]);
    return names[option];
}

static int read_option(const json_t *value, enum task_option option, struct job *job)
{
    if (!task_option_rows[option].value_name && !json_is_boolean(value))
        return error_set(GPUGATE_EINVAL, "it must be true or false");
    /* "rerun": false means no_rerun, because a job is rerun by default. */
    if (option == TASK_OPTION_RERUN && json_is_false(value))
        return task_options_set(&job->options, TASK_OPTION_NO_RERUN, "");
    if (!task_option_rows[option].value_name)
        return json_is_true(value) ? task_options_set(&job->options, option, "") : 0;
    if (json_is_string(value))
        return task_options_set(&job->options, option, json_string_value(value));
    if (!json_is_number(value))
        return error_set(GPUGATE_EINVAL, "it must be a string or a number");
    snprintf(job->digits[option], sizeof job->digits[option], "%.15g", json_number_value(value));
    return task_options_set(&job->options, option, job->digits[option]);
}

static int prefix_error(const char *key, int rc)
{
    return rc < 0 ? error_set(rc, "\"%s\": %s", key, error_message()) : 0;
}

static int unknown_field(const char *key)
{
    struct suggestion suggestion = {.typed = key};

    for (size_t i = 0; i < COUNT_OF(fields); i++)
        suggest_offer(&suggestion, fields[i].name);
    for (enum task_option option = 0; option < TASK_OPTION_COUNT; option++)
        suggest_offer(&suggestion, option_field(option));
    return error_set(GPUGATE_EINVAL, "unknown field \"%.80s\"%s", key,
                     suggest_hint(&suggestion, ""));
}

static int read_field(const char *key, const json_t *value, struct job *job)
{
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (strcmp(key, fields[i].name) == 0)
            return json_is_null(value) ? 0 : prefix_error(key, fields[i].read(value, job));
    for (enum task_option option = 0; option < TASK_OPTION_COUNT; option++)
        if (strcmp(key, option_field(option)) == 0 ||
            strcmp(key, task_option_rows[option].name) == 0)
            return json_is_null(value) ? 0 : prefix_error(key, read_option(value, option, job));
    return strncmp(key, "//", 2) == 0 ? 0 : unknown_field(key);
}

int job_read(const json_t *object, struct job *job)
{
    const char *key;
    const json_t *value;

    *job = (struct job){0};
    if (!json_is_object(object))
        return error_set(GPUGATE_EINVAL,
                         "a job is an object like {\"name\": \"a\", \"run\": \"./a\"}");
    json_object_foreach ((json_t *)object, key, value)
        if (read_field(key, value, job) < 0)
            return GPUGATE_EINVAL;
    if (!job->name)
        return error_set(GPUGATE_EINVAL, "\"name\" is missing");
    if (!job->steps[JOB_COMPILE] && !job->steps[JOB_RUN])
        return error_set(GPUGATE_EINVAL, "it has neither \"compile\" nor \"run\"");
    return task_options_check(&job->options);
}

static bool has_option(const json_t *object, enum task_option option)
{
    return json_object_get(object, option_field(option)) ||
           json_object_get(object, task_option_rows[option].name);
}

void job_add_defaults(json_t *object, const json_t *defaults)
{
    if (!json_object_size(defaults) || !json_is_object(object))
        return;

    json_t *missing = json_copy((json_t *)defaults);
    bool wants_reruns =
        has_option(object, TASK_OPTION_RERUN) || has_option(object, TASK_OPTION_RETRY_ALONE);
    bool forbids_reruns = has_option(object, TASK_OPTION_NO_RERUN);

    /* A default that contradicts the job's own word on reruns gives way. */
    for (enum task_option option = 0; option < TASK_OPTION_COUNT; option++)
        if (has_option(object, option) || (wants_reruns && option == TASK_OPTION_NO_RERUN) ||
            (forbids_reruns && (option == TASK_OPTION_RERUN || option == TASK_OPTION_RETRY_ALONE)))
            json_object_del(missing, option_field(option));
    json_object_update_missing(object, missing);
    json_decref(missing);
}

void job_put_option(json_t *object, enum task_option option, const char *text)
{
    json_object_set_new(object, option_field(option),
                        task_option_rows[option].value_name ? text_json(text) : json_true());
}

char **job_arguments(const struct job *job, enum job_step step)
{
    const json_t *command = job->steps[step];
    char **arguments = xcalloc(json_array_size(command) + 4, sizeof *arguments);

    for (size_t i = 0; i < json_array_size(command); i++)
        arguments[i] = (char *)json_string_value(json_array_get(command, i));
    if (json_is_string(command)) {
        arguments[0] = "/bin/sh";
        arguments[1] = "-c";
        arguments[2] = (char *)json_string_value(command);
    }
    return arguments;
}
