#include "driver.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define POOL_STEP ((size_t)32 << 20)
#define BLOCKS_MAX 4096
#define POOLS_MAX 32

struct pool {
    int device;
    size_t reserved, used, threshold;
};

struct block {
    int references; /* 0 if the slot is free */
    int device;
    size_t size;
    struct pool *pool;
    char *contents;
    size_t written;
    char *address;        /* of a mapping, */
    struct block *mapped; /* and what it maps */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct driver {
    size_t context_sizes[DEVICES_MAX];
    bool attached[DEVICES_MAX], contexts[DEVICES_MAX];
    struct block blocks[BLOCKS_MAX];
    struct pool pools[POOLS_MAX]; /* each device's own, then those that were created */
    int created_pools;
    bool capturing, capture_ruined;
    _Atomic bool poisoned;
} self;

static void reset_in_child(void)
{
    memset(&self, 0, sizeof self);
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, reset_in_child);
}

static int unlock(int status)
{
    pthread_mutex_unlock(&lock);
    return status;
}

static bool ask(const char *verb, int device, size_t size)
{
    char answer[16];

    return link_ask(verb, link_card(device), size, answer, sizeof answer);
}

static int take(int device, size_t size)
{
    return ask("take", device, size) ? OK : OUT_OF_MEMORY;
}

static void give(int device, size_t size)
{
    ask("give", device, size);
}

void driver_poison(void)
{
    self.poisoned = true;
}

int driver_status(void)
{
    link_notice_reset();
    return self.poisoned ? ILLEGAL_ADDRESS : OK;
}

/* Takes the lock, unless the context is poisoned. */
static bool enter(void)
{
    return driver_status() == OK && pthread_mutex_lock(&lock) == 0;
}

static bool forbidden(void)
{
    self.capture_ruined |= self.capturing;
    return self.capturing;
}

int driver_take_hidden(int device, size_t size)
{
    if (!enter())
        return ILLEGAL_ADDRESS;

    int status = take(device, size);

    if (status == OK)
        self.context_sizes[device] += size;
    return unlock(status);
}

int driver_attach(int device)
{
    if (!enter())
        return ILLEGAL_ADDRESS;
    if (link_card(device) < 0)
        return unlock(link_card(0) < 0 ? NO_DEVICE : INVALID_DEVICE);
    if (!self.attached[device])
        self.attached[device] = ask("open", device, 0);
    return unlock(OK);
}

int driver_open_context(int device)
{
    struct description description;

    if (!enter())
        return ILLEGAL_ADDRESS;
    if (link_card(device) >= 0 && self.contexts[device])
        return unlock(OK);
    if (!link_describe(link_card(device), &description))
        return unlock(link_card(0) < 0 ? NO_DEVICE : INVALID_DEVICE);
    if (!ask("open", device, description.context))
        return unlock(OUT_OF_MEMORY);
    self.context_sizes[device] += description.context;
    self.attached[device] = self.contexts[device] = true;
    return unlock(OK);
}

static void drop_reference(struct block *block)
{
    if (--block->references)
        return;
    free(block->contents);
    if (block->pool)
        block->pool->used -= block->size;
    else if (!block->mapped)
        give(block->device, block->size);
}

static void shrink(struct pool *pool, size_t threshold)
{
    size_t keep = (pool->used + POOL_STEP - 1) / POOL_STEP * POOL_STEP;

    keep = keep > threshold ? keep : threshold;
    if (pool->reserved <= keep)
        return;
    give(pool->device, pool->reserved - keep);
    pool->reserved = keep;
}

void driver_close_context(int device)
{
    pthread_mutex_lock(&lock);
    for (struct block *block = self.blocks; block < self.blocks + BLOCKS_MAX; block++)
        while (block->references && block->device == device)
            drop_reference(block);
    shrink(&self.pools[device], 0);
    ask("close", device, self.context_sizes[device]);
    self.context_sizes[device] = 0;
    self.attached[device] = self.contexts[device] = false;
    unlock(OK);
}

static int add_block(struct block added, void **handle)
{
    struct block *block = self.blocks;

    while (block->references)
        if (++block == self.blocks + BLOCKS_MAX)
            abort();
    *block = added;
    block->references = 1;
    *handle = block;
    return OK;
}

int driver_allocate(int device, size_t size, void **handle)
{
    int status = handle ? driver_attach(device) : INVALID_VALUE;

    if (!enter())
        return ILLEGAL_ADDRESS;
    if (status == OK)
        status = take(device, size);
    if (status == OK)
        add_block((struct block){.device = device, .size = size}, handle);
    return unlock(status);
}

int driver_free(void *handle)
{
    struct block *block = handle;

    if (!handle)
        return driver_status();
    if (!enter())
        return ILLEGAL_ADDRESS;
    if (block < self.blocks || block >= self.blocks + BLOCKS_MAX || !block->references)
        return unlock(INVALID_VALUE);
    drop_reference(block);
    return unlock(OK);
}

