/*
 * Linear memory, pitched memory and arrays. The driver may pad the last two beyond what is worked
 * out here; the excess shows in the live reading.
 */
#include "gate/gated_call.h"
#include "gate/hsa.h"
#include "gate/pool_reuse.h"
#include "gate/stream_pools.h"

#define PITCH_BYTES 512

/* The body of a hook that allocates `bytes` on the current GPU, and puts its handle in `*out`. */
#define ALLOCATE(prototype, bytes, out)                              \
    struct gated_call call = gated_call_on_current_gpu(hook, bytes); \
    FORWARD_GATED(prototype, &call);                                 \
    return gated_call_keep(&call, &alloc_table.memory, out)

static int64_t times(int64_t bytes, size_t count)
{
    return scale64(bytes, max64(bytes_from(count), 1), 1);
}

static int64_t pitched_bytes(struct extent extent)
{
    return times(times(round_up64(bytes_from(extent.width), PITCH_BYTES), extent.height),
                 extent.depth);
}

static int64_t array_bytes(struct extent extent, int64_t element_bytes, unsigned levels)
{
    int64_t bytes = times(times(times(element_bytes, extent.width), extent.height), extent.depth);

    /* Each further level is a quarter of the one before, or a half if the array is a line. */
    return levels <= 1 ? bytes : bytes + bytes / (extent.height > 1 ? 3 : 1);
}

static int64_t channel_bytes(const struct channel_format *format)
{
    int64_t bits = 0;

    for (int i = 0; format && i < 4; i++)
        bits += clamp64(format->bits[i], 0, 64);
    return (bits + 7) / 8;
}

static int64_t element_bytes(unsigned format, unsigned channels)
{
    bool wide = format == 0x03 || format == 0x0a || format == 0x20;   /* 32-bit integers, float */
    bool medium = format == 0x02 || format == 0x09 || format == 0x10; /* 16-bit integers, half */

    return clamp64(channels, 1, 4) * (wide ? 4 : 1 + medium);
}

static int64_t described_bytes(const struct array_descriptor_3d *array, unsigned levels)
{
    return array ? array_bytes(array->extent, element_bytes(array->format, array->channels), levels)
                 : 0;
}

HOOK_BODY(linear)
{
    struct gated_call call = gated_call_on_current_gpu(hook, bytes_from(size));

    call.caller_may_retry = true;
    FORWARD_GATED(linear, &call);
    return gated_call_keep(&call, &alloc_table.memory, out);
}

HOOK_BODY(linear_flags)
{
    ALLOCATE(linear_flags, bytes_from(size), out);
}

HOOK_BODY(pitched)
{
    ALLOCATE(pitched, pitched_bytes((struct extent){width, height, 1}), out);
}

HOOK_BODY(pitched_element)
{
    ALLOCATE(pitched_element, pitched_bytes((struct extent){width, height, 1}), out);
}

HOOK_BODY(pitched_3d)
{
    ALLOCATE(pitched_3d, pitched_bytes(extent), out ? &out->pointer : NULL);
}

HOOK_BODY(channel_array)
{
    ALLOCATE(channel_array,
             array_bytes((struct extent){width, height, 1}, channel_bytes(format), 1), out);
}

HOOK_BODY(channel_array_3d)
{
    ALLOCATE(channel_array_3d, array_bytes(extent, channel_bytes(format), 1), out);
}

HOOK_BODY(channel_mipmap)
{
    ALLOCATE(channel_mipmap, array_bytes(extent, channel_bytes(format), levels), out);
}

HOOK_BODY(array)
{
    int64_t bytes = array ? array_bytes((struct extent){array->width, array->height, 1},
                                        element_bytes(array->format, array->channels), 1)
                          : 0;

    ALLOCATE(array, bytes, out);
}

HOOK_BODY(array_3d)
{
    ALLOCATE(array_3d, described_bytes(array, 1), out);
}

HOOK_BODY(mipmap)
{
    ALLOCATE(mipmap, described_bytes(array, levels), out);
}

HOOK_BODY(hsa_pool)
{
    struct gated_call call =
        gated_call_on_gpu(hook, hsa_ordinal_of_pool(hook.runtime, pool), bytes_from(size));

    FORWARD_GATED(hsa_pool, &call);
    return gated_call_keep(&call, &alloc_table.memory, out);
}

HOOK_BODY(hsa_region)
{
    struct gated_call call =
        gated_call_on_gpu(hook, hsa_ordinal_of_pool(hook.runtime, region), bytes_from(size));

    FORWARD_GATED(hsa_region, &call);
    return gated_call_keep(&call, &alloc_table.memory, out);
}

/*
 * The daemon hears of a free before the driver does. The other order would let it see live use fall
 * while the ledger stood still, and conclude that a foreign process had left.
 */
static bool begin_free(void *handle, struct block *block)
{
    if (hooks_nested() || !alloc_table_take(&alloc_table.memory, handle, block))
        return false;
    alloc_table_charge(block->gpu, -block->bytes);
    return true;
}

static int end_free(int status, void *handle, const struct block *block)
{
    if (!block)
        stream_pools_refresh_after(status); /* an unknown pointer may have come from a pool */
    else if (status != STATUS_SUCCESS && alloc_table_put(&alloc_table.memory, handle, *block))
        alloc_table_charge(block->gpu, block->bytes);
    return gated_call_note_fault(status);
}

HOOK_BODY(free)
{
    struct block block;
    bool known = begin_free(handle, &block);

    return end_free(FORWARD(free), handle, known ? &block : NULL);
}

HOOK_BODY(free_async)
{
    struct block block;
    bool known = begin_free(pointer, &block);
    int status = FORWARD(free_async);

    if (!known && status == STATUS_SUCCESS && stream_pools_may_read())
        pool_reuse_note_free(pointer, stream);
    return end_free(status, pointer, known ? &block : NULL);
}
