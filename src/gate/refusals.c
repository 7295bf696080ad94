#include "gate/refusals.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <stdlib.h>
#include <string.h>

#include "gate/alloc_table.h"

#define CALLERS_EXAMINED 16

/* The refusal that this thread's latest allocation ended with, if the daemon has a note of it. */
static _Thread_local struct refusal {
    enum wire_failure_kind kind;
    int64_t bytes, held_bytes;
} last_refusal;

/* The retry of a block that is made of pieces begins again at the first, and lasts for many calls.
 */
static _Thread_local bool is_retrying_pieces;

void refusals_note(int64_t bytes, enum wire_failure_kind kind)
{
    gpugate_private_note(kind);
    last_refusal = (struct refusal){kind, bytes, gpugate_private_held_bytes()};
}

bool refusals_take_back(int64_t bytes, bool is_piece)
{
    struct refusal refusal = last_refusal;
    bool was_forced = refusal.kind == WIRE_FAILURE_CACHE_FLUSH;

    last_refusal.kind = WIRE_FAILURE_NONE;
    if (refusal.kind && refusal.bytes == bytes &&
        (was_forced || gpugate_private_held_bytes() < refusal.held_bytes))
        gpugate_private_note_retry(refusal.kind);
    is_retrying_pieces = is_piece && (is_retrying_pieces || refusal.kind);
    return refusal.kind || is_retrying_pieces;
}

void refusals_end_pieces(void)
{
    is_retrying_pieces = false;
}

bool refusals_would_empty_cache(void)
{
    void *callers[CALLERS_EXAMINED];
    Dl_info origin;

    if (alloc_table.captures || !gpugate_private_held_bytes() ||
        getenv("PYTORCH_NO_CUDA_MEMORY_CACHING") || getenv("PYTORCH_NO_HIP_MEMORY_CACHING"))
        return false;
    for (int i = 0, count = backtrace(callers, CALLERS_EXAMINED); i < count; i++)
        if (dladdr(callers[i], &origin) &&
            (strstr(origin.dli_fname, "libc10_cuda") || strstr(origin.dli_fname, "libc10_hip")))
            return true;
    return false;
}
