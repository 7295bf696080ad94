#include "gate/books.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "client/private.h"

struct books books;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The parent's memory stays the parent's. Another thread may have been changing the maps. */
static void reset_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    memset(&books, 0, sizeof books);
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, reset_in_child);
}

void books_lock(void)
{
    pthread_mutex_lock(&lock);
}

void books_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

bool books_put(struct map *map, const void *key, struct block block)
{
    struct block *copy = key ? malloc(sizeof *copy) : NULL;

    if (!copy)
        return false;
    *copy = block;
    books_lock();

    struct block *stale = map_remove(map, (uintptr_t)key);
    bool kept = map_put(map, (uintptr_t)key, copy);

    books_unlock();
    /* The driver has reused the address, so it was freed in some way that the gate does not see. */
    if (stale && stale->card)
        books_charge(stale->card, -stale->bytes);
    free(stale);
    if (!kept)
        free(copy);
    return kept;
}

bool books_take(struct map *map, const void *key, struct block *block)
{
    books_lock();

    struct block *found = key ? map_remove(map, (uintptr_t)key) : NULL;

    books_unlock();
    if (!found)
        return false;
    *block = *found;
    free(found);
    return true;
}

void books_charge(const struct card *card, int64_t change_bytes)
{
    if (change_bytes)
        gpugate_private_settle(card->account - 1, 0, change_bytes);
}
