#include "client/state.h"

#include <pthread.h>
#include <stdio.h>

#include "client/ancestry.h"
#include "client/project.h"
#include "util/clock.h"
#include "util/environment.h"

#define ANCESTORS_MAX 32

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_once_t fork_handler_once = PTHREAD_ONCE_INIT;
static struct state process_state;
static void (*forget_connection)(void);

/* The child gets a new lock and an empty state, so a lock held at the fork does no harm. */
static void reset_in_child(void)
{
    uint64_t run = process_state.run;

    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    memset(&process_state, 0, sizeof process_state);
    process_state.run = run;
    if (forget_connection)
        forget_connection();
}

static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, reset_in_child);
}

struct state *state_lock(void)
{
    pthread_once(&fork_handler_once, register_fork_handler);
    pthread_mutex_lock(&lock);
    return &process_state;
}

void state_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void state_wait(int64_t at_most_ms)
{
    int64_t until_ms = clock_wall_ms() + at_most_ms + 1;

    pthread_cond_timedwait(&changed, &lock,
                           &(struct timespec){until_ms / 1000, until_ms % 1000 * 1000000});
}

void state_wake_all(void)
{
    pthread_cond_broadcast(&changed);
}

void state_on_fork(void (*forget)(void))
{
    forget_connection = forget;
}

static void put_lanes(const struct state *state, struct wire_buffer *frame)
{
    uint64_t tokens[ANCESTORS_MAX];
    size_t count = ancestry_tokens(tokens, COUNT_OF(tokens));
    bool opens_one = (state->lane_flags & WIRE_LANE_OWNER) && !state->nested;
    char name[WIRE_NAME_MAX + 1];

    /* After a restart, whichever process of a lane is back first opens it again. */
    wire_put_number(frame, WIRE_TAG_OWN_LANE,
                    (int64_t)(state->lane && !opens_one ? state->lane : tokens[0]));
    if (state->lane && !(state->lane_flags & WIRE_LANE_OWNER)) {
        /* A process rejoins only its own lane, even if an ancestor's lane is back earlier. */
        wire_put_number(frame, WIRE_TAG_LANE, (int64_t)state->lane);
    } else {
        for (size_t i = 1; i < count; i++)
            wire_put_number(frame, WIRE_TAG_LANE, (int64_t)tokens[i]);
        /* GPUGATE_LANE serves a process whose parent has exited, or that is in a container. */
        wire_put_number(frame, WIRE_TAG_LANE, (int64_t)leading_number(getenv(ENV_LANE)));
    }
    ancestry_own_name(name, sizeof name);
    wire_put_text(frame, WIRE_TAG_NAME, name);
}

/* PyTorch's format is ":KiB:COUNT", repeated. PyTorch prefers the CUDA name even on ROCm. */
static int64_t workspace_bytes(void)
{
    const char *text = environment_text("CUBLAS_WORKSPACE_CONFIG");
    int64_t bytes = 0;

    if (!text)
        text = environment_text("HIPBLAS_WORKSPACE_CONFIG");
    for (const char *count; text && (text = strchr(text, ':')) && (count = strchr(text + 1, ':'));
         text = count + 1)
        bytes += scale64(bytes_from(leading_number(text + 1)) * KIB,
                         bytes_from(leading_number(count + 1)), 1);
    return bytes;
}

static void put_size(struct wire_buffer *frame, struct size size)
{
    wire_put_number(frame, WIRE_TAG_BYTES, size.bytes);
    wire_put_number(frame, WIRE_TAG_PARTS_PER_MILLION, size.parts_per_million);
}

void state_put_choice(const struct state *state, const struct choice *choice,
                      struct wire_buffer *frame)
{
    size_t record = wire_open_record(frame, WIRE_TAG_CHOICE);

    wire_put_number(frame, WIRE_TAG_COUNT, choice->count);
    wire_put_number(frame, WIRE_TAG_HEAP, choice->heap);
    put_size(frame, choice->size);
    for (int i = 0; i < state->gpu_count; i++)
        if (choice->gpus >> i & 1)
            wire_put_text(frame, WIRE_TAG_GPU, state->gpus[i].id);
    wire_close_record(frame, record);
}

void state_put_options(struct wire_buffer *frame)
{
    const char *limit = environment_text(ENV_LIMIT);
    struct size size;

    if (limit && size_parse(limit, &size) == 0) {
        size_t record = wire_open_record(frame, WIRE_TAG_LIMIT);

        put_size(frame, size);
        wire_close_record(frame, record);
    }
    wire_put_number(frame, WIRE_TAG_WORKSPACE_BYTES, workspace_bytes());
    wire_put_number(frame, WIRE_TAG_MAX_WAIT_MS, (int64_t)leading_number(getenv(ENV_MAX_WAIT_MS)));
}

