#include "store/store.h"

#include <string.h>

#include "store/kernel_list.h"
#include "store/schema.h"
#include "util/clock.h"
#include "util/error.h"
#include "util/text.h"
#include "util/xalloc.h"

#define USER_KERNELS_MAX_BYTES (64 * MIB) /* of JSON; the older records lose their kernels */
#define PAGE_KERNELS_MAX_BYTES (2 * MIB)

#define FOOTPRINT "first_bytes, peak_bytes, mean_bytes, ms"
#define KEY "uid = ?1 AND project = ?2 AND gpu = ?3"
#define FILTER                                                                       \
    "+uid = ?1 AND (?2 IS NULL OR project = ?2) AND (?3 IS NULL OR instr(test, ?3))" \
    " AND (?4 = 0 OR run = ?4)"

enum query {
    LOOKUP,
    KERNELS,
    SIBLINGS,
    PUT,
    FORGET,
    LIST,
    COUNT_ROWS,
    PRUNE,
    PRUNE_KERNELS,
    QUERY_COUNT
};

static const char *const sql[QUERY_COUNT] = {
    [LOOKUP] = "SELECT " FOOTPRINT ", run FROM tests WHERE " KEY " AND test = ?4",
    [KERNELS] = "SELECT kernels FROM tests WHERE " KEY " AND test = ?4",
    /* A backslash follows '[' in ASCII. */
    [SIBLINGS] = "SELECT " FOOTPRINT " FROM tests WHERE " KEY
                 " AND test >= ?4 || '[' AND test < ?4 || '\\' LIMIT ?5",
    [PUT] = "REPLACE INTO tests (uid, project, gpu, test, " FOOTPRINT
            ", first_in_worker, run, events, at, compile_ms, shared_bytes, kernels)"
            " VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15)",
    [FORGET] = "DELETE FROM tests WHERE " FILTER,
    [LIST] = "SELECT " FOOTPRINT ", rowid, project, gpu, test, first_in_worker, events, at,"
             " compile_ms, shared_bytes, kernels FROM tests WHERE " FILTER
             " AND rowid > ?5 ORDER BY rowid LIMIT ?6",
    [COUNT_ROWS] = "SELECT count(*), uid FROM tests GROUP BY uid ORDER BY 1 DESC LIMIT 1",
    [PRUNE] = "DELETE FROM tests WHERE rowid IN "
              "(SELECT rowid FROM tests WHERE +uid = ?2 ORDER BY rowid LIMIT ?1)",
    [PRUNE_KERNELS] = "UPDATE tests SET kernels = NULL WHERE rowid IN (SELECT id FROM"
                      " (SELECT rowid AS id, sum(length(CAST(kernels AS BLOB)))"
                      " OVER (PARTITION BY uid ORDER BY rowid DESC) AS bytes"
                      " FROM tests WHERE kernels IS NOT NULL) WHERE bytes > ?1)",
};

struct store {
    char *path;
    sqlite3 *database;
    char *damage; /* the first error that showed damage, or NULL */
    sqlite3_stmt *queries[QUERY_COUNT];
    int64_t max_tests;
    int64_t tests_at_most; /* counts replacements too, so the true count is needed only rarely */
    int64_t unpruned_kernel_bytes;
};

static int failure(struct store *store)
{
    int rc = schema_failure(store->database, store->path);

    if (!store->damage && schema_is_damage(sqlite3_errcode(store->database)))
        store->damage = xstrdup(error_message());
    return rc;
}

/* Steps a query whose failure only means that nothing is known. Damage is still noted. */
static bool next_row(struct store *store, sqlite3_stmt *query)
{
    int status = sqlite3_step(query);

    if (schema_is_damage(status))
        failure(store);
    return status == SQLITE_ROW;
}

/* Runs a statement that returns no rows. */
static int execute(struct store *store, sqlite3_stmt *query)
{
    int rc = sqlite3_step(query) == SQLITE_DONE ? 0 : failure(store);

    sqlite3_reset(query);
    return rc;
}

static int begin_writing(struct store *store)
{
    if (!sqlite3_get_autocommit(store->database))
        return 0;
    return sqlite3_exec(store->database, "BEGIN IMMEDIATE", NULL, NULL, NULL) ? failure(store) : 0;
}

