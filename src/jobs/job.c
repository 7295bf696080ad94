#include "jobs/job.h"

#include <string.h>

#include "config/text.h"
#include "util/error.h"
#include "util/must.h"
#include "util/nearest.h"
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
    const json_t *word;
    size_t i;

    if (!is_word(value) && !json_array_size(value))
        return error_set(GPUGATE_EINVAL, "it must be a shell command or a list of arguments, and "
                                         "not an empty one");
    json_array_foreach (value, i, word)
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
static const char *term_field(enum term term)
{
    static char names[TERM_COUNT][FIELD_MAX_BYTES];

    for (size_t i = 0; term_rows[term].name[i]; i++)
        names[term][i] = (char)(term_rows[term].name[i] == '-' ? '_' : term_rows[term].name[i]);
    return names[term];
}

static int read_term(const json_t *value, enum term term, struct job *job)
{
    if (!term_rows[term].value_name && !json_is_boolean(value))
        return error_set(GPUGATE_EINVAL, "it must be true or false");
    /* A job is rerun unless it says otherwise, so this is the natural way to say so. */
    if (term == TERM_RERUN && json_is_false(value))
        return terms_set(&job->terms, TERM_NO_RERUN, "");
    if (!term_rows[term].value_name)
        return json_is_true(value) ? terms_set(&job->terms, term, "") : 0;
    if (json_is_string(value))
        return terms_set(&job->terms, term, json_string_value(value));
    if (!json_is_number(value))
        return error_set(GPUGATE_EINVAL, "it must be a string or a number");
    snprintf(job->digits[term], sizeof job->digits[term], "%.15g", json_number_value(value));
    return terms_set(&job->terms, term, job->digits[term]);
}

static int blame(const char *key, int rc)
{
    return rc < 0 ? error_set(rc, "\"%s\": %s", key, error_message()) : 0;
}

static int unknown_field(const char *key)
{
    struct nearest nearest = {.typed = key};

    for (size_t i = 0; i < COUNT_OF(fields); i++)
        nearest_offer(&nearest, fields[i].name);
    for (int term = 0; term < TERM_COUNT; term++)
        nearest_offer(&nearest, term_field((enum term)term));
    return error_set(GPUGATE_EINVAL, "unknown field \"%.80s\"%s", key, nearest_hint(&nearest, ""));
}

static int read_field(const char *key, const json_t *value, struct job *job)
{
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (strcmp(key, fields[i].name) == 0)
            return json_is_null(value) ? 0 : blame(key, fields[i].read(value, job));
    for (int term = 0; term < TERM_COUNT; term++)
        if (strcmp(key, term_field((enum term)term)) == 0 || strcmp(key, term_rows[term].name) == 0)
            return json_is_null(value) ? 0 : blame(key, read_term(value, (enum term)term, job));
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
    return terms_check(&job->terms);
}

static bool has_term(const json_t *object, enum term term)
{
    return json_object_get(object, term_field(term)) ||
           json_object_get(object, term_rows[term].name);
}

void job_add_defaults(json_t *object, const json_t *defaults)
{
    if (!json_object_size(defaults) || !json_is_object(object))
        return;

    json_t *missing = json_copy((json_t *)defaults);
    bool settles_reruns = has_term(object, TERM_RERUN) || has_term(object, TERM_NO_RERUN);

    for (int i = 0; i < TERM_COUNT; i++) {
        enum term term = (enum term)i;

        if (has_term(object, term) ||
            (settles_reruns && (term == TERM_RERUN || term == TERM_NO_RERUN)))
            json_object_del(missing, term_field(term));
    }
    json_object_update_missing(object, missing);
    json_decref(missing);
}

void job_put_term(json_t *object, enum term term, const char *text)
{
    json_object_set_new(object, term_field(term),
                        term_rows[term].value_name ? text_json(text) : json_true());
}

size_t job_after_count(const struct job *job)
{
    return json_is_string(job->after) ? 1 : json_array_size(job->after);
}

const char *job_after(const struct job *job, size_t index)
{
    return json_string_value(json_is_string(job->after) ? job->after
                                                        : json_array_get(job->after, index));
}

char **job_arguments(const struct job *job, enum job_step step)
{
    const json_t *command = job->steps[step];
    char **arguments = must_calloc(json_array_size(command) + 4, sizeof *arguments);

    for (size_t i = 0; i < json_array_size(command); i++)
        arguments[i] = (char *)json_string_value(json_array_get(command, i));
    if (json_is_string(command)) {
        arguments[0] = "/bin/sh";
        arguments[1] = "-c";
        arguments[2] = (char *)json_string_value(command);
    }
    return arguments;
}
