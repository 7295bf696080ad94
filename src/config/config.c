#include "config/config.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

#include "client/address.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/suggest.h"
#include "util/text.h"
#include "util/xalloc.h"

#define CONFIG_MAX_BYTES MIB
#define SYSTEM_CONFIG "/etc/gpugate/gpugate.json"

enum option_type {
    OPTION_SIZE, /* as a percentage, at most half of a GPU */
    OPTION_ANY_SIZE,
    OPTION_TIME,
    OPTION_COUNT,
    OPTION_BACKEND,
    OPTION_FOLDER,
    OPTION_BUDGETS,
    OPTION_SIGNATURES,
};

static const struct option {
    const char *name;
    enum option_type type;
    size_t offset;
    const char *default_text; /* NULL for an object, which is empty unless given */
    int64_t minimum;          /* for times */
} options[] = {
    {"headroom", OPTION_SIZE, offsetof(struct config, headroom), "512M", 0},
    {"context_size", OPTION_SIZE, offsetof(struct config, context_size), "768M", 0},
    {"max_wait", OPTION_TIME, offsetof(struct config, max_wait_ms), "10m", 1},
    {"idle_exit", OPTION_TIME, offsetof(struct config, idle_exit_ms), "30s", 100},
    {"sampler_deadline", OPTION_TIME, offsetof(struct config, sampler_deadline_ms), "10s", 100},
    {"probe_deadline", OPTION_TIME, offsetof(struct config, probe_deadline_ms), "30s", 100},
    {"probe_interval", OPTION_TIME, offsetof(struct config, probe_interval_ms), "30s", 100},
    {"cpu_slots", OPTION_COUNT, offsetof(struct config, cpu_slots), "0", 0},
    {"host_memory_reserve", OPTION_ANY_SIZE, offsetof(struct config, host_memory_reserve), "5%", 0},
    {"max_processes_per_gpu", OPTION_COUNT, offsetof(struct config, max_processes_per_gpu), "0", 0},
    {"history_max_tests", OPTION_COUNT, offsetof(struct config, history_max_tests), "250000", 0},
    {"backend", OPTION_BACKEND, offsetof(struct config, backend), "auto", 0},
    {"sysfs_root", OPTION_FOLDER, offsetof(struct config, sysfs_root), "/sys", 0},
    {"budgets", OPTION_BUDGETS, offsetof(struct config, budgets), NULL, 0},
    {"signatures", OPTION_SIGNATURES, offsetof(struct config, signatures), NULL, 0},
};

static int parse_small_size(const char *text, struct size *size)
{
    int rc = size_parse(text, size);

    if (rc == 0 && size->parts_per_million > 500000)
        return error_set(GPUGATE_EINVAL, "'%s' would leave too little; use at most 50%%", text);
    return rc;
}

static int parse_backend(const char *text, int64_t *backend)
{
    static const char *const names[] = {"auto", "rocm-smi", "sysfs", "nvml"};

    for (*backend = 0; *backend < (int64_t)COUNT_OF(names); ++*backend)
        if (strcmp(text, names[*backend]) == 0)
            return 0;
    return error_set(GPUGATE_EINVAL, "'%s' is not one of auto, rocm-smi, sysfs and nvml", text);
}

static int set_option(struct config *config, const struct option *option, const char *text)
{
    void *field = (char *)config + option->offset;
    int64_t *number = field;

    switch (option->type) {
    case OPTION_SIZE:
        return parse_small_size(text, field);
    case OPTION_ANY_SIZE:
        return size_parse(text, field);
    case OPTION_TIME:
        if (duration_parse(text, number) < 0)
            return GPUGATE_EINVAL;
        if (*number < option->minimum)
            return error_set(GPUGATE_EINVAL, "'%s' is too short; use at least %s", text,
                             duration_text(option->minimum).text);
        return 0;
    case OPTION_COUNT:
        if ((*number = digits_parse(text, 9)) < 0)
            return error_set(GPUGATE_EINVAL, "'%s' is not a whole number below a billion", text);
        return 0;
    case OPTION_BACKEND:
        return parse_backend(text, number);
    case OPTION_FOLDER:
        if (*text != '/' || strlen(text) >= PATH_MAX / 2)
            return error_set(GPUGATE_EINVAL, "'%.200s' is not an absolute path", text);
        memcpy(field, text, strlen(text) + 1);
        return 0;
    default:
        return GPUGATE_EINVAL;
    }
}

static int add_budget(struct config_budgets *budgets, const char *gpu, const char *text)
{
    char *id = budgets->rows[budgets->count].gpu;
    struct size size;

    if (fnmatch("????:??:??.?", gpu, 0) != 0)
        return error_set(GPUGATE_EINVAL, "\"%s\" is not a PCI address like 0000:03:00.0", gpu);
    if (text && size_parse(text, &size) < 0)
        return GPUGATE_EINVAL;
    if (!text || !size.bytes)
        return error_set(GPUGATE_EINVAL, "%s needs a size like \"20G\"", gpu);
    for (size_t i = 0; gpu[i]; i++)
        id[i] = (char)tolower((unsigned char)gpu[i]);
    budgets->rows[budgets->count++].bytes = size.bytes;
    return 0;
}