int store_open(const char *path, int64_t max_tests, struct store **out)
{
    struct store *store = xcalloc(1, sizeof *store);
    int rc = schema_open(path, &store->database);

    store->path = xstrdup(path);
    store->max_tests = max_tests;
    store->tests_at_most = max_tests + 1;
    store->unpruned_kernel_bytes = USER_KERNELS_MAX_BYTES / 8;
    for (int i = 0; rc == 0 && i < QUERY_COUNT; i++)
        if (sqlite3_prepare_v2(store->database, sql[i], -1, &store->queries[i], NULL))
            rc = failure(store);
    if (rc < 0) {
        store_close(store);
        store = NULL;
    }
    *out = store;
    return rc;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    for (int i = 0; i < QUERY_COUNT; i++)
        sqlite3_finalize(store->queries[i]);
    if (store->damage) {
        error_describe("%s", store->damage);
        schema_set_aside(store->database, store->path);
    } else {
        sqlite3_close(store->database);
    }
    free(store->damage);
    free(store->path);
    free(store);
}

bool store_is_damaged(const struct store *store)
{
    return store->damage;
}

static sqlite3_stmt *keyed(struct store *store, enum query which, const struct store_key *key,
                           size_t test_length)
{
    sqlite3_stmt *query = store->queries[which];

    sqlite3_bind_int64(query, 1, key->uid);
    sqlite3_bind_text(query, 2, key->project, -1, SQLITE_STATIC);
    sqlite3_bind_text(query, 3, key->gpu_model, -1, SQLITE_STATIC);
    sqlite3_bind_text(query, 4, key->test, (int)test_length, SQLITE_STATIC);
    return query;
}

static sqlite3_stmt *filtered(struct store *store, enum query which,
                              const struct store_filter *filter)
{
    sqlite3_stmt *query = store->queries[which];

    sqlite3_bind_int64(query, 1, filter->uid);
    sqlite3_bind_text(query, 2, filter->project, -1, SQLITE_STATIC);
    sqlite3_bind_text(query, 3, filter->pattern, -1, SQLITE_STATIC);
    sqlite3_bind_int64(query, 4, (int64_t)filter->run);
    return query;
}

static struct core_footprint footprint_of(sqlite3_stmt *row)
{
    int64_t figures[4];

    for (int i = 0; i < 4; i++)
        figures[i] = clamp64(sqlite3_column_int64(row, i), 0, BYTES_MAX);
    return (struct core_footprint){true, figures[0], figures[1], figures[2], figures[3]};
}

/* `run` gets the token of the run that made the record. */
static struct core_footprint look_up(struct store *store, const struct store_key *key,
                                     uint64_t *run)
{
    sqlite3_stmt *query = keyed(store, LOOKUP, key, strlen(key->test));
    struct core_footprint footprint = {0};

    if (next_row(store, query)) {
        footprint = footprint_of(query);
        *run = (uint64_t)sqlite3_column_int64(query, 4);
    }
    sqlite3_reset(query);
    return footprint;
}

struct core_footprint store_lookup(struct store *store, const struct store_key *key)
{
    return look_up(store, key, &(uint64_t){0});
}

static const char *text_of(sqlite3_stmt *row, int column)
{
    const unsigned char *text = sqlite3_column_text(row, column);

    return text ? (const char *)text : "";
}

static struct core_kernel_list kernels_of(sqlite3_stmt *row, int column)
{
    json_t *array = json_loads(text_of(row, column), 0, NULL);
    struct core_kernel_list list = kernel_list_read(array);

    json_decref(array);
    return list;
}

struct core_kernel_list store_lookup_kernels(struct store *store, const struct store_key *key)
{
    sqlite3_stmt *query = keyed(store, KERNELS, key, strlen(key->test));
    struct core_kernel_list list = {0};

    if (next_row(store, query))
        list = kernels_of(query, 0);
    sqlite3_reset(query);
    return list;
}

size_t store_siblings(struct store *store, const struct store_key *key,
                      struct core_footprint *siblings, size_t capacity)
{
    sqlite3_stmt *query = keyed(store, SIBLINGS, key, core_family_length(key->test));
    size_t count = 0;

