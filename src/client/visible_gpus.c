/*
 * The daemon's order of GPUs need not be the runtime's, a container may see only some, and up to
 * three variables filter and reorder them. So a probe asks the runtime itself, and its answer is
 * handed down in GPUGATE_CARDS for as long as those variables stay the same.
 */
#include "client/visible_gpus.h"

#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "util/environment.h"
#include "util/hash.h"
#include "util/spawn.h"

#define LIST_MAX_BYTES (STATE_GPUS_MAX * STATE_GPU_ID_MAX)

uint64_t visible_gpus_stamp(const char *const values[PIN_VARIABLES])
{
    uint64_t stamp = 1;

    for (int i = 0; i < PIN_VARIABLES; i++)
        stamp = hash_number(stamp ^ pin_hash(values[i]));
    return stamp >> 1 | 1;
}

const char *visible_gpus_entry(const char *list, int index, size_t *length)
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
        const char *address = visible_gpus_entry(list, visible->count, &length);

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
        const char *entry = visible_gpus_entry(list, visible->count, &length);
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

enum pin_variable visible_gpus_innermost(bool amd, const char *const values[PIN_VARIABLES])
{
    if (amd && values[PIN_HIP] && *values[PIN_HIP])
        return PIN_HIP;
    return !amd || (values[PIN_CUDA] && *values[PIN_CUDA]) ? PIN_CUDA : PIN_ROCR;
}

/* ROCr leaves out a GPU whose render node it cannot open. A container's /dev is not the daemon's.
 */
static void drop_denied(const struct state *state, struct visible_gpus *visible)
{
    int kept = 0;
    char path[32];

    if (access("/dev/kfd", F_OK) != 0) /* as under WSL, which has no such nodes */
        return;
    for (int i = 0; i < visible->count; i++) {
        snprintf(path, sizeof path, "/dev/dri/renderD%d", state->render_minors[i]);
        if (!state->render_minors[i] || access(path, R_OK | W_OK) == 0)
            visible->gpus[kept++] = visible->gpus[i];
    }
    visible->count = kept;
}

/* Guesses the runtime's order when no probe can run, as when only a framework has the runtime. */
static void guess(struct state *state, bool amd, const char *const values[PIN_VARIABLES])
{
    struct visible_gpus *visible = &state->visible;
    enum pin_variable inner = visible_gpus_innermost(amd, values);

    visible->count = 0;
    memset(visible->gpus, -1, sizeof visible->gpus);
    for (int i = 0; i < state->gpu_count; i++) {
        int ordinal = state->gpus[i].ordinal;

        if (state->gpus[i].amd != amd || ordinal < 0 || ordinal >= STATE_GPUS_MAX)
            continue;
        visible->gpus[ordinal] = i;
        visible->count = (int)max64(visible->count, ordinal + 1);
    }
    if (amd)
        drop_denied(state, visible);
    if (inner != PIN_ROCR && amd && values[PIN_ROCR])
        filter(state, values[PIN_ROCR], visible);
    if (values[inner])
        filter(state, values[inner], visible);
}

bool visible_gpus_are_amd(const struct state *state, const char *const values[PIN_VARIABLES])
{
    int amd_count = 0;

    for (int i = 0; i < state->gpu_count; i++)
        amd_count += state->gpus[i].amd;
    return amd_count == state->gpu_count ||
           (amd_count && (values[PIN_ROCR] || values[PIN_HIP] || !values[PIN_CUDA]));
}

static void find_gpus(struct state *state, const char *const values[PIN_VARIABLES], uint64_t stamp)
{
    const char *inherited = environment_text(ENV_CARDS);
    const char *colon =
        inherited && leading_number(inherited) == stamp ? strchr(inherited, ':') : NULL;
    bool amd = visible_gpus_are_amd(state, values);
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
    const char *const values[PIN_VARIABLES] = {
        getenv(pin_names[PIN_ROCR]), getenv(pin_names[PIN_HIP]), getenv(pin_names[PIN_CUDA])};
    struct visible_gpus *visible = &state->visible;
    uint64_t stamp = visible_gpus_stamp(values);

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
