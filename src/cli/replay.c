#include "cli/replay.h"

#include <stdlib.h>

#include "cli/cli.h"
#include "cli/export.h"
#include "cli/fetch_report.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/files.h"
#include "util/log.h"
#include "util/text.h"
#include "util/xalloc.h"

static char *offer_folder;

/* A retry is left out, since the attempt that failed is the one to repeat. */
static void place_tests(const json_t *report, struct trace *trace)
{
    json_t *places = json_object(); /* by name: [worker, place] */
    json_t *counts = json_array();  /* by worker */

    JSON_EACH (i, test, json_object_get(report, "tests")) {
        size_t worker = (size_t)json_get_number(test, "worker");

        if (!worker || json_get_flag(test, "retry"))
            continue;
        while (json_array_size(counts) <= worker)
            json_array_append_new(counts, json_integer(0));

        json_int_t place = json_get_item(counts, worker) + 1;

        json_array_set_new(counts, worker, json_integer(place));
        json_object_set_new(places, json_get_text(test, "name"),
                            json_pack("[II]", (json_int_t)worker, place));
    }
    for (size_t i = 0; i < trace->count; i++) {
        const json_t *place = json_object_get(places, trace->records[i].test);

        trace->records[i].worker = json_get_item(place, 0);
        trace->records[i].place = json_get_item(place, 1);
    }
    json_decref(counts);
    json_decref(places);
}

/* The history keeps a test's older record if the test has failed with a lower peak. Empties `ran`.
 */
static void add_missing(struct trace *trace, struct trace *ran)
{
    json_t *names = json_object();

    for (size_t i = 0; i < trace->count; i++)
        json_object_set_new(names, trace->records[i].test, json_true());
    for (size_t i = 0; i < ran->count; i++) {
        struct trace_record *record = &ran->records[i];

        /* The record of a run has only a hash for each recipe. */
        core_kernel_list_free(&record->kernels);
        if (json_object_get(names, record->test)) {
            trace_record_free(record);
            continue;
        }
        json_object_set_new(names, record->test, json_true());
        trace_add(trace, record);
    }
    ran->count = 0;
    json_decref(names);
}

int replay_write_trace(const char *path)
{
    struct trace trace = {0};
    struct trace ran = {0};
    json_t *report = NULL;
    int rc = export_fetch(&(struct export_filter){"", "", true}, &trace);

    /* A run that had no task has no record. */
    if (rc == 0 && fetch_report(FETCH_OWN, &report, &ran) == 0) {
        add_missing(&trace, &ran);
        place_tests(report, &trace);
    }
    if (rc == 0)
        rc = trace_write(&trace, path);
    json_decref(report);
    trace_free(&ran);
    trace_free(&trace);
    return rc;
}

static int load(const char *source, struct trace *trace)
{
    int64_t run = digits_parse(source, 15);
    json_t *report = NULL;

    if (run <= 0 && trace_load(source, trace) < 0)
        return error_set(GPUGATE_EINVAL,
                         "%s; give a number from `gpugate report --list`, or a file that `gpugate "
                         "run --trace` wrote",
                         error_message());

    int rc = run > 0 ? fetch_report(run, &report, trace) : 0;

    if (report)
        place_tests(report, trace);
    json_decref(report);
    return rc;
}

static int compare_places(const void *a, const void *b)
{
    const struct trace_record *first = a;
    const struct trace_record *second = b;

    return first->worker != second->worker ? compare64(first->worker, second->worker)
                                           : compare64(first->place, second->place);
}

/* A list of each worker's tests. Sorts the trace. */
static json_t *order_of(struct trace *trace)
{
    json_t *workers = json_array();
    json_t *tests = NULL;

    if (trace->count)
        qsort(trace->records, trace->count, sizeof *trace->records, compare_places);
    for (size_t i = 0; i < trace->count; i++) {
        const struct trace_record *record = &trace->records[i];

        if (!record->worker)
            continue;
        if (!tests || record->worker != record[-1].worker)
            json_array_append_new(workers, tests = json_array());
        json_array_append_new(tests, text_json(record->test));
    }
    return workers;
}

static int write_offer(json_t *order)
{
    offer_folder = files_make_folder(files_temporary_parent(), "gpugate-replay-");
    if (!offer_folder)
        return GPUGATE_ESYSTEM;

    struct path path = path_format("%s/order.json", offer_folder);
    char *text = text_from_json(json_incref(order), JSON_COMPACT);
    int rc = files_put(path.text, text);

    setenv(ENV_REPLAY, path.text, 1);
    free(text);
    return rc;
}

int replay_offer(const char *source)
{
    struct trace trace = {0};
    int rc = source ? load(source, &trace) : 0;
    json_t *order = order_of(&trace);

    if (source && rc == 0 && !json_array_size(order))
        rc = error_set(GPUGATE_EINVAL,
                       "%s has no order of pytest's tests. An exported history has none, nor does "
                       "a run whose tests each had a process of their own",
                       source);
    if (source && rc == 0)
        rc = write_offer(order);
    json_decref(order);
    trace_free(&trace);
    return rc;
}

void replay_withdraw(void)
{
    struct trace trace = {0};
    json_t *report = NULL;

    if (!offer_folder)
        return;
    if (fetch_report(FETCH_OWN, &report, &trace) < 0 || !json_get_flag(report, "has_workers"))
        log_line("nothing was replayed, because no test of pytest's ran under the gate");
    files_remove_tree(offer_folder);
    free(offer_folder);
    offer_folder = NULL;
    json_decref(report);
    trace_free(&trace);
}
