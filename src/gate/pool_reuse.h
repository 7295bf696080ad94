/*
 * The one case in which a HIP pool is sure not to grow: a block of the same size has been freed on
 * the same stream, and is still in the pool. Loops do that all the time.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

void pool_reuse_note_block(void *pool, void *pointer, int64_t bytes);

/* Any pointer may be given. */
void pool_reuse_note_free(void *pointer, void *stream);

/* Call for each allocation from the pool. True if it will get a freed block. */
bool pool_reuse_take(void *pool, int64_t bytes, void *stream);

/* The pool has shrunk, and nothing says which blocks are left. The caller holds the table's lock.
 */
void pool_reuse_forget(const void *pool);
