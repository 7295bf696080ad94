/* What a history says that a test costs. The order of its records does not matter. */
#pragma once

#include "store/trace.h"
#include "util/map.h"

enum weight_kind {
    WEIGHT_TIME,         /* ms, with a job's compile */
    WEIGHT_HELD,         /* ms times the mean MiB */
    WEIGHT_PEAK,         /* ms times the peak MiB */
    WEIGHT_PEAK_SQUARED, /* however short, a large test keeps all others off the GPU */
    WEIGHT_KINDS
};

struct weight {
    __int128 of[WEIGHT_KINDS];
    int64_t count; /* of the records that were summed */
};

struct weights {
    struct map tests, families;
    struct weight all;
};

void weight_add(struct weight *sum, const struct weight *part);

void weights_open(struct weights *weights, const struct trace *history);
void weights_close(struct weights *weights);

/* Gives the mean of the test's records (and true), or else of its siblings', or else of all. */
bool weights_look_up(const struct weights *weights, const char *name, struct weight *weight);
