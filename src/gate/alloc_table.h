/* This process's allocations, by handle, so that the gate knows how much a free gives back. */
#pragma once

#include <pthread.h>

#include "gate/runtime.h"
#include "util/map.h"

#define STREAM_POOLS_MAX 256
#define FREED_BLOCKS_MAX 64

/* A GPU as one runtime numbers it. */
struct gated_gpu {
    _Atomic int account;       /* the account's number plus 1; 0 while unknown */
    _Atomic bool is_unmanaged; /* the daemon does not list it */
    _Atomic bool has_context;
    _Atomic bool awaits_queue;    /* the gate has yet to create HIP's first queue */
    _Atomic int created_contexts; /* by cuCtxCreate, as opposed to the primary one */
    _Atomic bool has_primary;
};

struct block {
    struct gated_gpu *gpu;
    int64_t bytes;
    void *context;  /* NULL for the primary context */
    int references; /* of a virtual allocation: its handles and its mappings */
    void *handle;   /* of a mapping: what is mapped; of a pool's block: the pool */
};

struct stream_pool {
    void *handle;
    struct runtime runtime;
    struct gated_gpu *gpu; /* NULL for a pool of host memory */
    int64_t charged_bytes;
};

struct freed_block {
    const void *pool; /* NULL if the entry is unused */
    const void *stream;
    int64_t bytes;
};

struct alloc_table {
    pthread_mutex_t lock;                       /* not needed for the atomic members */
    struct map memory;                          /* pointers and arrays */
    struct map handles;                         /* virtual allocations */
    struct map mappings;                        /* by address */
    struct map contexts;                        /* those from cuCtxCreate */
    struct map pooled;                          /* the blocks of HIP's pools */
    struct freed_block freed[FREED_BLOCKS_MAX]; /* the latest of those to be freed */
    unsigned free_count;
    struct stream_pool pools[STREAM_POOLS_MAX];
    _Atomic int pool_count;
    _Atomic int captures; /* streams that are being captured into graphs */
    struct gated_gpu gpus[API_COUNT][COPIES_MAX][RUNTIME_GPUS_MAX];
};

extern struct alloc_table alloc_table;

/* By ordinal. */
static inline struct gated_gpu *alloc_table_gpus(struct runtime runtime)
{
    return alloc_table.gpus[runtime.api][runtime.copy];
}

/* These two take the lock themselves. A put returns false if host memory has run out. */
bool alloc_table_put(struct map *map, const void *key, struct block block);
bool alloc_table_take(struct map *map, const void *key, struct block *block);

/* Tells the client library of a change in what the GPU's account holds. */
void alloc_table_charge(const struct gated_gpu *gpu, int64_t change_bytes);
