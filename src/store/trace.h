/*
 * One test's record, and its line of JSON. The same line serves as a trace for `gpugate simulate`
 * and as exported history; gpugate-formats(5) describes it.
 */
#pragma once

#include <jansson.h>

#include "core/core.h"

struct trace_record {
    char *test;
    char *project, *gpu_model; /* "" if the line names none */
    bool first_in_worker;
    struct core_footprint footprint;
    struct core_sample *samples;
    size_t sample_count;
    struct core_kernel_list kernels;
    int64_t at_ms;        /* when the record was made, since 1970; 0 if unknown */
    int64_t compile_ms;   /* of a job's compile step or a test's kernels; not in the footprint */
    int64_t shared_bytes; /* how much of the peak may serve other tests too */
    int64_t worker,
        place; /* in a run's trace: its process, and its turn there. Both count from 1. */
};

struct trace {
    struct trace_record *records;
    size_t count;
};

int trace_record_parse(const char *line, struct trace_record *record);
json_t *trace_record_json(const struct trace_record *record);
char *trace_record_line(const struct trace_record *record);
void trace_record_free(struct trace_record *record);

/* [[ms, change in bytes], ...] */
json_t *trace_events(const struct core_sample *samples, size_t count);
int trace_read_events(const json_t *events, struct trace_record *record);

/* Reads JSON Lines. One bad line refuses the whole file. */
int trace_load(const char *path, struct trace *trace);
int trace_add_file(struct trace *trace, const char *path);
int trace_add_lines(struct trace *trace, const char *text, const char *origin);
void trace_add(struct trace *trace, const struct trace_record *record);

/* Keeps the newest record for each project, GPU model and test. On a tie, the last one wins. */
void trace_keep_newest(struct trace *trace);
void trace_keep_since(struct trace *trace, int64_t ms);

/* A file is replaced only by a complete one. "-" is stdout. */
int trace_write(const struct trace *trace, const char *path);

void trace_free(struct trace *trace);
