#include "decision_log.h"

#include <check.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/hash.h"

#define DIGESTS "tests/unit/decisions.txt"

#define LOG(what, ...)                              \
    do {                                            \
        const int64_t numbers[] = {__VA_ARGS__};    \
        add_line(what, numbers, COUNT_OF(numbers)); \
    } while (0)

static uint64_t digest;
static FILE *file;

static void add_line(const char *what, const int64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        digest = hash_number(digest + (uint64_t)numbers[i] + i);
    if (!file)
        return;
    fputs(what, file);
    for (size_t i = 0; i < count; i++)
        fprintf(file, " %" PRId64, numbers[i]);
    fputc('\n', file);
}

void log_heading(const char *name, int64_t number)
{
    const char *path = getenv("GPUGATE_DECISION_LOG");

    if (path && !file) {
        file = fopen(path, "a");
        ck_assert_msg(file, "cannot write %s", path);
        setlinebuf(file); /* a failing test exits without flushing */
    }
    LOG(name, number);
}

void log_decision(int64_t now_ms, int process, const struct core_decision *decision)
{
    LOG("decision", now_ms, process, decision->answer, decision->pool, decision->value,
        (int64_t)decision->gpus, decision->blocker);
}

void log_start(int64_t now_ms, int process, const struct core_start *start)
{
    LOG("start", now_ms, process, start->attempt, start->needs_start, start->alone,
        start->alone_flags, (int64_t)start->alone_gpus);
}

void log_verdict(int64_t now_ms, int process, const struct core_verdict_info *info)
{
    LOG("verdict", now_ms, process, info->verdict, info->cause, info->again, info->move,
        info->denied, info->waited_ms, info->peak_bytes, info->need_bytes, info->gpu);
}

void log_history(int64_t now_ms, const struct core_record *record)
{
    const struct core_footprint *footprint = &record->footprint;

    LOG("history", now_ms, record->verdict, record->pool, record->first_in_lane,
        footprint->first_bytes, footprint->peak_bytes, footprint->mean_bytes,
        footprint->duration_ms);
}

void log_free_memory(int64_t now_ms, int process, int64_t bytes)
{
    LOG("free", now_ms, process, bytes);
}

void log_expect(const char *name)
{
    FILE *digests = fopen(DIGESTS, "r");
    char wanted[128];
    char line[256];
    bool found = false;

    ck_assert_msg(digests, "cannot read " DIGESTS "; run the tests from the project's root");
    snprintf(wanted, sizeof wanted, "%s %016" PRIx64 "\n", name, digest);
    while (!found && fgets(line, sizeof line, digests))
        found = strcmp(line, wanted) == 0;
    fclose(digests);
    digest = 0;
    ck_assert_msg(found,
                  "the core's decisions have changed. If that is intended, put this into %s: %s",
                  DIGESTS, wanted);
}
