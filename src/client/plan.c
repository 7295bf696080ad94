/* A worker's side of the plan: sending it in batches, and asking what to run. One thread only. */
#include <string.h>

#include "client/connection.h"
#include "client/private.h"
#include "util/hash.h"
#include "wire/names.h"

#define BATCH_BYTES (64 * KIB) /* small, so that a batch hardly delays other clients */

static struct call batch;

static int send_batch(bool last)
{
    if (!batch.frame.data)
        wire_begin(&batch.frame, WIRE_PLAN);
    wire_put_number(&batch.frame, WIRE_TAG_LAST, last);

    int rc = connection_call(state_lock(), &batch);

    state_unlock();
    call_free(&batch);
    return rc;
}

int gpugate_private_plan_add(const struct gpugate_private_group *group)
{
    const char *locality = group->locality;

    if (!batch.frame.data)
        wire_begin(&batch.frame, WIRE_PLAN);

    size_t record = wire_open_record(&batch.frame, WIRE_TAG_GROUP);

    wire_put_number(&batch.frame, WIRE_TAG_INDEX, group->index);
    wire_put_number(&batch.frame, WIRE_TAG_ORDERED, group->ordered);
    if (group->own_compiles)
        wire_put_number(&batch.frame, WIRE_TAG_OWN_COMPILES, 1);
    if (group->is_final)
        wire_put_number(&batch.frame, WIRE_TAG_FINAL, 1);
    if (locality)
        wire_put_number(&batch.frame, WIRE_TAG_LOCALITY,
                        (int64_t)hash_bytes(locality, strlen(locality)));
    /* A group too large for one frame is judged by its first part. */
    for (const char *names = group->names; *names && batch.frame.length < WIRE_FRAME_MAX / 2;) {
        char bounded[WIRE_NAME_MAX + 1];

        wire_bound_name(names, bounded);
        wire_put_text(&batch.frame, WIRE_TAG_NAME, bounded);
        names += strlen(names) + 1;
    }
    wire_close_record(&batch.frame, record);
    return batch.frame.length >= BATCH_BYTES ? send_batch(false) : 0;
}

int gpugate_private_plan_seal(void)
{
    return send_batch(true);
}

bool gpugate_private_is_retired(void)
{
    const struct state *state = state_lock();
    bool is_retired = state->is_retired && !state->has_imported;

    state_unlock();
    return is_retired;
}

int gpugate_private_next(int64_t *index)
{
    struct call call = call_begin(WIRE_NEXT);
    struct state *state = state_lock();

    state->has_imported = true;

    int rc = connection_call(state, &call);

    state_unlock();
    *index = wire_number(call.reply, WIRE_TAG_INDEX);
    if (rc == 0)
        rc = (int)wire_number(call.reply, WIRE_TAG_ANSWER);
    call_free(&call);
    return rc;
}
