#include "gate/gated_call.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>

#include "client/private.h"
#include "gate/hsa.h"
#include "gate/refusals.h"
#include "gate/run.h"
#include "gate/stream_pools.h"
#include "util/clock.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/hash.h"
#include "util/log.h"

#define RETRY_PAUSE_MS 25

static int out_of_memory(struct runtime runtime)
{
    return runtime.api == API_HSA ? HSA_OUT_OF_RESOURCES : STATUS_OUT_OF_MEMORY;
}

/* A message is not printed twice in a row, because frameworks retry and tests loop. */
static void tell_user(void)
{
    static _Atomic uint64_t last_told;
    const char *text = gpugate_last_error();
    uint64_t hash = hash_bytes(text, strlen(text));

    if (*text && !environment_flag(ENV_QUIET) && atomic_exchange(&last_told, hash) != hash)
        log_line("%s", text);
}

int gated_call_note_fault(int status)
{
    /* An illegal address, a watchdog's timeout, a failed assertion, and hardware exceptions. */
    bool loses_context =
        status == 700 || status == 702 || status == 710 || (status >= 714 && status <= 719);

    if (loses_context)
        gpugate_private_note(WIRE_FAILURE_FAULT);
    return status;
}

static void warn_of_unmanaged(const char *address)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;

    if (!environment_flag(ENV_QUIET) && !atomic_flag_test_and_set(&warned))
        log_line("the daemon does not manage GPU %s, so calls there are not gated; `gpugate "
                 "status` says why",
                 address);
}

static bool find_address(struct runtime runtime, int ordinal, char *address, int size)
{
    if (runtime.api != API_HSA)
        return runtime_pci_address(runtime, ordinal, address, size);
    hsa_pci_address(ordinal, address, size);
    return true;
}

struct gated_gpu *gated_call_gpu(struct runtime runtime, int ordinal, bool *is_gated)
{
    char address[32];

    *is_gated = ordinal >= 0 && ordinal < RUNTIME_GPUS_MAX;
    if (!*is_gated)
        return NULL;

    struct gated_gpu *gpu = &alloc_table_gpus(runtime)[ordinal];

    if (gpu->account)
        return gpu;
    *is_gated = !gpu->is_unmanaged && find_address(runtime, ordinal, address, sizeof address);
    if (!*is_gated)
        return NULL;

    run_warn_if_lost();

    int account = gpugate_private_account(address, GPUGATE_HEAP_VRAM);

    if (account >= 0) {
        gpu->account = account + 1;
        return gpu;
    }
    gpu->is_unmanaged = account == GPUGATE_EDEVICE;
    *is_gated = !gpu->is_unmanaged;
    if (*is_gated)
        tell_user();
    else
        warn_of_unmanaged(address);
    return NULL;
}

int gated_call_current_ordinal(struct hook hook)
{
    return hooks_nested() ? -1 : runtime_current_ordinal(hook.runtime);
}

struct gated_call gated_call_on_gpu(struct hook hook, int ordinal, int64_t bytes)
{
    return (struct gated_call){
        .runtime = hook.runtime,
        .ordinal = hooks_nested() ? -1 : ordinal,
        /* Both drivers hand out memory in pages of 2 MiB, which small blocks share. */
        .bytes = bytes > MIB ? round_up64(bytes, 2 * MIB) : bytes,
    };
}

struct gated_call gated_call_on_current_gpu(struct hook hook, int64_t bytes)
{
    return gated_call_on_gpu(hook, gated_call_current_ordinal(hook), bytes);
}

/*
 * A process empties its own pools and caches before it waits, because the bytes that it needs may
 * be there. So the first request does not wait, and a caching caller is failed once on purpose.
 */
static int take_memory(const struct gated_call *call, int account, int refusals)
{
    bool has_flushed = refusals_take_back(call->bytes, call->is_piece);
    bool may_force_cache_flush = call->caller_may_retry && !has_flushed && !refusals;
    unsigned flags = may_force_cache_flush ? WIRE_REQUEST_NO_WAIT : 0;

    if (alloc_table.pool_count)
        flags = WIRE_REQUEST_NO_WAIT | WIRE_REQUEST_MAY_TRIM;

    int answer = gpugate_private_take(account, call->bytes, flags, refusals);

    if (answer != WIRE_WOULD_WAIT)
        return answer;
    if (call->awaits_stream)
        runtime_await_hip_stream(call->runtime, call->stream);
    stream_pools_trim_all();
    if (!may_force_cache_flush || !refusals_would_empty_cache())
        return gpugate_private_take(account, call->bytes, 0, refusals);
    refusals_note(call->bytes, WIRE_FAILURE_CACHE_FLUSH);
    return answer;
}

