/*
 * Contexts, which cost hundreds of MiB before anything is allocated, and the free-memory query. A
 * process is charged one context for each GPU, however many it creates there.
 */
#include <stdlib.h>

#include "client/private.h"
#include "gate/gated_call.h"
#include "gate/hsa.h"
#include "gate/stream_pools.h"

static struct gated_call context_call(struct hook hook, int ordinal)
{
    struct gated_call call = gated_call_on_gpu(hook, ordinal, 0);

    call.context_only = true;
    return call;
}

/* Destroying a context frees all its memory, except virtual allocations. */
static void forget_memory(struct gated_gpu *gpu, const void *context)
{
    struct map *memory = &alloc_table.memory;
    int64_t bytes = 0;

    pthread_mutex_lock(&alloc_table.lock);
    for (size_t i = 0; i < memory->capacity;) {
        struct block *block = memory->slots[i].value;

        if (!block || block->gpu != gpu || block->context != context) {
            i++;
            continue;
        }
        bytes += block->bytes;
        free(map_remove(memory, memory->slots[i].key)); /* another entry may move into this slot */
    }
    pthread_mutex_unlock(&alloc_table.lock);
    alloc_table_charge(gpu, -bytes);
}

static void close_if_unused(struct gated_gpu *gpu)
{
    if (gpu->has_primary || gpu->created_contexts || !gpu->has_context)
        return;
    gpu->has_context = false;
    gpugate_private_close_context(gpu->account - 1);
}

static int end_primary(struct hook hook, int ordinal, int status)
{
    if (status != STATUS_SUCCESS || hooks_nested() || ordinal < 0 || ordinal >= RUNTIME_GPUS_MAX)
        return status;

    struct gated_gpu *gpu = &alloc_table_gpus(hook.runtime)[ordinal];

    if (gpu->account) {
        forget_memory(gpu, NULL);
        stream_pools_forget(gpu);
        gpu->has_primary = false;
        close_if_unused(gpu);
    }
    return status;
}

HOOK_BODY(needs_context)
{
    struct gated_call call = context_call(hook, gated_call_current_ordinal(hook));

    FORWARD_GATED(needs_context, &call);
    return gated_call_end(&call, 0);
}

/* HIP's own queues come here too, so that a program whose first call is a kernel gets a context. */
HOOK_BODY(hsa_queue)
{
    struct gated_call call = context_call(hook, hsa_ordinal_of_agent(hook.runtime, agent));

    call.must_pass = hook.is_from_hip; /* it would crash */
    FORWARD_GATED(hsa_queue, &call);
    return gated_call_end(&call, 0);
}

HOOK_BODY(primary_retain)
{
    struct gated_call call = context_call(hook, ordinal);

    FORWARD_GATED(primary_retain, &call);
    if (call.gpu && call.status == STATUS_SUCCESS)
        call.gpu->has_primary = true;
    return gated_call_end(&call, 0);
}

HOOK_BODY(primary_release)
{
    int status = FORWARD(primary_release);

    return runtime_cuda_primary_active(hook.runtime, ordinal) ? status
                                                              : end_primary(hook, ordinal, status);
}

HOOK_BODY(primary_reset)
{
    return end_primary(hook, ordinal, FORWARD(primary_reset));
}

HOOK_BODY(device_reset)
{
    int ordinal = gated_call_current_ordinal(hook);

    return end_primary(hook, ordinal, FORWARD(device_reset));
}

static int keep_context(struct gated_call *call, void *const *out)
{
    if (call->gpu && call->status == STATUS_SUCCESS &&
        alloc_table_put(&alloc_table.contexts, *out, (struct block){.gpu = call->gpu}))
        call->gpu->created_contexts++;
    return gated_call_end(call, 0);
}

HOOK_BODY(context_create)
{
    struct gated_call call = context_call(hook, ordinal);

    FORWARD_GATED(context_create, &call);
    return keep_context(&call, out);
}

HOOK_BODY(context_create_v3)
{
    struct gated_call call = context_call(hook, ordinal);

    FORWARD_GATED(context_create_v3, &call);
    return keep_context(&call, out);
}

HOOK_BODY(context_create_v4)
{
    struct gated_call call = context_call(hook, ordinal);

    FORWARD_GATED(context_create_v4, &call);
    return keep_context(&call, out);
}

HOOK_BODY(context_destroy)
{
    struct block block;

    if (!hooks_nested() && alloc_table_take(&alloc_table.contexts, context, &block)) {
        forget_memory(block.gpu, context);
        block.gpu->created_contexts--;
        close_if_unused(block.gpu);
    }
    return FORWARD(context_destroy);
}

/*
 * The free memory reported is what the task could get alone, and not what other tasks happen to
 * leave, because tests size or skip themselves by the answer.
 */
HOOK_BODY(memory_info)
{
    struct gated_call call = context_call(hook, gated_call_current_ordinal(hook));

    FORWARD_GATED(memory_info, &call);
    if (call.gpu && call.status == STATUS_SUCCESS && available) {
        int64_t free_bytes = bytes_from(*available);
        int64_t total_bytes = total ? bytes_from(*total) : BYTES_MAX;

        stream_pools_refresh_all();
        gpugate_private_free_memory(call.gpu->account - 1, &free_bytes, &total_bytes);
        *available = (size_t)free_bytes;
        if (total)
            *total = (size_t)total_bytes;
    }
    return gated_call_end(&call, 0);
}
