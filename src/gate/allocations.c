/*
 * Linear memory, pitched memory and arrays. The driver may pad the last two beyond what is worked
 * out here; the excess shows in the live reading.
 */
#include "gate/passage.h"
#include "gate/pools.h"
#include "gate/shapes.h"

#define PITCH_BYTES 512

/* The body of every treatment that allocates. */
#define ALLOCATE(shape, passage, out)      \
    while (passage_next(&(passage)))       \
        (passage).status = FORWARD(shape); \
    return passage_keep(&(passage), &books.memory, out)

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

TREATMENT(linear)
{
    struct passage passage = passage_on_current_device(hook, bytes_from(size));

    passage.caller_may_retry = true;
    ALLOCATE(linear, passage, out);
}

TREATMENT(linear_flags)
{
    struct passage passage = passage_on_current_device(hook, bytes_from(size));

    ALLOCATE(linear_flags, passage, out);
}

TREATMENT(pitched)
{
    struct passage passage =
        passage_on_current_device(hook, pitched_bytes((struct extent){width, height, 1}));

    ALLOCATE(pitched, passage, out);
}

TREATMENT(pitched_element)
{
    struct passage passage =
        passage_on_current_device(hook, pitched_bytes((struct extent){width, height, 1}));

    ALLOCATE(pitched_element, passage, out);
}

TREATMENT(pitched_3d)
{
    struct passage passage = passage_on_current_device(hook, pitched_bytes(extent));

    ALLOCATE(pitched_3d, passage, out ? &out->pointer : NULL);
}

TREATMENT(channel_array)
{
    struct passage passage = passage_on_current_device(
        hook, array_bytes((struct extent){width, height, 1}, channel_bytes(format), 1));

    ALLOCATE(channel_array, passage, out);
}

TREATMENT(channel_array_3d)
{
    struct passage passage =
        passage_on_current_device(hook, array_bytes(extent, channel_bytes(format), 1));

    ALLOCATE(channel_array_3d, passage, out);
}

TREATMENT(channel_mipmap)
{
    struct passage passage =
        passage_on_current_device(hook, array_bytes(extent, channel_bytes(format), levels));

    ALLOCATE(channel_mipmap, passage, out);
}

TREATMENT(array)
{
    int64_t bytes = array ? array_bytes((struct extent){array->width, array->height, 1},
                                        element_bytes(array->format, array->channels), 1)
                          : 0;
    struct passage passage = passage_on_current_device(hook, bytes);

    ALLOCATE(array, passage, out);
}

TREATMENT(array_3d)
{
    struct passage passage = passage_on_current_device(hook, described_bytes(array, 1));

    ALLOCATE(array_3d, passage, out);
}

TREATMENT(mipmap)
{
    struct passage passage = passage_on_current_device(hook, described_bytes(array, levels));

    ALLOCATE(mipmap, passage, out);
}

/*
 * The daemon hears of a free before the driver does. The other order would let it see live use fall
 * while the ledger stood still, and conclude that a foreign process had left.
 */
static bool begin_free(void *handle, struct block *block)
{
    if (hooks_nested() || !books_take(&books.memory, handle, block))
        return false;
    books_charge(block->card, -block->bytes);
    return true;
}

static int end_free(int status, void *handle, const struct block *block)
{
    if (!block)
        pools_refresh_all(); /* it may have come from a pool */
    else if (status != STATUS_SUCCESS && books_put(&books.memory, handle, *block))
        books_charge(block->card, block->bytes);
    return passage_notice(status);
}

TREATMENT(free)
{
    struct block block;
    bool known = begin_free(handle, &block);

    return end_free(FORWARD(free), handle, known ? &block : NULL);
}

TREATMENT(free_async)
{
    struct block block;
    bool known = begin_free(pointer, &block);

    return end_free(FORWARD(free_async), pointer, known ? &block : NULL);
}
