/*
 * Lets a program that sets a *_VISIBLE_DEVICES variable have the GPU that it names, by the rule of
 * util/pin.h. HIP reads `environ` itself, so gpugate's values are really taken out of it: when a
 * process starts, and whenever it changes one of the variables.
 */
#include <dlfcn.h>
#include <unistd.h>

#include "gate/libraries.h"
#include "util/environment.h"
#include "util/pin.h"

/* gpugate's NAME=VALUE entries that are out. They return if the program undoes its change. */
static char *taken_out[PIN_VARIABLES];

/* The program has set the variable to the very value that gpugate had given it. */
static bool is_claimed[PIN_VARIABLES];

/* The C library's. They are found at the start, since dlsym is not safe in the child of a fork. */
static struct {
    int (*setenv)(const char *name, const char *value, int replace);
    int (*putenv)(char *entry);
    int (*unsetenv)(const char *name);
} next;

static void find_next(void)
{
    if (next.unsetenv)
        return;
    next.setenv = libraries_real_dlsym()(RTLD_NEXT, "setenv");
    next.putenv = libraries_real_dlsym()(RTLD_NEXT, "putenv");
    next.unsetenv = libraries_real_dlsym()(RTLD_NEXT, "unsetenv");
}

/* Takes a name or a whole entry. */
static bool has_name(const char *text, const char *name)
{
    size_t length = strlen(name);

    return strncmp(text, name, length) == 0 && (text[length] == '=' || text[length] == '\0');
}

static char **entry_of(const char *name)
{
    for (char **entry = environ; entry && *entry; entry++)
        if (has_name(*entry, name) && strchr(*entry, '='))
            return entry;
    return NULL;
}

static const char *value_of(const char *name)
{
    char **entry = entry_of(name);

    return entry ? strchr(*entry, '=') + 1 : NULL;
}

/* False if gpugate has set nothing. A value that the program has claimed reads as changed. */
static bool read_pin(struct pin *pin, const char *values[PIN_VARIABLES])
{
    if (!pin_parse(value_of(ENV_PIN), pin))
        return false;
    for (int i = 0; i < PIN_VARIABLES; i++) {
        values[i] = value_of(pin_names[i]);
        pin->hashes[i] += is_claimed[i];
    }
    return true;
}

static void give_way(void)
{
    const char *values[PIN_VARIABLES];
    struct pin pin;

    if (!read_pin(&pin, values))
        return;
    for (enum pin_variable variable = 0; variable < PIN_VARIABLES; variable++) {
        if (!values[variable] || !pin_gives_way(&pin, values, variable))
            continue;
        taken_out[variable] = *entry_of(pin_names[variable]);
        if (variable == pin.variable && pin.entry_before)
            next.putenv((char *)pin.entry_before);
        else
            next.unsetenv(pin_names[variable]);
    }
}

static void put_back(void)
{
    for (int i = 0; i < PIN_VARIABLES; i++) {
        if (taken_out[i] && entry_of(ENV_PIN)) /* which clearenv() may have removed */
            next.putenv(taken_out[i]);
        taken_out[i] = NULL;
    }
}

/* Writing gpugate's value over another is how a change is undone. Over itself, it is a choice. */
static void note_claim(enum pin_variable variable, const char *value)
{
    const char *current = value_of(pin_names[variable]);
    bool is_same = value && current && strcmp(value, current) == 0;
    const char *values[PIN_VARIABLES];
    struct pin pin;

    is_claimed[variable] = false;
    is_claimed[variable] =
        is_same && read_pin(&pin, values) && pin.hashes[variable] == pin_hash(value);
}

/* `value` is NULL for a removal. Returns true if give_way() is to follow the change. */
static bool begin_change(const char *name, const char *value)
{
    find_next();
    if (name && has_name(name, ENV_PIN)) {
        put_back();
        memset(is_claimed, 0, sizeof is_claimed);
        return true;
    }
    for (enum pin_variable variable = 0; name && variable < PIN_VARIABLES; variable++) {
        if (has_name(name, pin_names[variable])) {
            put_back();
            note_claim(variable, value);
            return true;
        }
    }
    return false;
}

static int end_change(bool matters, int rc)
{
    if (matters)
        give_way();
    return rc;
}

int setenv(const char *name, const char *value, int replace)
{
    bool matters = begin_change(name, value);

    return end_change(matters, next.setenv(name, value, replace));
}

int putenv(char *entry)
{
    const char *equals = strchr(entry, '=');
    bool matters = begin_change(entry, equals ? equals + 1 : NULL);

    return end_change(matters, next.putenv(entry));
}

int unsetenv(const char *name)
{
    bool matters = begin_change(name, NULL);

    return end_change(matters, next.unsetenv(name));
}

/* What the parent has changed is final here. */
__attribute__((constructor)) static void give_way_at_start(void)
{
    find_next();
    give_way();
    for (int i = 0; i < PIN_VARIABLES; i++) {
        if (taken_out[i])
            next.unsetenv(ENV_PIN);
        taken_out[i] = NULL;
    }
}
