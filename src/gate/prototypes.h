/*
 * The prototypes of the hooked functions, written from the vendors' ABI so that the build needs no
 * SDK. HIP and CUDA agree on most of them. On the 64-bit targets that gpugate supports, GPU
 * pointers and all handles are passed as `void *` is.
 *
 * Each PROTOTYPE_name is "(parameters), (arguments)". The files named below have the hooks' bodies.
 */
#pragma once

#include "util/basics.h"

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
#define PROTOTYPE_linear (void **out, size_t size), (out, size)
#define PROTOTYPE_linear_flags (void **out, size_t size, unsigned flags), (out, size, flags)
#define PROTOTYPE_pitched (void **out, size_t *pitch, size_t width, size_t height), \
    (out, pitch, width, height)
#define PROTOTYPE_pitched_element (void **out, size_t *pitch, size_t width, size_t height, \
    unsigned element), (out, pitch, width, height, element)
#define PROTOTYPE_pitched_3d (struct pitched_pointer *out, struct extent extent), (out, extent)
#define PROTOTYPE_channel_array (void **out, const struct channel_format *format, size_t width, \
    size_t height, unsigned flags), (out, format, width, height, flags)
#define PROTOTYPE_channel_array_3d (void **out, const struct channel_format *format, \
    struct extent extent, unsigned flags), (out, format, extent, flags)
#define PROTOTYPE_channel_mipmap (void **out, const struct channel_format *format, \
    struct extent extent, unsigned levels, unsigned flags), (out, format, extent, levels, flags)
#define PROTOTYPE_array (void **out, const struct array_descriptor *array), (out, array)
#define PROTOTYPE_array_3d (void **out, const struct array_descriptor_3d *array), (out, array)
#define PROTOTYPE_mipmap (void **out, const struct array_descriptor_3d *array, unsigned levels), \
    (out, array, levels)
#define PROTOTYPE_hsa_pool (uint64_t pool, size_t size, uint32_t flags, void **out), \
    (pool, size, flags, out)
#define PROTOTYPE_hsa_region (uint64_t region, size_t size, void **out), (region, size, out)
#define PROTOTYPE_free (void *handle), (handle)
#define PROTOTYPE_free_async (void *pointer, void *stream), (pointer, stream)

/* Up to six integers or pointers that the gate never looks at. Unused registers do no harm. */
#define PROTOTYPE_opaque (void *a, void *b, void *c, void *d, void *e, void *f), (a, b, c, d, e, f)

/* stream_allocations.c */
#define PROTOTYPE_async (void **out, size_t size, void *stream), (out, size, stream)
#define PROTOTYPE_async_from_pool (void **out, size_t size, void *pool, void *stream), \
    (out, size, pool, stream)
#define PROTOTYPE_pool_create (void **out, const struct memory_properties *properties), \
    (out, properties)
#define PROTOTYPE_pool_destroy (void *pool), (pool)
#define PROTOTYPE_may_shrink_pools PROTOTYPE_opaque
#define PROTOTYPE_begin_capture PROTOTYPE_opaque
#define PROTOTYPE_end_capture PROTOTYPE_opaque

/* virtual.c */
#define PROTOTYPE_handle_create (void **out, size_t size, \
    const struct memory_properties *properties, uint64_t flags), (out, size, properties, flags)
#define PROTOTYPE_hsa_handle_create (uint64_t pool, size_t size, int type, uint64_t flags, \
    void **out), (pool, size, type, flags, out)
#define PROTOTYPE_handle_release (void *handle), (handle)
#define PROTOTYPE_handle_retain (void **out, void *address), (out, address)
#define PROTOTYPE_map (char *address, size_t size, size_t offset, void *handle, uint64_t flags), \
    (address, size, offset, handle, flags)
#define PROTOTYPE_unmap (char *address, size_t size), (address, size)

/* contexts.c */
#define PROTOTYPE_memory_info (size_t *available, size_t *total), (available, total)
#define PROTOTYPE_needs_context PROTOTYPE_opaque
#define PROTOTYPE_device_reset PROTOTYPE_opaque
#define PROTOTYPE_hsa_queue (uint64_t agent, uint32_t size, uint32_t type, void *callback, \
    void *data, uint32_t private_size, uint32_t group_size, void **out), \
    (agent, size, type, callback, data, private_size, group_size, out)
#define PROTOTYPE_primary_retain (void **out, int ordinal), (out, ordinal)
#define PROTOTYPE_primary_release (int ordinal), (ordinal)
#define PROTOTYPE_primary_reset (int ordinal), (ordinal)
#define PROTOTYPE_context_create (void **out, unsigned flags, int ordinal), (out, flags, ordinal)
#define PROTOTYPE_context_create_v3 (void **out, void *parameters, int count, unsigned flags, \
    int ordinal), (out, parameters, count, flags, ordinal)
#define PROTOTYPE_context_create_v4 (void **out, void *parameters, unsigned flags, int ordinal), \
    (out, parameters, flags, ordinal)
#define PROTOTYPE_context_destroy (void *context), (context)

/* lookup.c */
#define PROTOTYPE_hip_lookup (const char *name, void **out, int version, uint64_t flags, \
    void *status), (name, out, version, flags, status)
#define PROTOTYPE_hip_entry_point (const char *name, void **out, uint64_t flags, void *status), \
    (name, out, flags, status)
#define PROTOTYPE_cuda_lookup (const char *name, void **out, int version, uint64_t flags), \
    (name, out, version, flags)
#define PROTOTYPE_cuda_lookup_v2 PROTOTYPE_hip_lookup

/* clang-format on */

#define PROTOTYPE_SPREAD(...) __VA_ARGS__
#define PROTOTYPE_FIRST(parameters, arguments) PROTOTYPE_SPREAD parameters
#define PROTOTYPE_SECOND(parameters, arguments) PROTOTYPE_SPREAD arguments
#define PROTOTYPE_APPLY(pick, ...) pick(__VA_ARGS__)
#define PARAMETERS(prototype) PROTOTYPE_APPLY(PROTOTYPE_FIRST, PROTOTYPE_##prototype)
#define ARGUMENTS(prototype) PROTOTYPE_APPLY(PROTOTYPE_SECOND, PROTOTYPE_##prototype)
