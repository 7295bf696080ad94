/* Fetching a run's report, and holding it against a baseline, for `report` and `run`. */
#pragma once

#include "report/run_report.h"

#define FETCH_LATEST 0
#define FETCH_OWN (-1)

struct fetch_baseline {
    struct trace trace;
    int64_t parts_per_million;
    bool may_be_unmet; /* a shard may have none of its tests */
};

/* The caller releases the report and frees the trace. */
int fetch_report(int64_t id, json_t **report, struct trace *trace);

/* Takes the values of --baseline and --max-growth, either of which may be NULL. */
int fetch_baseline(const char *path, const char *max_growth, struct fetch_baseline *baseline);

/* Adds the comparison to the report. False, with the reasons on stderr, if the run fails it. */
bool fetch_compare(json_t *report, const struct fetch_baseline *baseline);
