#include "util/pin.h"

#include <inttypes.h>

#include "util/environment.h"
#include "util/hash.h"
#include "util/visible_devices.h"

const char *const pin_names[PIN_VARIABLES] = {ENV_ROCR_VISIBLE, ENV_HIP_VISIBLE, ENV_CUDA_VISIBLE};

uint64_t pin_hash(const char *value)
{
    return value ? hash_bytes(value, strlen(value)) : 0;
}

void pin_write(FILE *out, const struct pin *pin)
{
    fprintf(out, ENV_PIN "=%d:%d:%d:", pin->variable, pin->has_filler, pin->own_count);
    for (int i = 0; i < PIN_VARIABLES; i++)
        fprintf(out, "%" PRIu64 ":", pin->hashes[i]);
    fprintf(out, "%s\n", pin->entry_before ? pin->entry_before : "");
}

/* Leaves `*text` at NULL if it has no further field. */
static uint64_t next_number(const char **text)
{
    uint64_t number = leading_number(*text);
    const char *colon = *text ? strchr(*text, ':') : NULL;

    *text = colon ? colon + 1 : NULL;
    return number;
}

bool pin_parse(const char *text, struct pin *pin)
{
    pin->variable = (enum pin_variable)(next_number(&text) % PIN_VARIABLES);
    pin->has_filler = next_number(&text);
    pin->own_count = (int)next_number(&text);
    for (int i = 0; i < PIN_VARIABLES; i++)
        pin->hashes[i] = next_number(&text);
    pin->entry_before = text && strchr(text, '=') ? text : NULL;
    return text;
}

static bool is_changed(const struct pin *pin, const char *const values[PIN_VARIABLES], int variable)
{
    return pin_hash(values[variable]) != pin->hashes[variable];
}

bool pin_is_intact(const struct pin *pin, const char *const values[PIN_VARIABLES])
{
    for (int i = 0; i < PIN_VARIABLES; i++)
        if (is_changed(pin, values, i))
            return false;
    return true;
}

/* A task that was given some GPUs, and hands them out to its processes, numbers them from 0. */
static bool is_among_own(const struct pin *pin, const char *list)
{
    for (const char *at = list; at; at = strchr(at, ','), at = at ? at + 1 : NULL) {
        at += strspn(at, " ");
        if (*at < '0' || *at > '9' || leading_number(at) >= (uint64_t)pin->own_count)
            return false;
    }
    return true;
}

bool pin_gives_way(const struct pin *pin, const char *const values[PIN_VARIABLES],
                   enum pin_variable variable)
{
    if (is_changed(pin, values, variable))
        return false;
    if (variable != pin->variable)
        return variable == PIN_HIP && pin->has_filler && !pin_is_intact(pin, values);
    for (int i = 0; i < PIN_VARIABLES; i++)
        if (is_changed(pin, values, i) && values[i] && !is_among_own(pin, values[i]))
            return true;
    return false;
}