static int parse_budgets(struct config_budgets *budgets, const json_t *object)
{
    const char *gpu;
    const json_t *size;

    if (json_object_size(object) > CONFIG_BUDGETS_MAX)
        return error_set(GPUGATE_EINVAL, "there may be at most %d", CONFIG_BUDGETS_MAX);
    json_object_foreach ((json_t *)object, gpu, size)
        if (add_budget(budgets, gpu, json_string_value(size)) < 0)
            return GPUGATE_EINVAL;
    return 0;
}

static int set_from_json(struct config *config, const struct option *option, const json_t *value)
{
    char digits[32];

    if (!option->default_text && !json_is_object(value))
        return error_set(GPUGATE_EINVAL, "it must be an object");
    if (option->type == OPTION_BUDGETS)
        return parse_budgets(&config->budgets, value);
    if (option->type == OPTION_SIGNATURES)
        return signatures_parse(&config->signatures, value);
    if (!json_is_string(value) && !json_is_number(value))
        return error_set(GPUGATE_EINVAL, "it must be a value like \"%s\"", option->default_text);
    snprintf(digits, sizeof digits, "%.15g", json_number_value(value));
    return set_option(config, option, json_is_string(value) ? json_string_value(value) : digits);
}

void config_defaults(struct config *config)
{
    memset(config, 0, sizeof *config);
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (options[i].default_text)
            set_option(config, &options[i], options[i].default_text);
}

static int apply(struct config *config, const char *key, const json_t *value)
{
    struct suggestion suggestion = {.typed = key};

    for (size_t i = 0; i < COUNT_OF(options); i++) {
        const struct option *option = &options[i];

        suggest_offer(&suggestion, option->name);
        if (strcmp(key, option->name) != 0)
            continue;
        if (set_from_json(config, option, value) < 0)
            return error_set(GPUGATE_EINVAL, "\"%s\": %s", key, error_message());
        return 0;
    }
    return error_set(GPUGATE_EINVAL, "unknown setting \"%s\"%s; remove or correct it", key,
                     suggest_hint(&suggestion, ""));
}

int config_parse(struct config *config, const char *text, const char *origin)
{
    struct config changed = *config;
    json_error_t syntax;
    const char *key;
    json_t *value;
    int rc = 0;

    if (!text[strspn(text, " \t\r\n")])
        return 0;

    json_t *document = json_loads(text, JSON_REJECT_DUPLICATES, &syntax);

    if (!document)
        return error_set(GPUGATE_EINVAL, "%s, line %d: %s; it must be plain JSON", origin,
                         syntax.line, syntax.text);
    if (!json_is_object(document))
        rc = error_set(GPUGATE_EINVAL, "expected an object like {\"headroom\": \"1G\"}");
    json_object_foreach (document, key, value)
        if (rc == 0 && strncmp(key, "//", 2) != 0)
            rc = apply(&changed, key, value);
    json_decref(document);
    if (rc < 0)
        return error_set(rc, "%s: %s", origin, error_message());
    *config = changed;
    return 0;
}

/* A path under an XDG base folder, or NULL for a user with no home. */
static char *user_path(const char *variable, const char *under_home, const char *rest)
{
    const char *base = environment_text(variable);
    const char *home = environment_text("HOME");

    if (base && *base == '/')
        return xformat("%s/%s", base, rest);
    return home ? xformat("%s/%s/%s", home, under_home, rest) : NULL;
}

int config_load(struct config *config, const char *path)
{
    char *own = user_path("XDG_CONFIG_HOME", ".config", "gpugate/gpugate.json");
    char *text = NULL;

    config_defaults(config);
    if (!path)
        path = environment_text(ENV_CONFIG);
    if (!path && own && access(own, F_OK) == 0)
        path = own;
    if (!path && access(SYSTEM_CONFIG, F_OK) == 0)
        path = SYSTEM_CONFIG;

    int rc = path ? text_read_file(path, CONFIG_MAX_BYTES, &text) : 0;

    if (rc < 0)
        error_describe("%s; correct the path of the config file, or leave it out for the defaults",
                       error_message());
    if (text)
        rc = config_parse(config, text, path);
    free(text);
    free(own);
    return rc;
}

int config_state_folder(char **folder)
{
    const char *named = environment_text(ENV_STATE_DIR);
    char *path = named ? xstrdup(named) : user_path("XDG_STATE_HOME", ".local/state", "gpugate");
    struct address address;
    int rc = path ? address_make_folders(path) : GPUGATE_ESYSTEM;

    *folder = NULL;
    if (rc == 0) {
        *folder = realpath(path, NULL);
        rc = *folder ? 0 : error_system("cannot use %s", path);
    } else if (!named && (rc = address_private(&address)) == 0) {
        /* The socket's folder serves instead, as a container's user may have no writable home. */
        *strrchr(address.path, '/') = '\0';
        *folder = xstrdup(address.path);
    }
    free(path);
    return rc;
}
