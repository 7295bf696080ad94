/*
 * The signatures of the hooked functions, written from the vendors' ABI so that the build needs no
 * SDK. HIP and CUDA agree on most of them. On the 64-bit targets that gpugate supports, device
 * pointers and all handles are passed as `void *` is.
 *
 * For each shape, SHAPE_name gives (parameters), (arguments), and gate_name() is its treatment.
 */
#ifndef GATE_PROTOTYPES_H
#define GATE_PROTOTYPES_H

#include "gate/hooks.h"

struct extent {
    size_t width, height, depth;
};

struct pitched_pointer {
    void *pointer;
    size_t pitch, width, height;
};

struct channel_format {
    int bits[4];
    int kind;
};

struct array_descriptor {
    size_t width, height;
    unsigned format, channels;
};

struct array_descriptor_3d {
    struct extent extent;
    unsigned format, channels, flags;
};

#define LOCATION_DEVICE 1

struct location {
    int type, id;
};

/* The start of a pool's properties, and of a virtual allocation's from HIP 5.6 on and in CUDA. */
struct memory_properties {
    int allocation_type, handle_types;
    struct location location;
};

/* clang-format off */

/* allocations.c */
#define SHAPE_linear (void **out, size_t size), (out, size)
#define SHAPE_linear_flags (void **out, size_t size, unsigned flags), (out, size, flags)
#define SHAPE_pitched (void **out, size_t *pitch, size_t width, size_t height), \
    (out, pitch, width, height)
#define SHAPE_pitched_element (void **out, size_t *pitch, size_t width, size_t height, \
    unsigned element), (out, pitch, width, height, element)
#define SHAPE_pitched_3d (struct pitched_pointer *out, struct extent extent), (out, extent)
#define SHAPE_channel_array (void **out, const struct channel_format *format, size_t width, \
    size_t height, unsigned flags), (out, format, width, height, flags)
#define SHAPE_channel_array_3d (void **out, const struct channel_format *format, \
    struct extent extent, unsigned flags), (out, format, extent, flags)
#define SHAPE_channel_mipmap (void **out, const struct channel_format *format, \
    struct extent extent, unsigned levels, unsigned flags), (out, format, extent, levels, flags)
#define SHAPE_array (void **out, const struct array_descriptor *array), (out, array)
#define SHAPE_array_3d (void **out, const struct array_descriptor_3d *array), (out, array)
#define SHAPE_mipmap (void **out, const struct array_descriptor_3d *array, unsigned levels), \
    (out, array, levels)
#define SHAPE_free (void *handle), (handle)
#define SHAPE_free_async (void *pointer, void *stream), (pointer, stream)

/* Up to six integers or pointers that the gate never looks at. Unused registers do no harm. */
#define SHAPE_words (void *a, void *b, void *c, void *d, void *e, void *f), (a, b, c, d, e, f)

/* stream_pools.c */
#define SHAPE_async (void **out, size_t size, void *stream), (out, size, stream)
#define SHAPE_async_from_pool (void **out, size_t size, void *pool, void *stream), \
    (out, size, pool, stream)
#define SHAPE_pool_create (void **out, const struct memory_properties *properties), \
    (out, properties)
#define SHAPE_pool_destroy (void *pool), (pool)
#define SHAPE_may_shrink_pools SHAPE_words
#define SHAPE_begin_capture SHAPE_words
#define SHAPE_end_capture SHAPE_words

/* virtual.c */
#define SHAPE_handle_create (void **out, size_t size, const struct memory_properties *properties, \
    uint64_t flags), (out, size, properties, flags)
#define SHAPE_handle_release (void *handle), (handle)
#define SHAPE_handle_retain (void **out, void *address), (out, address)
#define SHAPE_map (char *address, size_t size, size_t offset, void *handle, uint64_t flags), \
    (address, size, offset, handle, flags)
#define SHAPE_unmap (char *address, size_t size), (address, size)

/* contexts.c */
#define SHAPE_memory_info (size_t *available, size_t *total), (available, total)
#define SHAPE_needs_context SHAPE_words
#define SHAPE_device_reset SHAPE_words
#define SHAPE_primary_retain (void **out, int device), (out, device)
#define SHAPE_primary_release (int device), (device)
#define SHAPE_primary_reset (int device), (device)
#define SHAPE_context_create (void **out, unsigned flags, int device), (out, flags, device)
#define SHAPE_context_create_v3 (void **out, void *parameters, int count, unsigned flags, \
    int device), (out, parameters, count, flags, device)
#define SHAPE_context_create_v4 (void **out, void *parameters, unsigned flags, int device), \
    (out, parameters, flags, device)
#define SHAPE_context_destroy (void *context), (context)

/* lookup.c */
#define SHAPE_hip_lookup (const char *name, void **out, int version, uint64_t flags, \
    void *status), (name, out, version, flags, status)
#define SHAPE_hip_entry_point (const char *name, void **out, uint64_t flags, void *status), \
    (name, out, flags, status)
#define SHAPE_cuda_lookup (const char *name, void **out, int version, uint64_t flags), \
    (name, out, version, flags)
#define SHAPE_cuda_lookup_v2 SHAPE_hip_lookup

/* clang-format on */

#define SHAPE_SPREAD(...) __VA_ARGS__
#define SHAPE_FIRST(parameters, arguments) SHAPE_SPREAD parameters
#define SHAPE_SECOND(parameters, arguments) SHAPE_SPREAD arguments
#define SHAPE_APPLY(pick, ...) pick(__VA_ARGS__)
#define PARAMETERS(shape) SHAPE_APPLY(SHAPE_FIRST, SHAPE_##shape)
#define ARGUMENTS(shape) SHAPE_APPLY(SHAPE_SECOND, SHAPE_##shape)

/* The head of a treatment's definition. */
#define HOOK_BODY(shape) int gate_##shape(enum hook hook, PARAMETERS(shape))

/* Inside a treatment: calls the function behind the gate with the caller's own arguments. */
#define FORWARD(shape) \
    hooks_leave(((int (*)(PARAMETERS(shape)))hooks_enter(hook))(ARGUMENTS(shape)))

#endif
