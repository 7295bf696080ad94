#include "daemon/on_kernels.h"

int on_kernels_event(struct message *message)
{
    static const enum wire_tag tags[] = {WIRE_TAG_RECIPE, WIRE_TAG_NAME};
    int64_t kind = wire_number(message->fields, WIRE_TAG_KIND);
    bool names_any = false;

    if (kind < WIRE_KERNEL_WANTED || kind > WIRE_KERNEL_FAILED)
        return error_set(GPUGATE_EPROTOCOL, "no such thing can happen to a kernel");

    struct core_kernel_event event = {
        .kind = (enum wire_kernel_event)kind,
        .name = "",
        .audience = (uint64_t)wire_number(message->fields, WIRE_TAG_AUDIENCE),
    };

    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        WIRE_EACH (name, message->fields, tags[i]) {
            event.name = wire_as_text(name);
            event.is_recipe = tags[i] == WIRE_TAG_RECIPE;
            core_kernel_event(message->core, message->client, &event);
            names_any = true;
        }
    }
    if (!names_any)
        core_kernel_event(message->core, message->client, &event);
    return 0;
}

int on_kernels_next(struct message *message)
{
    struct client_view client = view_client(message->client);
    struct core_compiler_spec spec = {
        .id = message->id,
        .audience = (uint64_t)wire_number(message->fields, WIRE_TAG_AUDIENCE),
        .cpu_count = (int)clamp64(wire_number(message->fields, WIRE_TAG_COUNT), 0, INT32_MAX),
        .has_compiled = wire_number(message->fields, WIRE_TAG_LAST),
    };

    if (client.lane || client.awaits_kernel)
        return error_set(GPUGATE_EPROTOCOL,
                         "a compile worker has no lane, and asks for one kernel at a time");
    core_next_kernel(message->core, message->client, &spec);
    message->deferred = true;
    return 0;
}
