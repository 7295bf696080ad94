#include "daemon/message.h"

#include <string.h>

#include "wire/names.h"

int64_t message_bytes(struct wire_view record, enum wire_tag tag)
{
    return clamp64(wire_number(record, tag), 0, BYTES_MAX);
}

struct size message_size(struct wire_view record)
{
    return (struct size){message_bytes(record, WIRE_TAG_BYTES),
                         clamp64(wire_number(record, WIRE_TAG_PARTS_PER_MILLION), 0, 1000000)};
}

struct core_task_options message_options(const struct message *message)
{
    int64_t max_wait_ms = wire_number(message->fields, WIRE_TAG_MAX_WAIT_MS);
    struct core_task_options options = {
        .max_wait_ms = max_wait_ms > 0 ? max_wait_ms : message->daemon->config.max_wait_ms,
        .workspace_bytes = message_bytes(message->fields, WIRE_TAG_WORKSPACE_BYTES),
        .fixture_bytes = message_bytes(message->fields, WIRE_TAG_SHARED_BYTES),
    };

    WIRE_EACH (limit, message->fields, WIRE_TAG_LIMIT)
        options.limit = message_size(limit);
    return options;
}

int message_gpu(const struct daemon *daemon, const char *id)
{
    VIEW_EACH_GPU (gpu, daemon->core)
        if (strcmp(daemon_gpu(daemon, gpu)->id, id) == 0)
            return gpu;
    return error_set(GPUGATE_EDEVICE, "there is no GPU %.32s; `gpugate status` lists them", id);
}

static int pool_of(const struct daemon *daemon, int gpu, int64_t heap)
{
    if (heap < 0 || heap >= CORE_HEAPS)
        return error_set(GPUGATE_EDEVICE, "there is no such heap; `gpugate status` lists them");
    if (view_gpu(daemon->core, gpu).heaps[heap] < 0)
        return error_set(GPUGATE_EDEVICE,
                         "GPU %s has no %s heap; `gpugate status` lists those that it has",
                         daemon_gpu(daemon, gpu)->id, heap_names[heap]);
    return view_gpu(daemon->core, gpu).heaps[heap];
}

int message_pool(const struct daemon *daemon, struct wire_view amount)
{
    int gpu = message_gpu(daemon, wire_text(amount, WIRE_TAG_GPU));

    return gpu < 0 ? gpu : pool_of(daemon, gpu, wire_number(amount, WIRE_TAG_HEAP));
}

int message_choice(const struct daemon *daemon, struct wire_view record, struct core_choice *choice)
{
    int64_t heap = wire_number(record, WIRE_TAG_HEAP);
    int64_t count = wire_number(record, WIRE_TAG_COUNT);
    int64_t most = heap == GPUGATE_HEAP_VISIBLE ? WIRE_AMOUNTS_MAX / 2 : WIRE_AMOUNTS_MAX;
    int rc = error_set(GPUGATE_EDEVICE, "the request names too few GPUs");

    *choice = (struct core_choice){.size = message_size(record)};
    if (count < 1 || count > most)
        return error_set(GPUGATE_EPROTOCOL, "a request is for 1 to %d GPUs", (int)most);
    WIRE_EACH (id, record, WIRE_TAG_GPU) {
        int gpu = message_gpu(daemon, wire_as_text(id));

        if (gpu >= 0 && pool_of(daemon, gpu, heap) >= 0)
            choice->gpus |= gpu_bit(gpu);
    }
    if (__builtin_popcountll(choice->gpus) < count)
        return rc;
    choice->count = (int)count;
    choice->heap = (enum gpugate_heap)heap;
    return 0;
}

struct lane_view message_lane(const struct message *message)
{
    return view_lane(message->core, view_client(message->client).lane);
}

uint64_t message_outermost_run(const struct message *message)
{
    const struct core_run *run = view_client(message->client).run;

    return view_run(message->core, view_run(message->core, run).outermost).token;
}
