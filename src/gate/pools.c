/*
 * Stream-ordered pools. A free only returns memory to the pool, and the pool returns it to the
 * driver at some later synchronization. So the pool is charged, not its allocations, and the gate
 * asks it for its size after each call that may have changed that.
 *
 * While a stream is being captured the gate asks nothing, since a capture forbids most calls. An
 * allocation made then is only a node of the graph; its memory shows in the live reading at launch.
 */
#include "gate/pools.h"

#include <stdatomic.h>

#include "client/private.h"
#include "gate/passage.h"
#include "gate/shapes.h"

#define POOL_GROWTH_BYTES (32 * MIB)

static bool may_ask_pools(void)
{
    return !books.captures && !hooks_nested();
}

/* Needs the lock. */
static struct pool *find(const void *handle)
{
    for (int i = 0; i < books.pool_count; i++)
        if (books.pools[i].handle == handle)
            return &books.pools[i];
    return NULL;
}

/* Returns the card that the pool is on. That is `card`, unless the pool was known already. */
static struct card *remember(enum runtime runtime, void *handle, struct card *card)
{
    gpugate_private_before_task_end(pools_refresh_all);
    books_lock();

    const struct pool *known = find(handle);

    if (known)
        card = known->card;
    else if (books.pool_count < BOOKS_POOLS_MAX)
        books.pools[books.pool_count++] = (struct pool){handle, runtime, card, 0};
    books_unlock();
    return card;
}

/*
 * Reads a pool's size into the books, and gives the change in its charge for the caller to pass on.
 * The driver is not asked under the lock, so a reading that another thread has overtaken is
 * repeated.
 */
static bool recharge(enum runtime runtime, void *handle, struct pool_usage *usage,
                     int64_t *change_bytes)
{
    static atomic_uint readings;
    bool is_latest = false;

    *change_bytes = 0;
    while (!is_latest) {
        unsigned before = readings;

        if (!runtime_pool_usage(runtime, handle, usage))
            return false;
        books_lock();
        is_latest = atomic_compare_exchange_strong(&readings, &before, before + 1);

        struct pool *pool = is_latest ? find(handle) : NULL;

        if (pool) {
            *change_bytes = usage->reserved_bytes - pool->charged_bytes;
            pool->charged_bytes = usage->reserved_bytes;
        }
        books_unlock();
    }
    return true;
}

static bool pool_at(int index, struct pool *pool)
{
    books_lock();

    bool exists = index < books.pool_count;

    if (exists)
        *pool = books.pools[index];
    books_unlock();
    return exists;
}

static void visit_all(bool trim)
{
    struct pool pool;
    struct pool_usage usage;
    int64_t change_bytes;

    for (int i = 0; books.pool_count && may_ask_pools() && pool_at(i, &pool); i++) {
        if (!pool.card)
            continue;
        if (trim)
            runtime_trim_pool(pool.runtime, pool.handle);
        if (recharge(pool.runtime, pool.handle, &usage, &change_bytes))
            books_charge(pool.card, change_bytes);
    }
}

void pools_refresh_all(void)
{
    visit_all(false);
}

void pools_trim_all(void)
{
    visit_all(true);
}

static void forget(void *handle)
{
    struct pool gone = {0};

    books_lock();

    struct pool *pool = find(handle);

    if (pool) {
        gone = *pool;
        *pool = books.pools[--books.pool_count];
    }
    books_unlock();
    if (gone.card)
        books_charge(gone.card, -gone.charged_bytes);
}

void pools_forget(const struct card *card)
{
    struct pool pool;

    for (int i = books.pool_count - 1; i >= 0; i--)
        if (pool_at(i, &pool) && pool.card == card)
            forget(pool.handle);
}

/* A passage for as much as the pool may have to grow. NULL is the current device's own pool. */
static struct passage begin_growth(enum hook hook, void **pool, size_t size)
{
    enum runtime runtime = hook_rows[hook].runtime;
    int device = may_ask_pools() ? runtime_current_device(runtime) : -1;
    bool exists;
    struct card *card = passage_card(runtime, device, &exists);
    struct pool_usage usage;
    int64_t change_bytes;

    if (!card)
        return passage_on_device(hook, device, 0);
    if (!*pool)
        *pool = runtime_device_pool(runtime, device);
    card = *pool ? remember(runtime, *pool, card) : NULL;
    if (!card || !recharge(runtime, *pool, &usage, &change_bytes))
        return passage_on_device(hook, -1, 0);
    books_charge(card, change_bytes);

    int64_t growth_bytes = round_up64(bytes_from(size), POOL_GROWTH_BYTES);
    bool has_spare = bytes_from(size) <= usage.reserved_bytes - usage.used_bytes;
    struct passage passage =
        passage_on_device(hook, (int)(card - books.cards[runtime]), has_spare ? 0 : growth_bytes);

    passage.retry_bytes = growth_bytes;
    return passage;
}

static int end_growth(struct passage *passage, void *pool)
{
    struct pool_usage usage;
    int64_t change_bytes = 0;

    if (passage->card && passage->status == STATUS_SUCCESS)
        recharge(passage->runtime, pool, &usage, &change_bytes);
    return passage_end(passage, change_bytes);
}

TREATMENT(async)
{
    void *pool = NULL;
    struct passage passage = begin_growth(hook, &pool, size);

    while (passage_next(&passage))
        passage.status = FORWARD(async);
    return end_growth(&passage, pool);
}

TREATMENT(async_from_pool)
{
    void *chosen = pool;
    struct passage passage = begin_growth(hook, &chosen, size);

    while (passage_next(&passage))
        passage.status = FORWARD(async_from_pool);
    return end_growth(&passage, chosen);
}

TREATMENT(pool_create)
{
    enum runtime runtime = hook_rows[hook].runtime;
    int status = FORWARD(pool_create);
    bool exists;

    if (status == STATUS_SUCCESS && !hooks_nested()) {
        const struct location *location = &properties->location;
        int device = location->type == LOCATION_DEVICE ? location->id : -1;

        remember(runtime, *out, passage_card(runtime, device, &exists));
    }
    return status;
}

TREATMENT(pool_destroy)
{
    forget(pool);
    return FORWARD(pool_destroy);
}

TREATMENT(may_shrink_pools)
{
    int status = FORWARD(may_shrink_pools);

    pools_refresh_all();
    return status;
}

TREATMENT(begin_capture)
{
    bool counted = !hooks_nested();

    books.captures += counted;

    int status = FORWARD(begin_capture);

    books.captures -= counted && status != STATUS_SUCCESS;
    return status;
}

/* A capture that was invalidated ends too, though with an error. */
TREATMENT(end_capture)
{
    int status = FORWARD(end_capture);

    if (!hooks_nested() && books.captures > 0)
        books.captures--;
    return status;
}
