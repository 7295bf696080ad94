/*
 * The daemon's order of GPUs need not be the runtime's, a container may see only some, and up to
 * three variables filter and reorder them. So a probe asks the runtime itself, and its answer is
 * handed down in GPUGATE_CARDS for as long as those variables stay the same.
 *
 * Pinning only ever picks from the entries of the caller's innermost variable, and so cannot leave
 * the caller's set.
 */
#include "client/visible_gpus.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "util/environment.h"
#include "util/hash.h"
#include "util/spawn.h"
#include "util/visible_devices.h"

#define LIST_MAX_BYTES (STATE_GPUS_MAX * STATE_GPU_ID_MAX)

enum {
    ROCR,
    HIP,
    CUDA,
    VARIABLES
};

static const char *const variables[VARIABLES] = {ENV_ROCR_VISIBLE, ENV_HIP_VISIBLE,
                                                 ENV_CUDA_VISIBLE};

static uint64_t stamp_of(const char *const values[VARIABLES])
{
    uint64_t stamp = 1;

    for (int i = 0; i < VARIABLES; i++)
        stamp = hash_number(stamp ^ (values[i] ? hash_bytes(values[i], strlen(values[i])) : 0));
    return stamp >> 1 | 1;
}

/* Entry `index` of a list. Its length is 0 past the end. */
static const char *entry_of(const char *list, int index, size_t *length)
{
    for (; index && list; index--) {
        list = strpbrk(list, ",\n");
        list = list ? list + 1 : NULL;
    }
    list = list ? list + strspn(list, " ") : "";
    *length = strcspn(list, ",\n");
    return list;
}

static bool is_index(const char *entry)
{
    return *entry >= '0' && *entry <= '9';
}

static int gpu_at(const struct state *state, const char *address, size_t length)
{
    for (int i = 0; i < state->gpu_count; i++)
        if (strlen(state->gpus[i].id) == length && strncmp(state->gpus[i].id, address, length) == 0)
            return i;
    return -1;
}

static void take_addresses(struct state *state, const char *list)
{
    struct visible_gpus *visible = &state->visible;
    size_t length;

    for (visible->count = 0; visible->count < STATE_GPUS_MAX; visible->count++) {
        const char *address = entry_of(list, visible->count, &length);

        if (!length)
            break;
        visible->gpus[visible->count] = gpu_at(state, address, length);
    }
}

static bool run_probe(const char *runtime, char *list)
{
    const char *named = environment_text(ENV_PROGRAM);
    struct spawn_program probe = {
        .file = named ? named : "gpugate",
        .arguments = (char *[]){"gpugate", "probe", "--runtime", (char *)runtime, "--list", NULL},
        .fds = {SPAWN_INHERIT, SPAWN_READ, SPAWN_NULL},
        .fd_count = 3,
    };

    return spawn_and_read(&probe, list, LIST_MAX_BYTES, INT64_MAX) && *list;
}

/* Applies one variable as the runtimes do: an entry that names nothing ends the list. */
static void filter(const struct state *state, const char *list, struct visible_gpus *visible)
{
    struct visible_gpus before = *visible;
    size_t length;

    for (visible->count = 0; visible->count < before.count; visible->count++) {
        const char *entry = entry_of(list, visible->count, &length);
        int found = -1;

        for (int i = 0; length && i < before.count; i++)
            if (is_index(entry)
                    ? leading_number(entry) == (uint64_t)i
                    : before.gpus[i] >= 0 &&
                          strncasecmp(state->gpus[before.gpus[i]].uuid, entry, length) == 0)
                found = i;
        if (found < 0)
            break;
        visible->gpus[visible->count] = before.gpus[found];
    }
}

static int innermost(bool amd, const char *const values[VARIABLES])
{
    if (amd && values[HIP] && *values[HIP])
        return HIP;
    return !amd || (values[CUDA] && *values[CUDA]) ? CUDA : ROCR;
}