void state_put_identity(struct state *state, struct wire_buffer *frame)
{
    char project[PROJECT_NAME_MAX];

    if (!state->run)
        state->run = leading_number(getenv(ENV_RUN));
    if (!state->run)
        state->run = ancestry_random_token();
    wire_put_number(frame, WIRE_TAG_RUN, (int64_t)state->run);
    wire_put_number(frame, WIRE_TAG_OUTER_RUN, (int64_t)state->outer_run);
    wire_put_number(frame, WIRE_TAG_FLAGS, state->lane_flags);
    if (state->lane_flags & WIRE_LANE_OBSERVER)
        return;
    put_lanes(state, frame);
    project_name(project);
    wire_put_text(frame, WIRE_TAG_PROJECT, project);
    state_put_options(frame);
}

size_t state_open_amount(const struct account *account, struct wire_buffer *frame)
{
    size_t record = wire_open_record(frame, WIRE_TAG_AMOUNT);

    wire_put_text(frame, WIRE_TAG_GPU, account->gpu);
    wire_put_number(frame, WIRE_TAG_HEAP, account->heap);
    return record;
}

void state_put_holdings(struct state *state, struct wire_buffer *frame)
{
    wire_put_number(frame, WIRE_TAG_SLOT, state->has_slot);
    wire_put_number(frame, WIRE_TAG_NESTED, state->nested);
    if (state->placement.count) {
        state_put_choice(state, &state->placement, frame);
        wire_put_text(frame, WIRE_TAG_GPU, state->home);
    }
    if (state->task.name[0]) {
        size_t record = wire_open_record(frame, WIRE_TAG_TASK);

        wire_put_text(frame, WIRE_TAG_NAME, state->task.name);
        wire_put_number(frame, WIRE_TAG_FLAGS, state->task.flags);
        wire_put_number(frame, WIRE_TAG_ATTEMPT, state->task.attempt);
        wire_put_number(frame, WIRE_TAG_AGAIN, state->task.victim);
        if (state->task.refusals > 0)
            wire_put_number(frame, WIRE_TAG_REFUSALS, state->task.refusals);
        wire_close_record(frame, record);
    }
    for (int i = 0; i < state->account_count; i++) {
        struct account *account = &state->accounts[i];
        size_t record = state_open_amount(account, frame);

        account->granted_bytes = account->held_bytes + account->pending_bytes;
        account->reported_bytes = account->held_bytes;
        wire_put_number(frame, WIRE_TAG_HELD_BYTES, account->held_bytes);
        wire_put_number(frame, WIRE_TAG_BYTES, account->granted_bytes);
        wire_put_number(frame, WIRE_TAG_FLOOR_BYTES, account->floor_bytes);
        wire_put_number(frame, WIRE_TAG_RESERVED_BYTES, account->reserved_bytes);
        wire_put_number(frame, WIRE_TAG_CONTEXT, account->context);
        wire_put_number(frame, WIRE_TAG_FLAGS, account->exclusive_flags);
        wire_close_record(frame, record);
    }
}

void state_take_lane(struct state *state, struct wire_view reply)
{
    state->lane = (uint64_t)wire_number(reply, WIRE_TAG_LANE);
    state->nested = wire_number(reply, WIRE_TAG_NESTED);
}

void state_take_gpus(struct state *state, struct wire_view reply)
{
    int count_before = state->gpu_count;

    state->gpu_count = 0;
    WIRE_EACH (device, reply, WIRE_TAG_GPU_INFO) {
        if (state->gpu_count == STATE_GPUS_MAX)
            break;

        struct known_gpu *gpu = &state->gpus[state->gpu_count++];

        snprintf(gpu->id, sizeof gpu->id, "%s", wire_text(device, WIRE_TAG_GPU));
        snprintf(gpu->uuid, sizeof gpu->uuid, "%s", wire_text(device, WIRE_TAG_TEXT));
        gpu->ordinal = (int)wire_number(device, WIRE_TAG_INDEX);
        gpu->amd = wire_number(device, WIRE_TAG_AMD);
    }

    int ordinal = 0;

    WIRE_EACH (minor, reply, WIRE_TAG_RENDER_MINOR)
        if (ordinal < STATE_GPUS_MAX)
            state->render_minors[ordinal++] = (int)wire_as_number(minor);
    if (state->gpu_count != count_before)
        state->visible = (struct visible_gpus){0}; /* its places refer to the old list */
    snprintf(state->gpu_trouble, sizeof state->gpu_trouble, "%s", wire_text(reply, WIRE_TAG_TEXT));
}