int driver_write(void *handle, const void *data, size_t size)
{
    struct block *block = handle;
    char health[16];
    int status = driver_open_context(block->device);

    if (status != OK)
        return status;
    if (!enter())
        return ILLEGAL_ADDRESS;
    if (!size || size > block->size ||
        !link_ask("write", link_card(block->device), size, health, sizeof health))
        return unlock(INVALID_VALUE);
    while (strcmp(health, "hanging") == 0)
        pause();
    if (strcmp(health, "failing") == 0)
        return unlock(LAUNCH_FAILED);
    if (!(block->contents = realloc(block->contents, size)))
        abort();
    block->written = size;
    memcpy(block->contents, data, size);
    if (strcmp(health, "corrupting") == 0)
        block->contents[size / 2] ^= 4;
    return unlock(OK);
}

int driver_read(void *handle, void *data, size_t size)
{
    const struct block *block = handle;

    if (!enter())
        return ILLEGAL_ADDRESS;
    if (!block->contents || size > block->written)
        return unlock(INVALID_VALUE);
    memcpy(data, block->contents, size);
    return unlock(OK);
}

int driver_map(void *address, size_t size, void *handle)
{
    struct block *mapped = handle;
    void *mapping;

    if (!enter())
        return ILLEGAL_ADDRESS;
    mapped->references++;
    return unlock(
        add_block((struct block){.device = -1, .size = size, .address = address, .mapped = mapped},
                  &mapping));
}

int driver_unmap(char *address, size_t size)
{
    if (!enter())
        return ILLEGAL_ADDRESS;
    for (struct block *block = self.blocks; block < self.blocks + BLOCKS_MAX; block++) {
        if (block->references && block->mapped && block->address >= address &&
            block->address < address + size) {
            drop_reference(block->mapped);
            drop_reference(block);
        }
    }
    return unlock(OK);
}

int driver_retain(void *address, void **handle)
{
    if (!enter())
        return ILLEGAL_ADDRESS;
    for (struct block *block = self.blocks; block < self.blocks + BLOCKS_MAX; block++) {
        if (block->references && block->mapped && block->address == address) {
            block->mapped->references++;
            *handle = block->mapped;
            return unlock(OK);
        }
    }
    return unlock(INVALID_VALUE);
}

void *driver_own_pool(int device)
{
    self.pools[device].device = device;
    return &self.pools[device];
}

int driver_pool_create(int device, void **pool)
{
    if (!enter())
        return ILLEGAL_ADDRESS;
    if (DEVICES_MAX + self.created_pools == POOLS_MAX)
        return unlock(OUT_OF_MEMORY);
    *pool = &self.pools[DEVICES_MAX + self.created_pools++];
    ((struct pool *)*pool)->device = device;
    return unlock(OK);
}

int driver_pool_allocate(void *handle_of_pool, size_t size, void **handle)
{
    struct pool *pool = handle_of_pool;

    if (!enter())
        return ILLEGAL_ADDRESS;
    if (self.capturing) { /* only a node of the graph */
        *handle = NULL;
        return unlock(OK);
    }

    size_t needed = (pool->used + size + POOL_STEP - 1) / POOL_STEP * POOL_STEP;

    if (needed > pool->reserved) {
        if (take(pool->device, needed - pool->reserved) != OK)
            return unlock(OUT_OF_MEMORY);
        pool->reserved = needed;
    }
    pool->used += size;
    return unlock(
        add_block((struct block){.device = pool->device, .size = size, .pool = pool}, handle));
}

int driver_pool_attribute(void *handle, int attribute, uint64_t *value)
{
    const struct pool *pool = handle;

    if (!enter())
        return ILLEGAL_ADDRESS;
    if (forbidden())
        return unlock(CAPTURE_UNSUPPORTED);
    *value = attribute == 5 ? pool->reserved : pool->used;
    return unlock(attribute == 5 || attribute == 7 ? OK : INVALID_VALUE);
}

int driver_pool_keep(void *pool, uint64_t threshold)
{
    ((struct pool *)pool)->threshold = threshold;
    return driver_status();
}

int driver_pool_trim(void *pool)
{
    if (!enter())
        return ILLEGAL_ADDRESS;
    if (forbidden())
        return unlock(CAPTURE_UNSUPPORTED);
    shrink(pool, 0);
    return unlock(OK);
}

int driver_synchronize(void)
{
    if (!enter())
        return ILLEGAL_ADDRESS;
    if (forbidden())
        return unlock(CAPTURE_UNSUPPORTED);
    for (int i = 0; i < POOLS_MAX; i++)
        shrink(&self.pools[i], self.pools[i].threshold);
    return unlock(OK);
}

int driver_begin_capture(void)
{
    if (!enter())
        return ILLEGAL_ADDRESS;
    self.capturing = true;
    self.capture_ruined = false;
    return unlock(OK);
}

int driver_end_capture(void)
{
    if (!enter())
        return ILLEGAL_ADDRESS;
    self.capturing = false;
    return unlock(self.capture_ruined ? CAPTURE_INVALIDATED : OK);
}
