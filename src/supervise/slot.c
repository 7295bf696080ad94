#include "supervise/slot.h"

#include "client/connection.h"

static int request_slot(const struct slot_request *request, unsigned flags)
{
    struct state *state = state_lock();
    struct call call = call_begin(WIRE_SLOT);

    wire_put_number(&call.frame, WIRE_TAG_FLAGS, flags);
    wire_put_number(&call.frame, WIRE_TAG_PRIORITY, request->priority);
    wire_put_number(&call.frame, WIRE_TAG_INDEX, request->rank);
    wire_put_number(&call.frame, WIRE_TAG_COUNT, request->cpu_count);
    state->has_slot = false;

    int rc = connection_call(state, &call);

    state->has_slot = rc == 0;
    state_unlock();
    call_free(&call);
    return rc;
}

int slot_take(const struct slot_request *request)
{
    return request_slot(request, request->for_gpu ? WIRE_SLOT_FOR_GPU : 0);
}

int slot_resume(void)
{
    return request_slot(&(struct slot_request){0}, WIRE_SLOT_RESUME);
}

void slot_release(void)
{
    struct state *state = state_lock();
    struct wire_buffer frame = {0};

    wire_begin(&frame, WIRE_SLOT);
    wire_put_number(&frame, WIRE_TAG_FLAGS, WIRE_SLOT_RELEASE);
    if (state->has_slot)
        connection_post(&frame);
    state->has_slot = false;
    state_unlock();
    wire_free(&frame);
}
