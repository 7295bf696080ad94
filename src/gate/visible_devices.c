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

static void give_way(void)
{
    const char *values[PIN_VARIABLES];
    struct pin pin;

    if (!pin_parse(value_of(ENV_PIN), &pin))
        return;
    for (int i = 0; i < PIN_VARIABLES; i++)
        values[i] = value_of(pin_names[i]);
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

/* Returns true if give_way() is to follow the change. */
static bool begin_change(const char *text)
{
    bool matters = text && has_name(text, ENV_PIN);

    find_next();
    for (int i = 0; text && i < PIN_VARIABLES; i++)
        matters |= has_name(text, pin_names[i]);
    for (int i = 0; matters && i < PIN_VARIABLES; i++) {
        if (taken_out[i])
            next.putenv(taken_out[i]);
        taken_out[i] = NULL;
    }
    return matters;
}

static int end_change(bool matters, int rc)
{
    if (matters)
        give_way();
    return rc;
}

int setenv(const char *name, const char *value, int replace)
{
    bool matters = begin_change(name);

    return end_change(matters, next.setenv(name, value, replace));
}

int putenv(char *entry)
{
    bool matters = begin_change(entry);

    return end_change(matters, next.putenv(entry));
}

int unsetenv(const char *name)
{
    bool matters = begin_change(name);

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