/*
 * HIP creates its first queue at the first copy or kernel, and crashes if the GPU is full by then.
 * That may be long after the context was granted, so the gate creates it with the first allocation
 * that has room. So a first block that takes the whole GPU loses nothing to the queue.
 */
static void create_queue(const struct gated_call *call, struct gated_gpu *gpu)
{
    if (gpu->awaits_queue && !alloc_table.captures &&
        runtime_current_ordinal(call->runtime) == call->ordinal &&
        atomic_exchange(&gpu->awaits_queue, false))
        runtime_create_hip_queue(call->runtime);
}

static int request_grant(struct gated_call *call, struct gated_gpu *gpu)
{
    int refusals = call->tries;
    int answer = WIRE_GRANTED;

    /* HIP has no call that creates a context: the first use of the GPU does. */
    if (!gpu->has_context) {
        answer = gpugate_private_open_context(gpu->account - 1, refusals);
        if (!answer_lets_pass(answer))
            return answer;
        gpu->has_context = call->opened_context = true;
        gpu->awaits_queue = call->runtime.api == API_HIP;
    }
    if (call->context_only)
        return answer;
    answer = take_memory(call, gpu->account - 1, refusals);
    if (answer == WIRE_GRANTED)
        create_queue(call, gpu);
    return answer;
}

/* A victim that keeps asking is sent SIGURG, which should not land in the gate's own call. */
static void record_out_of_memory(struct runtime runtime)
{
    sigset_t urgent;
    sigset_t before;

    sigemptyset(&urgent);
    sigaddset(&urgent, SIGURG);
    pthread_sigmask(SIG_BLOCK, &urgent, &before);
    runtime_record_out_of_memory(runtime);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static bool admit(struct gated_call *call)
{
    bool is_gated;
    struct gated_gpu *gpu = gated_call_gpu(call->runtime, call->ordinal, &is_gated);

    if (!is_gated) {
        call->last_try = true;
        return true;
    }

    int answer = gpu ? request_grant(call, gpu) : GPUGATE_EDEVICE;

    if (answer_lets_pass(answer)) {
        call->gpu = gpu;
        call->last_try = answer != WIRE_GRANTED;
        return true;
    }
    if (gpu)
        tell_user();
    if (call->must_pass) {
        call->last_try = true;
        return true;
    }
    if (!alloc_table.captures && answer != WIRE_WOULD_WAIT)
        record_out_of_memory(call->runtime);
    call->status = out_of_memory(call->runtime);
    return false;
}

static void end_request(struct gated_call *call, int64_t held_bytes)
{
    struct gated_gpu *gpu = call->gpu;

    if (!gpu)
        return;
    call->gpu = NULL;
    if (!call->context_only) {
        gpugate_private_settle(gpu->account - 1, call->bytes, held_bytes);
    } else if (call->status != STATUS_SUCCESS && call->opened_context) {
        gpu->has_context = call->opened_context = false;
        gpugate_private_close_context(gpu->account - 1);
    }
}

/* A reading can miss memory that is still being released, so the retries spread over 2 s. */
static int64_t retry_pause_ms(int tries)
{
    return RETRY_PAUSE_MS << 2 * min64(tries - 1, 3);
}

bool gated_call_next(struct gated_call *call)
{
    if (call->tries > 0) {
        bool refused = call->status == out_of_memory(call->runtime) && call->gpu;

        gated_call_note_fault(call->status);
        if (refused && call->last_try) {
            tell_user();
            refusals_note(call->bytes, WIRE_FAILURE_OUT_OF_MEMORY);
        }
        if (!refused || call->last_try || (call->context_only && !call->opened_context))
            return false;
        end_request(call, 0);
        runtime_forget_error(call->runtime);
        clock_sleep_ms(retry_pause_ms(call->tries));
        call->bytes = max64(call->bytes, call->retry_bytes);
    }

    bool admitted = admit(call);

    call->tries++;
    return admitted;
}

int gated_call_end(struct gated_call *call, int64_t held_bytes)
{
    end_request(call, call->status == STATUS_SUCCESS ? held_bytes : 0);
    return call->status;
}

int gated_call_keep(struct gated_call *call, struct map *map, void *const *out)
{
    struct block block = {.gpu = call->gpu, .bytes = call->bytes, .references = 1};

    if (!call->gpu || call->status != STATUS_SUCCESS)
        return gated_call_end(call, 0);
    if (call->gpu->created_contexts) {
        void *context = runtime_cuda_current_context(call->runtime);

        pthread_mutex_lock(&alloc_table.lock);
        block.context = map_get(&alloc_table.contexts, (uintptr_t)context) ? context : NULL;
        pthread_mutex_unlock(&alloc_table.lock);
    }
    return gated_call_end(call, alloc_table_put(map, *out, block) ? block.bytes : 0);
}
