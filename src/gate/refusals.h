/* Refusals that a caching allocator answers by emptying its cache and asking again. */
#pragma once

#include "client/private.h"

/* Tells the daemon that this thread's allocation has ended in a refusal. */
void refusals_note(int64_t bytes, enum wire_failure_kind kind);

/*
 * An allocator that empties its cache and asks for the same again has kept the refusal from the
 * program, so only the answer to the retry counts. Returns true after any refusal, since an
 * allocator that has emptied its cache does not try a third time.
 */
bool refusals_take_back(int64_t bytes, bool is_piece);

/* The thread's allocator has all the pieces of its block. */
void refusals_end_pieces(void);

/*
 * PyTorch keeps freed blocks until an allocation fails; then it returns them all and asks again.
 * PyTorch does not retry during a graph capture, nor with its cache switched off.
 */
bool refusals_would_empty_cache(void);
