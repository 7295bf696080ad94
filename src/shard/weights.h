/* What a history says that a test costs. The order of its records does not matter. */
#ifndef SHARD_WEIGHTS_H
#define SHARD_WEIGHTS_H

#include "store/trace.h"
#include "util/map.h"

enum weight_kind {
    WEIGHT_TIME, /* ms, with a job's compile */
    WEIGHT_HELD, /* ms times the MiB that it holds on average */
    WEIGHT_PEAK, /* ms times the MiB that it may come to need */
    WEIGHT_BULK, /* the square of those MiB: however short, a large test clears the card */
    WEIGHT_KINDS
};

struct weight {
    __int128 of[WEIGHT_KINDS];
    int64_t count; /* of the records in it */
};

struct weights {
    struct map tests, families;
    struct weight all;
};

void weight_add(struct weight *sum, const struct weight *part);

void weights_open(struct weights *weights, const struct trace *history);
void weights_close(struct weights *weights);

/* The mean of its own records, in which case it is true; else of its siblings'; else of all. */
bool weights_look_up(const struct weights *weights, const char *name, struct weight *weight);

#endif