    sqlite3_bind_int64(query, 5, (int64_t)capacity);
    while (next_row(store, query))
        siblings[count++] = footprint_of(query);
    sqlite3_reset(query);
    return count;
}

int store_put(struct store *store, uint32_t uid, uint64_t run, const struct trace_record *record)
{
    struct store_key key = {uid, record->project, record->gpu_model, record->test};
    const struct core_footprint *footprint = &record->footprint;
    int rc = begin_writing(store);

    if (rc < 0)
        return rc;

    sqlite3_stmt *query = keyed(store, PUT, &key, strlen(key.test));
    json_t *events = trace_events(record->samples, record->sample_count);
    char *kernels = record->kernels.count
                        ? text_from_json(kernel_list_json(&record->kernels), JSON_COMPACT)
                        : NULL;

    store->unpruned_kernel_bytes += kernels ? (int64_t)strlen(kernels) : 0;
    sqlite3_bind_int64(query, 5, footprint->first_bytes);
    sqlite3_bind_int64(query, 6, footprint->peak_bytes);
    sqlite3_bind_int64(query, 7, footprint->mean_bytes);
    sqlite3_bind_int64(query, 8, footprint->duration_ms);
    sqlite3_bind_int(query, 9, record->first_in_worker);
    sqlite3_bind_int64(query, 10, (int64_t)run);
    sqlite3_bind_text(query, 11, json_dumps(events, JSON_COMPACT), -1, free);
    sqlite3_bind_int64(query, 12, record->at_ms);
    sqlite3_bind_int64(query, 13, record->compile_ms);
    sqlite3_bind_int64(query, 14, record->shared_bytes);
    sqlite3_bind_text(query, 15, kernels, -1, free);
    json_decref(events);
    store->tests_at_most++;
    return execute(store, query);
}

/* A test that has shared a busy GPU keeps its former duration, as far as the crowd explains that.
 */
static void discount_crowd(struct core_record *attempt, int64_t former_ms)
{
    int64_t measured_ms = attempt->footprint.duration_ms;
    int64_t ms = clamp64(former_ms, min64(attempt->least_ms, measured_ms), measured_ms);

    if (ms == measured_ms)
        return;
    attempt->footprint.duration_ms = ms;
    for (size_t i = 0; i < attempt->sample_count; i++)
        attempt->samples[i].ms = scale64(attempt->samples[i].ms, ms, measured_ms);
    for (size_t i = 0; i < attempt->kernels.count; i++)
        attempt->kernels.items[i].at_ms = scale64(attempt->kernels.items[i].at_ms, ms, measured_ms);
}

int store_learn(struct store *store, struct core_record *attempt, const char *gpu_model)
{
    struct store_key key = {attempt->uid, attempt->project, gpu_model, attempt->name};
    uint64_t former_run = 0;
    struct core_footprint former = look_up(store, &key, &former_run);

    /* Tasks of one run that share a name may differ in their needs. The record is the largest's. */
    if (former_run && former_run == attempt->run &&
        attempt->footprint.peak_bytes < former.peak_bytes)
        return 0;
    if (former.known)
        discount_crowd(attempt, former.duration_ms);

    struct trace_record record = {
        .test = attempt->name,
        .project = attempt->project,
        .gpu_model = (char *)gpu_model,
        .first_in_worker = attempt->first_in_lane,
        .footprint = attempt->footprint,
        .samples = attempt->samples,
        .sample_count = attempt->sample_count,
        .kernels = attempt->kernels,
        .at_ms = clock_wall_ms(),
        .compile_ms = attempt->compile_ms,
        .shared_bytes = attempt->shared_bytes,
    };

    /* An attempt that did not pass never lowers the peak, because it may have ended early. */
    if (attempt->verdict != GPUGATE_VERDICT_PASSED) {
        int64_t former_bytes = former.peak_bytes;
        int64_t *peak_bytes = &record.footprint.peak_bytes;

        /* An unknown verdict may lower the peak by a quarter, as plain commands get no other. */
        if (attempt->verdict == GPUGATE_VERDICT_UNKNOWN)
            *peak_bytes = max64(*peak_bytes, former_bytes / 4 * 3);
        else if (*peak_bytes < former_bytes)
            return 0;
    }
    return store_put(store, attempt->uid, attempt->run, &record);
}

