/* Only the entries of the caller's innermost variable are picked, so no task leaves the caller's
 * set. */
#include "client/pinning.h"

#include <inttypes.h>

#include "client/visible_gpus.h"
#include "util/environment.h"

#define FILLER_BYTES (3 * STATE_GPUS_MAX)

static bool has_own_uuid(const struct state *state, int gpu)
{
    int count = 0;

    for (int i = 0; gpu >= 0 && i < state->gpu_count; i++)
        count += *state->gpus[gpu].uuid && strcmp(state->gpus[i].uuid, state->gpus[gpu].uuid) == 0;
    return count == 1;
}

static void write_entry(FILE *out, const struct state *state, const char *list, int ordinal)
{
    int gpu = state->visible.gpus[ordinal];
    size_t length;
    const char *entry = visible_gpus_entry(list, ordinal, &length);

    if (length)
        fprintf(out, "%.*s", (int)length, entry);
    /* a UUID is right even if the guess is wrong */
    else if (state->visible.guessed && has_own_uuid(state, gpu))
        fputs(state->gpus[gpu].uuid, out);
    else
        fprintf(out, "%d", ordinal);
}

static int order_gpus(const struct visible_gpus *visible, const struct gpu_pin *pin, int *ordinals)
{
    const uint64_t groups[] = {pin->chosen, ~pin->chosen & ~pin->avoided,
                               ~pin->chosen & pin->avoided};
    int count = 0;

    for (size_t group = 0; group < (pin->only && pin->chosen ? 1 : COUNT_OF(groups)); group++)
        for (int i = 0; i < visible->count; i++)
            if (groups[group] >> i & 1)
                ordinals[count++] = i;
    return count;
}

/* A DRI_PRIME that an outer placement has set does not count as the user's. */
static bool user_has_pinned_vulkan(void)
{
    const char *prime = getenv("DRI_PRIME");
    const char *own = environment_text(ENV_DRI_PRIME);

    return getenv("MESA_VK_DEVICE_SELECT") || (prime && !(own && strcmp(prime, own) == 0));
}

/* Vulkan ignores the three variables. Mesa has its own, which can name only one GPU. */
static void write_vulkan_pin(FILE *out, const struct known_gpu *gpu)
{
    char address[sizeof gpu->id];

    if (!gpu->amd || user_has_pinned_vulkan())
        return;
    memcpy(address, gpu->id, sizeof address);
    for (char *mark = address; (mark = strpbrk(mark, ":."));)
        *mark = '_';
    fprintf(out, "DRI_PRIME=pci-%s\n" ENV_DRI_PRIME "=pci-%s\n", address, address);
}

static char *pin_list(const struct state *state, int variable, const int *ordinals, int count)
{
    char *list = NULL;
    size_t length;
    FILE *out = open_memstream(&list, &length);

    for (int i = 0; out && i < count; i++) {
        fputs(i ? "," : "", out);
        write_entry(out, state, state->visible.values[variable], ordinals[i]);
    }
    if (out)
        fclose(out);
    return list;
}

/* "0,1,2" for 3. */
static const char *count_up(int count, char text[FILLER_BYTES])
{
    for (int i = 0, length = 0; i < count; i++)
        length += snprintf(text + length, (size_t)(FILLER_BYTES - length), i ? ",%d" : "%d", i);
    return text;
}

static bool has_outer_filler(const char *const values[PIN_VARIABLES])
{
    struct pin outer;

    return pin_parse(getenv(ENV_PIN), &outer) && outer.has_filler && pin_is_intact(&outer, values);
}

static void write_record(FILE *out, struct pin record, const char *before,
                         const char *const values[PIN_VARIABLES])
{
    char *entry = NULL;

    if (before && asprintf(&entry, "%s=%s", pin_names[record.variable], before) < 0)
        return;
    record.entry_before = entry;
    for (int i = 0; i < PIN_VARIABLES; i++)
        record.hashes[i] = pin_hash(values[i]);
    pin_write(out, &record);
    free(entry);
}

/*
 * With no variable set, ROCr's picks the GPUs, since it binds raw HSA too. HIP's is then filled in
 * as well, because Ray refuses the one without the other.
 */
static struct pin plan_pin(bool amd, const char *const values[PIN_VARIABLES])
{
    bool has_none = !values[PIN_ROCR] && !values[PIN_HIP] && !values[PIN_CUDA];

    if (amd && (has_none || has_outer_filler(values)))
        return (struct pin){.variable = PIN_ROCR, .has_filler = true};
    return (struct pin){.variable = visible_gpus_innermost(amd, values)};
}

static void write_settings(FILE *out, const struct state *state, const struct gpu_pin *pin)
{
    const struct visible_gpus *visible = &state->visible;
    const char *values[PIN_VARIABLES];
    char filler[FILLER_BYTES];
    int ordinals[STATE_GPUS_MAX] = {0};
    int count = order_gpus(visible, pin, ordinals);
    bool amd = visible_gpus_are_amd(state, visible->values);
    struct pin record = plan_pin(amd, visible->values);
    char *list = pin->chosen && visible->count > 1
                     ? pin_list(state, record.variable, ordinals, count)
                     : NULL;

    memcpy(values, visible->values, sizeof values);
    if (list) {
        values[record.variable] = list;
        if (record.has_filler)
            values[PIN_HIP] = count_up(count, filler);
        record.own_count = count < visible->count ? count : 0;
        if (amd)
            write_record(out, record, visible->values[record.variable], values);
        for (int i = 0; i < PIN_VARIABLES; i++)
            if (pin_hash(values[i]) != pin_hash(visible->values[i]))
                fprintf(out, "%s=%s\n", pin_names[i], values[i]);
        if (__builtin_popcountll(pin->chosen) < visible->count)
            write_vulkan_pin(out, &state->gpus[visible->gpus[ordinals[0]]]);
    }
    fprintf(out, ENV_CARDS "=%" PRIu64 "%s:", visible_gpus_stamp(values),
            visible->guessed ? "?" : "");
    for (int i = 0; i < count; i++) {
        int gpu = visible->gpus[ordinals[i]];

        fprintf(out, "%s%s", i ? "," : "", gpu < 0 ? "unknown" : state->gpus[gpu].id);
    }
    fputc('\n', out);
    free(list);
}

char *pinning_settings(const struct state *state, const struct gpu_pin *pin)
{
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);

    if (!out)
        return NULL;
    if (visible_gpus_leave_a_choice(state))
        write_settings(out, state, pin);
    fclose(out);
    return text;
}
