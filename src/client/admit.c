/* What a task, a worker or a run requests before it starts: GPUs, a start, or a reservation. */
#include <string.h>

#include "client/account.h"
#include "client/pinning.h"
#include "client/private.h"
#include "client/visible_gpus.h"
#include "util/error.h"
#include "util/units.h"

/* The ordinals, as bits, of the first `count` GPUs that the daemon knows. */
static uint64_t first_gpus(const struct visible_gpus *visible, int count)
{
    uint64_t ordinals = 0;

    for (int i = 0; i < visible->count && __builtin_popcountll(ordinals) < count; i++)
        ordinals |= (uint64_t)(visible->gpus[i] >= 0) << i;
    return ordinals;
}

static uint64_t ordinal_bit(const struct state *state, const char *gpu)
{
    for (int i = 0; i < state->visible.count; i++)
        if (state->visible.gpus[i] >= 0 && strcmp(state->gpus[state->visible.gpus[i]].id, gpu) == 0)
            return (uint64_t)1 << i;
    return 0;
}

/* Converts a set of ordinals to a set of places in state->gpus. */
static uint64_t as_gpus(const struct visible_gpus *visible, uint64_t ordinals)
{
    uint64_t gpus = 0;

    for (int i = 0; i < visible->count; i++)
        if (ordinals >> i & 1)
            gpus |= (uint64_t)1 << visible->gpus[i];
    return gpus;
}

static int choose(const struct state *state, const struct gpugate_private_request *wanted,
                  struct choice *choice)
{
    const struct visible_gpus *visible = &state->visible;
    uint64_t known = first_gpus(visible, STATE_GPUS_MAX);
    int known_count = __builtin_popcountll(known);
    bool places = wanted->flags & WIRE_REQUEST_PLACES;

    choice->count = wanted->gpu_count == GPUGATE_PRIVATE_ALL_GPUS
                        ? known_count
                        : (int)max64(wanted->gpu_count, 1);
    choice->gpus = as_gpus(visible, places ? known : first_gpus(visible, choice->count));
    if (!state->gpu_count)
        return account_no_such_gpu(state, NULL);
    if (!known_count)
        return error_set(GPUGATE_EDEVICE,
                         "no GPU is visible; check the *_VISIBLE_DEVICES variables");
    /* A marked test gets the GPUs that exist, and skips or fails as it would without gpugate. */
    if (known_count < choice->count && (wanted->flags & WIRE_REQUEST_OR_LESS) && !places)
        choice->count = known_count;
    if (known_count < choice->count)
        return error_set(GPUGATE_ETOOLARGE, "%d GPUs are wanted, but only %d %s visible",
                         choice->count, known_count, known_count == 1 ? "is" : "are");
    if (state->task.alone_gpus && !places) {
        choice->gpus |= state->task.alone_gpus;
        choice->count = __builtin_popcountll(choice->gpus);
    }
    return 0;
}

static int take_grant(struct state *state, struct wire_view reply, unsigned flags,
                      struct gpu_pin *pin)
{
    WIRE_EACH (gpu, reply, WIRE_TAG_GPU)
        pin->avoided |= ordinal_bit(state, wire_as_text(gpu));
    WIRE_EACH (amount, reply, WIRE_TAG_AMOUNT) {
        const char *gpu = wire_text(amount, WIRE_TAG_GPU);
        int number =
            account_find(state, gpu, (enum gpugate_heap)wire_number(amount, WIRE_TAG_HEAP));

        if (number < 0)
            return number;

        struct account *account = &state->accounts[number];

        account->allowance_bytes = wire_number(amount, WIRE_TAG_BYTES);
        account->reserved_bytes = wire_number(amount, WIRE_TAG_RESERVED_BYTES);
        account->exclusive_flags |= flags & (WIRE_REQUEST_EXCLUSIVE | WIRE_REQUEST_PAUSE_CPU);
        pin->chosen |= ordinal_bit(state, gpu);
        memcpy(state->home, account->gpu, sizeof state->home);
    }
    return 0;
}

static int request_start(struct state *state, const struct gpugate_private_request *wanted,
                         struct gpu_pin *pin)
{
    bool alone = state->task.name[0] && state->task.alone_flags;
    unsigned flags = wanted->flags | (alone ? state->task.alone_flags : 0);
    struct choice choice = {.heap = alone ? GPUGATE_HEAP_VRAM : (enum gpugate_heap)wanted->heap};
    struct call call = {0};
    int rc = wanted->vram ? size_parse(wanted->vram, &choice.size) : 0;

    if (rc < 0 || (rc = choose(state, wanted, &choice)) < 0)
        return rc;
    if (alone)
        choice.size = (struct size){.parts_per_million = 1000000};
    wire_begin(&call.frame, WIRE_ACQUIRE);
    wire_put_number(&call.frame, WIRE_TAG_KIND,
                    wanted->vram || alone ? WIRE_KIND_RESERVATION : WIRE_KIND_START);
    wire_put_number(&call.frame, WIRE_TAG_FLAGS, flags);
    state_put_choice(state, &choice, &call.frame);
    rc = account_request(state, &call);
    if (rc == WIRE_GRANTED && (flags & WIRE_REQUEST_PLACES))
        state->placement = (struct choice){.gpus = choice.gpus, .count = choice.count};
    rc = rc == WIRE_GRANTED ? take_grant(state, call.reply, flags, pin) : account_error_of(rc);
    call_free(&call);
    return rc;
}

static bool needs_request(const struct state *state, const struct gpugate_private_request *wanted)
{
    bool daemon_requires =
        state->task.name[0] && (state->task.needs_start || state->task.alone_flags);

    return wanted->vram || wanted->gpu_count > 1 || (wanted->flags & WIRE_REQUEST_EXCLUSIVE) ||
           (daemon_requires && state->gpu_count) ||
           ((wanted->locates || (wanted->flags & WIRE_REQUEST_PLACES)) &&
            visible_gpus_leave_a_choice(state));
}

static int format_settings(const struct state *state, const struct gpu_pin *pin, char **settings)
{
    *settings = pinning_settings(state, pin);
    return *settings ? 0 : error_set(GPUGATE_ESYSTEM, "out of host memory");
}

int gpugate_private_admit(const struct gpugate_private_request *wanted, char **settings)
{
    struct state *state = state_lock();
    struct gpu_pin pin = {.only = wanted->only};
    int rc = connection_open(state);

    if (rc == 0 && needs_request(state, wanted)) {
        visible_gpus_refresh(state);
        /* A process that sees no GPU and has requested none starts without waiting. */
        if (first_gpus(&state->visible, 1) || wanted->vram || wanted->gpu_count ||
            (wanted->flags & WIRE_REQUEST_EXCLUSIVE))
            rc = request_start(state, wanted, &pin);
    }
    if (rc == 0 && settings && pin.chosen && (wanted->flags & WIRE_REQUEST_PLACES))
        rc = format_settings(state, &pin, settings);
    state_unlock();
    return rc;
}

int gpugate_private_survey(char **settings)
{
    struct state *state = state_lock();
    int rc = connection_open(state);

    if (rc == 0) {
        visible_gpus_refresh(state);
        rc = format_settings(state, &(struct gpu_pin){0}, settings);
    }
    state_unlock();
    return rc;
}
