#include "gate/passage.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "client/private.h"
#include "gate/pools.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/hash.h"
#include "util/log.h"

#define CALLERS_EXAMINED 16

/* Set from failing a caching allocator on purpose until it asks again. */
static _Thread_local bool nudged;

/* Frameworks retry, and tests loop: say each thing once in a row. */
static void tell_user(void)
{
    static _Atomic uint64_t last_told;
    const char *text = gpugate_last_error();
    uint64_t hash = hash_bytes(text, strlen(text));

    if (*text && !environment_flag(ENV_QUIET) && atomic_exchange(&last_told, hash) != hash)
        log_line("%s", text);
}

int passage_notice(int status)
{
    /* An illegal address, a watchdog's timeout, a failed assertion, and the hardware's exceptions.
     */
    bool spoils_context =
        status == 700 || status == 702 || status == 710 || (status >= 714 && status <= 719);

    if (spoils_context)
        gpugate_private_note(WIRE_SYMPTOM_FAULT);
    return status;
}

struct card *passage_card(enum runtime runtime, int device, bool *exists)
{
    char address[32];

    *exists = device >= 0 && device < RUNTIME_DEVICES_MAX;
    if (!*exists)
        return NULL;

    struct card *card = &books.cards[runtime][device];

    if (card->account)
        return card;
    *exists = runtime_pci_address(runtime, device, address, sizeof address);
    if (!*exists)
        return NULL;

    int account = gpugate_private_account(address, GPUGATE_HEAP_VRAM);

    if (account < 0) {
        tell_user();
        return NULL;
    }
    card->account = account + 1;
    return card;
}

struct passage passage_on_device(enum hook hook, int device, int64_t bytes)
{
    return (struct passage){
        .runtime = hook_rows[hook].runtime,
        .device = hooks_nested() ? -1 : device,
        /* Both drivers hand out device memory in pages of 2 MiB, and carve small blocks from one.
         */
        .bytes = bytes > MIB ? round_up64(bytes, 2 * MIB) : bytes,
    };
}

struct passage passage_on_current_device(enum hook hook, int64_t bytes)
{
    int device = hooks_nested() ? -1 : runtime_current_device(hook_rows[hook].runtime);

    return passage_on_device(hook, device, bytes);
}

/*
 * PyTorch keeps freed blocks until an allocation fails; then it returns them all and asks again.
 * It does not during a graph capture, nor with its cache switched off.
 */
static bool caller_has_cache(void)
{
    void *callers[CALLERS_EXAMINED];
    Dl_info origin;

    if (books.captures || !gpugate_private_held_bytes() ||
        getenv("PYTORCH_NO_CUDA_MEMORY_CACHING") || getenv("PYTORCH_NO_HIP_MEMORY_CACHING"))
        return false;
    for (int i = 0, count = backtrace(callers, CALLERS_EXAMINED); i < count; i++)
        if (dladdr(callers[i], &origin) &&
            (strstr(origin.dli_fname, "libc10_cuda") || strstr(origin.dli_fname, "libc10_hip")))
            return true;
    return false;
}

/* Nobody may wait for bytes that sit in their own cache. */
static int take_memory(const struct passage *passage, int account, int refusals)
{
    bool may_nudge = passage->caller_may_retry && !nudged && !refusals;
    unsigned flags = may_nudge || books.pool_count ? WIRE_REQUEST_NO_WAIT : 0;
    int answer = gpugate_private_take(account, passage->bytes, flags, refusals);

    nudged = false;
    if (answer != WIRE_WOULD_WAIT)
        return answer;
    pools_trim_all();
    nudged = may_nudge && caller_has_cache();
    return nudged ? answer : gpugate_private_take(account, passage->bytes, 0, refusals);
}

static int ask(struct passage *passage, struct card *card)
{
    int refusals = passage->turns;
    int answer = WIRE_GRANTED;

    /* HIP has no call that creates a context: the first use of the device does. */
    if (!card->has_context) {
        answer = gpugate_private_open_context(card->account - 1, refusals);
        if (!answer_lets_pass(answer))
            return answer;
        card->has_context = passage->opened_context = true;
    }
    return passage->context_only ? answer : take_memory(passage, card->account - 1, refusals);
}

static bool admit(struct passage *passage)
{
    bool exists;
    struct card *card = passage_card(passage->runtime, passage->device, &exists);

    if (!exists) {
        passage->last_turn = true;
        return true;
    }

    int answer = card ? ask(passage, card) : GPUGATE_EDEVICE;

    if (answer_lets_pass(answer)) {
        passage->card = card;
        passage->last_turn = answer != WIRE_GRANTED;
        return true;
    }
    if (card)
        tell_user();
    if (!books.captures && answer != WIRE_WOULD_WAIT)
        runtime_record_out_of_memory(passage->runtime);
    passage->status = STATUS_OUT_OF_MEMORY;
    return false;
}

static void settle(struct passage *passage, int64_t held_bytes)
{
    struct card *card = passage->card;

    if (!card)
        return;
    passage->card = NULL;
    if (!passage->context_only) {
        gpugate_private_settle(card->account - 1, passage->bytes, held_bytes);
    } else if (passage->status != STATUS_SUCCESS && passage->opened_context) {
        card->has_context = passage->opened_context = false;
        gpugate_private_close_context(card->account - 1);
    }
}

bool passage_next(struct passage *passage)
{
    if (passage->turns > 0) {
        bool refused = passage->status == STATUS_OUT_OF_MEMORY && passage->card;

        passage_notice(passage->status);
        if (refused && passage->last_turn) {
            tell_user();
            gpugate_private_note(WIRE_SYMPTOM_OUT_OF_MEMORY);
        }
        if (!refused || passage->last_turn || (passage->context_only && !passage->opened_context))
            return false;
        settle(passage, 0);
        runtime_forget_error(passage->runtime);
        passage->bytes = max64(passage->bytes, passage->retry_bytes);
    }

    bool admitted = admit(passage);

    passage->turns++;
    return admitted;
}

int passage_end(struct passage *passage, int64_t held_bytes)
{
    settle(passage, passage->status == STATUS_SUCCESS ? held_bytes : 0);
    return passage->status;
}

int passage_keep(struct passage *passage, struct map *map, void *const *out)
{
    struct block block = {.card = passage->card, .bytes = passage->bytes, .references = 1};

    if (!passage->card || passage->status != STATUS_SUCCESS)
        return passage_end(passage, 0);
    if (passage->card->created_contexts) {
        void *context = runtime_cuda_current_context();

        books_lock();
        block.context = map_get(&books.contexts, (uintptr_t)context) ? context : NULL;
        books_unlock();
    }
    return passage_end(passage, books_put(map, *out, block) ? block.bytes : 0);
}
