#include "driver.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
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
    char *address;        /* of a mapping, */
    struct block *mapped; /* and what it maps */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct driver {
    int fd; /* 0 until connected */
    size_t context_sizes[DEVICES_MAX];
    bool contexts[DEVICES_MAX];
    struct block blocks[BLOCKS_MAX];
    struct pool pools[POOLS_MAX]; /* each device's own, then those that were created */
    int created_pools;
    bool capturing, capture_ruined;
} self;

static void reset_in_child(void)
{
    if (self.fd)
        close(self.fd);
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

/* Needs the lock. */
static bool ask(const char *verb, int device, size_t size, char answer[128])
{
    const char *path = getenv("EMULATED_GPU_SOCKET");
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    char request[128];
    ssize_t got;

    if (!path || device < 0 || device >= DEVICES_MAX)
        return false;
    if (!self.fd) {
        snprintf(name.sun_path, sizeof name.sun_path, "%s", path);
        self.fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
        if (connect(self.fd, (struct sockaddr *)&name, sizeof name) < 0)
            return false;
    }
    snprintf(request, sizeof request, "%s %d %zu", verb, device, size);
    send(self.fd, request, strlen(request), MSG_NOSIGNAL);
    while ((got = recv(self.fd, answer, 127, 0)) < 0 && errno == EINTR)
        continue;
    answer[got > 0 ? got : 0] = '\0';
    return got > 0 && strcmp(answer, "0") != 0;
}

static int take(int device, size_t size)
{
    char answer[128];

    return ask("take", device, size, answer) ? OK : OUT_OF_MEMORY;
}

static void give(int device, size_t size)
{
    char answer[128];

    ask("give", device, size, answer);
}

static bool forbidden(void)
{
    self.capture_ruined |= self.capturing;
    return self.capturing;
}

bool driver_describe(int device, struct description *description)
{
    char answer[128];
    char *at = answer;

    pthread_mutex_lock(&lock);
    if (!unlock(ask("describe", device, 0, answer)))
        return false;
    description->total = strtoull(at, &at, 10);
    description->used = strtoull(at, &at, 10);
    description->context = strtoull(at, &at, 10);
    snprintf(description->address, sizeof description->address, "%.31s", at + 1);
    return true;
}

bool driver_has_context(int device)
{
    return device >= 0 && device < DEVICES_MAX && self.contexts[device];
}

int driver_take_hidden(int device, size_t size)
{
    pthread_mutex_lock(&lock);

    int status = take(device, size);

    if (status == OK)
        self.context_sizes[device] += size;
    return unlock(status);
}

int driver_open_context(int device)
{
    struct description description;

    if (driver_has_context(device))
        return OK;
    if (!driver_describe(device, &description))
        return INVALID_DEVICE;

    int status = driver_take_hidden(device, description.context);

    self.contexts[device] = status == OK;
    return status;
}

static void drop_reference(struct block *block)
{
    if (--block->references)
        return;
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
    give(device, self.context_sizes[device]);
    self.context_sizes[device] = 0;
    self.contexts[device] = false;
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
    int status = handle ? driver_open_context(device) : INVALID_VALUE;

    pthread_mutex_lock(&lock);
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
        return OK;
    pthread_mutex_lock(&lock);
    if (block < self.blocks || block >= self.blocks + BLOCKS_MAX || !block->references)
        return unlock(INVALID_VALUE);
    drop_reference(block);
    return unlock(OK);
}

int driver_map(void *address, size_t size, void *handle)
{
    struct block *mapped = handle;
    void *mapping;

    pthread_mutex_lock(&lock);
    mapped->references++;
    return unlock(
        add_block((struct block){.device = -1, .size = size, .address = address, .mapped = mapped},
                  &mapping));
}

int driver_unmap(char *address, size_t size)
{
    pthread_mutex_lock(&lock);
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
    pthread_mutex_lock(&lock);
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
    pthread_mutex_lock(&lock);
    if (DEVICES_MAX + self.created_pools == POOLS_MAX)
        return unlock(OUT_OF_MEMORY);
    *pool = &self.pools[DEVICES_MAX + self.created_pools++];
    ((struct pool *)*pool)->device = device;
    return unlock(OK);
}

int driver_pool_allocate(void *handle_of_pool, size_t size, void **handle)
{
    struct pool *pool = handle_of_pool;

    pthread_mutex_lock(&lock);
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

    pthread_mutex_lock(&lock);
    if (forbidden())
        return unlock(CAPTURE_UNSUPPORTED);
    *value = attribute == 5 ? pool->reserved : pool->used;
    return unlock(attribute == 5 || attribute == 7 ? OK : INVALID_VALUE);
}

int driver_pool_keep(void *pool, uint64_t threshold)
{
    ((struct pool *)pool)->threshold = threshold;
    return OK;
}

int driver_pool_trim(void *pool)
{
    pthread_mutex_lock(&lock);
    if (forbidden())
        return unlock(CAPTURE_UNSUPPORTED);
    shrink(pool, 0);
    return unlock(OK);
}

int driver_synchronize(void)
{
    pthread_mutex_lock(&lock);
    if (forbidden())
        return unlock(CAPTURE_UNSUPPORTED);
    for (int i = 0; i < POOLS_MAX; i++)
        shrink(&self.pools[i], self.pools[i].threshold);
    return unlock(OK);
}

int driver_begin_capture(void)
{
    pthread_mutex_lock(&lock);
    self.capturing = true;
    self.capture_ruined = false;
    return unlock(OK);
}

int driver_end_capture(void)
{
    pthread_mutex_lock(&lock);
    self.capturing = false;
    return unlock(self.capture_ruined ? CAPTURE_INVALIDATED : OK);
}
