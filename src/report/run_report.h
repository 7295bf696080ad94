/*
 * The report on a run is one JSON document, which gpugate-formats(5) describes. Every other form is
 * written from it.
 */
#pragma once

#include <stdio.h>

#include "store/trace.h"
#include "util/json_get.h"

/* The numbers in each of a GPU's samples. */
enum {
    SAMPLE_MS,
    SAMPLE_USED,
    SAMPLE_HIGHEST, /* the highest use since the sample before */
    SAMPLE_FOREIGN,
    SAMPLE_FLOORS,
    SAMPLE_OWN,
    SAMPLE_OTHERS, /* what other runs hold */
    SAMPLE_FIELDS
};

/* Parses a run's record, and overwrites `record`. `trace` gets the tests, for the simulator. */
int run_report_read(char *record, int64_t id, json_t **report, struct trace *trace);

/* Adds the bottleneck, and what more cores or memory would gain. */
void what_if_add(json_t *report, const struct trace *trace);

/* Adds the tests whose peak is above the baseline's by more than that share. Returns how many. */
size_t growth_add(json_t *report, const struct trace *baseline, int64_t parts_per_million);

void text_report_write(FILE *out, const void *report);
void text_report_write_markdown(FILE *out, const void *report);
void html_write(FILE *out, const void *report);
void chrome_trace_write(FILE *out, const void *report);