/* Guesses the runtime's order when no probe can run, as when only a framework has the runtime. */
static void guess(struct state *state, bool amd, const char *const values[VARIABLES])
{
    struct visible_gpus *visible = &state->visible;
    int inner = innermost(amd, values);

    visible->count = 0;
    memset(visible->gpus, -1, sizeof visible->gpus);
    for (int i = 0; i < state->gpu_count; i++) {
        int ordinal = state->gpus[i].ordinal;

        if (state->gpus[i].amd != amd || ordinal < 0 || ordinal >= STATE_GPUS_MAX)
            continue;
        visible->gpus[ordinal] = i;
        visible->count = (int)max64(visible->count, ordinal + 1);
    }
    if (inner != ROCR && amd && values[ROCR])
        filter(state, values[ROCR], visible);
    if (values[inner])
        filter(state, values[inner], visible);
}

/* With GPUs of both vendors, the caller's variables choose the vendor. The default is AMD. */
static bool is_for_amd(const struct state *state, const char *const values[VARIABLES])
{
    int amd_count = 0;

    for (int i = 0; i < state->gpu_count; i++)
        amd_count += state->gpus[i].amd;
    return amd_count == state->gpu_count ||
           (amd_count && (values[ROCR] || values[HIP] || !values[CUDA]));
}

static void find_gpus(struct state *state, const char *const values[VARIABLES], uint64_t stamp)
{
    const char *inherited = environment_text(ENV_CARDS);
    const char *colon =
        inherited && leading_number(inherited) == stamp ? strchr(inherited, ':') : NULL;
    bool amd = is_for_amd(state, values);
    char list[LIST_MAX_BYTES];

    if (colon) {
        state->visible.guessed = colon[-1] == '?';
        take_addresses(state, colon + 1);
        return;
    }
    state_unlock();

    bool probed = run_probe(amd ? "hip" : "cuda", list);

    state_lock();
    state->visible.guessed = !probed;
    if (probed)
        take_addresses(state, list);
    else
        guess(state, amd, values);
}

bool visible_gpus_leave_a_choice(const struct state *state)
{
    return state->gpu_count > 1 || (state->gpu_count && state->gpu_trouble[0]);
}

void visible_gpus_refresh(struct state *state)
{
    const char *const values[VARIABLES] = {getenv(variables[ROCR]), getenv(variables[HIP]),
                                           getenv(variables[CUDA])};
    struct visible_gpus *visible = &state->visible;
    uint64_t stamp = stamp_of(values);

    /* With one GPU there is nothing to choose, however a container has numbered it. */
    if (!visible_gpus_leave_a_choice(state)) {
        *visible = (struct visible_gpus){.count = state->gpu_count};
        return;
    }
    if (visible->stamp != stamp)
        find_gpus(state, values, stamp);
    visible->stamp = stamp;
    memcpy(visible->values, values, sizeof values);
}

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
    const char *entry = entry_of(list, ordinal, &length);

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

static void write_settings(FILE *out, const struct state *state, const struct gpu_pin *pin)
{
    const struct visible_gpus *visible = &state->visible;
    const char *values[VARIABLES] = {visible->values[ROCR], visible->values[HIP],
                                     visible->values[CUDA]};
    int ordinals[STATE_GPUS_MAX] = {0};
    int count = order_gpus(visible, pin, ordinals);
    int variable = innermost(is_for_amd(state, values), values);
    char *list =
        pin->chosen && visible->count > 1 ? pin_list(state, variable, ordinals, count) : NULL;

    if (list) {
        values[variable] = list;
        fprintf(out, "%s=%s\n", variables[variable], list);
        if (__builtin_popcountll(pin->chosen) < visible->count)
            write_vulkan_pin(out, &state->gpus[visible->gpus[ordinals[0]]]);
    }
    fprintf(out, ENV_CARDS "=%" PRIu64 "%s:", stamp_of(values), visible->guessed ? "?" : "");
    for (int i = 0; i < count; i++) {
        int gpu = visible->gpus[ordinals[i]];

        fprintf(out, "%s%s", i ? "," : "", gpu < 0 ? "unknown" : state->gpus[gpu].id);
    }
    fputc('\n', out);
    free(list);
}

char *visible_gpus_settings(const struct state *state, const struct gpu_pin *pin)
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
