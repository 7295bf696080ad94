/*
 * Virtual memory management. The memory behind a handle stays until every reference to the handle
 * has been released and every mapping of it removed, in any order.
 */
#include <stdlib.h>
#include <string.h>

#include "gate/gated_call.h"
#include "gate/hsa.h"
#include "gate/refusals.h"

#define HIP_NEW_LAYOUT_VERSION 50600000
#define ALLOCATION_TYPE_PINNED 1

/* Before HIP 5.6, the properties start with a zero byte for compression, and then the location. */
static struct location location_of(struct runtime runtime,
                                   const struct memory_properties *properties)
{
    struct location location = properties->location;

    if (runtime.api == API_HIP && properties->allocation_type != ALLOCATION_TYPE_PINNED &&
        runtime_hip_version(runtime) < HIP_NEW_LAYOUT_VERSION)
        memcpy(&location, (const char *)properties + 4, sizeof location);
    return location;
}

/* Returns the block if that was its last reference. The caller frees it. */
static struct block *add_references(const void *handle, int change)
{
    pthread_mutex_lock(&alloc_table.lock);

    struct block *block = handle ? map_get(&alloc_table.handles, (uintptr_t)handle) : NULL;

    if (block && (block->references += change) == 0)
        map_remove(&alloc_table.handles, (uintptr_t)handle);
    else
        block = NULL;
    pthread_mutex_unlock(&alloc_table.lock);
    return block;
}

static void drop_reference(const void *handle)
{
    struct block *block = add_references(handle, -1);

    if (block)
        alloc_table_charge(block->gpu, -block->bytes);
    free(block);
}

HOOK_BODY(handle_create)
{
    struct location location = {0};

    if (properties)
        location = location_of(hook.runtime, properties);

    struct gated_call call = gated_call_on_gpu(
        hook, location.type == LOCATION_DEVICE ? location.id : -1, bytes_from(size));

    /* With expandable segments, PyTorch creates all the handles of a block, and then maps them. */
    call.caller_may_retry = call.is_piece = true;
    FORWARD_GATED(handle_create, &call);
    return gated_call_keep(&call, &alloc_table.handles, out);
}

HOOK_BODY(hsa_handle_create)
{
    struct gated_call call =
        gated_call_on_gpu(hook, hsa_ordinal_of_pool(hook.runtime, pool), bytes_from(size));

    FORWARD_GATED(hsa_handle_create, &call);
    return gated_call_keep(&call, &alloc_table.handles, out);
}

HOOK_BODY(handle_release)
{
    if (!hooks_nested())
        drop_reference(handle);
    return FORWARD(handle_release);
}

HOOK_BODY(handle_retain)
{
    int status = FORWARD(handle_retain);

    if (status == STATUS_SUCCESS && !hooks_nested())
        add_references(*out, 1);
    return status;
}

HOOK_BODY(map)
{
    int status = FORWARD(map);
    struct block mapping = {.bytes = bytes_from(size), .handle = handle};

    if (status == STATUS_SUCCESS && !hooks_nested() &&
        alloc_table_put(&alloc_table.mappings, address, mapping))
        add_references(handle, 1);
    refusals_end_pieces();
    return status;
}

/* One call may remove several mappings that lie end to end. */
HOOK_BODY(unmap)
{
    struct block mapping;

    for (size_t done = 0; !hooks_nested() && done < size; done += (size_t)mapping.bytes) {
        if (!alloc_table_take(&alloc_table.mappings, address + done, &mapping))
            break;
        drop_reference(mapping.handle);
    }
    return FORWARD(unmap);
}