int store_forget(struct store *store, const struct store_filter *filter, int64_t *count)
{
    int rc = begin_writing(store);

    if (rc == 0)
        rc = execute(store, filtered(store, FORGET, filter));
    *count = rc == 0 ? sqlite3_changes(store->database) : 0;
    return rc;
}

/*
 * The limit is for each user, so that nobody's tests push out another's. Pruning goes a hundredth
 * below the limit, so that a full store is not counted at every flush.
 */
static int prune(struct store *store)
{
    sqlite3_stmt *counting = store->queries[COUNT_ROWS];
    int64_t kept = store->max_tests - store->max_tests / 100;
    int rc = 0;

    while (rc == 0) {
        store->tests_at_most = next_row(store, counting) ? sqlite3_column_int64(counting, 0) : 0;
        sqlite3_bind_int64(store->queries[PRUNE], 1, store->tests_at_most - kept);
        sqlite3_bind_int64(store->queries[PRUNE], 2, sqlite3_column_int64(counting, 1));
        sqlite3_reset(counting);
        if (store->tests_at_most <= store->max_tests)
            break;
        rc = execute(store, store->queries[PRUNE]);
    }
    return rc;
}

/* This reads every record, so it waits until an eighth of the limit has been added. */
static int prune_kernels(struct store *store)
{
    if (store->unpruned_kernel_bytes <= USER_KERNELS_MAX_BYTES / 8)
        return 0;
    store->unpruned_kernel_bytes = 0;
    sqlite3_bind_int64(store->queries[PRUNE_KERNELS], 1, USER_KERNELS_MAX_BYTES);
    return execute(store, store->queries[PRUNE_KERNELS]);
}

int store_flush(struct store *store)
{
    if (sqlite3_get_autocommit(store->database))
        return 0;

    int rc = store->tests_at_most > store->max_tests ? prune(store) : 0;

    if (rc == 0)
        rc = prune_kernels(store);
    if (rc == 0 && sqlite3_exec(store->database, "COMMIT", NULL, NULL, NULL))
        rc = failure(store);
    if (rc < 0)
        sqlite3_exec(store->database, "ROLLBACK", NULL, NULL, NULL);
    return rc;
}

static struct trace_record record_of(sqlite3_stmt *row)
{
    struct trace_record record = {
        .footprint = footprint_of(row),
        .project = xstrdup(text_of(row, 5)),
        .gpu_model = xstrdup(text_of(row, 6)),
        .test = xstrdup(text_of(row, 7)),
        .first_in_worker = sqlite3_column_int(row, 8),
        .at_ms = sqlite3_column_int64(row, 10),
        .compile_ms = max64(0, sqlite3_column_int64(row, 11)),
        .shared_bytes = clamp64(sqlite3_column_int64(row, 12), 0, BYTES_MAX),
        .kernels = kernels_of(row, 13),
    };
    json_t *events = json_loads(text_of(row, 9), 0, NULL);

    trace_read_events(events, &record); /* the footprint stands even without them */
    json_decref(events);
    return record;
}

int store_list(struct store *store, const struct store_filter *filter, int64_t *cursor, int limit,
               struct trace *trace)
{
    sqlite3_stmt *query = filtered(store, LIST, filter);
    int64_t kernel_bytes = 0;
    int count = 0;
    int status = SQLITE_DONE;

    sqlite3_bind_int64(query, 5, *cursor);
    sqlite3_bind_int(query, 6, limit);
    for (; kernel_bytes < PAGE_KERNELS_MAX_BYTES && (status = sqlite3_step(query)) == SQLITE_ROW;
         count++) {
        struct trace_record record = record_of(query);

        trace_add(trace, &record);
        kernel_bytes += sqlite3_column_bytes(query, 13);
        *cursor = sqlite3_column_int64(query, 4);
    }
    if (count < limit && status != SQLITE_ROW)
        *cursor = 0;

    int rc = status == SQLITE_DONE || status == SQLITE_ROW ? 0 : failure(store);

    sqlite3_reset(query);
    return rc;
}
