/* Kernels, as a test comes to them and as a compile worker asks for them. */
#include <sched.h>
#include <string.h>

#include "client/connection.h"
#include "client/private.h"
#include "util/error.h"

static void put_names(struct wire_buffer *frame, enum wire_tag tag, const char *names)
{
    for (; *names && frame->length < WIRE_FRAME_MAX / 2; names += strlen(names) + 1)
        if (strlen(names) <= WIRE_RECIPE_MAX)
            wire_put_text(frame, tag, names);
}

void gpugate_private_kernels(enum wire_kernel_event event, const char *recipes, const char *keys,
                             int64_t audience)
{
    struct wire_buffer frame = {0};

    wire_begin(&frame, WIRE_KERNELS);
    wire_put_number(&frame, WIRE_TAG_KIND, event);
    wire_put_number(&frame, WIRE_TAG_AUDIENCE, audience);
    put_names(&frame, WIRE_TAG_RECIPE, recipes);
    put_names(&frame, WIRE_TAG_NAME, keys);
    state_lock();
    if (!frame.failed)
        connection_post(&frame);
    state_unlock();
    wire_free(&frame);
}

int gpugate_private_next_kernel(int64_t audience, bool has_compiled, char **name)
{
    struct call call = call_begin(WIRE_NEXT_KERNEL);
    cpu_set_t cpus;

    wire_put_number(&call.frame, WIRE_TAG_AUDIENCE, audience);
    wire_put_number(&call.frame, WIRE_TAG_LAST, has_compiled);
    if (sched_getaffinity(0, sizeof cpus, &cpus) == 0)
        wire_put_number(&call.frame, WIRE_TAG_COUNT, CPU_COUNT(&cpus));

    int rc = connection_call(state_lock(), &call);

    state_unlock();
    if (rc == 0 && !(*name = strdup(wire_text(call.reply, WIRE_TAG_NAME))))
        rc = error_set(GPUGATE_ESYSTEM, "out of host memory");
    call_free(&call);
    return rc;
}
