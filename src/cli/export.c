#include "cli/export.h"

#include <stdlib.h>

#include "cli/cli.h"

#define IMPORT_BATCH_BYTES (256 * KIB)

int export_fetch(const struct export_filter *filter, struct trace *trace)
{
    int64_t cursor = 0;
    int rc;

    do {
        struct call call = call_begin(WIRE_HISTORY_LIST);
        struct trace_record record;

        wire_put_text(&call.frame, WIRE_TAG_PROJECT, filter->project);
        wire_put_text(&call.frame, WIRE_TAG_PATTERN, filter->pattern);
        wire_put_number(&call.frame, WIRE_TAG_RUN, filter->this_run);
        wire_put_number(&call.frame, WIRE_TAG_CURSOR, cursor);
        rc = cli_call(&call);
        WIRE_EACH (line, call.reply, WIRE_TAG_JSON)
            if (rc == 0 && (rc = trace_record_parse(wire_as_text(line), &record)) == 0)
                trace_add(trace, &record);
        cursor = wire_number(call.reply, WIRE_TAG_CURSOR);
        call_free(&call);
    } while (rc == 0 && cursor);
    return rc;
}

int export_write(const struct export_filter *filter, const char *path)
{
    struct trace trace = {0};
    int rc = export_fetch(filter, &trace);

    if (rc == 0)
        rc = trace_write(&trace, path);
    trace_free(&trace);
    return rc;
}

/* Sends as many records from `*next` on as make a batch. */
static int import_batch(const struct trace *trace, const char *project, size_t *next)
{
    struct call call = call_begin(WIRE_HISTORY_IMPORT);

    wire_put_text(&call.frame, WIRE_TAG_PROJECT, project);
    while (*next < trace->count && call.frame.length < IMPORT_BATCH_BYTES) {
        char *line = trace_record_line(&trace->records[(*next)++]);

        wire_put_text(&call.frame, WIRE_TAG_JSON, line);
        free(line);
    }

    int rc = cli_call(&call);

    call_free(&call);
    return rc;
}

int export_restore(const struct trace *trace, const char *project)
{
    int rc = 0;

    for (size_t next = 0; rc == 0 && next < trace->count;)
        rc = import_batch(trace, project, &next);
    return rc;
}

int export_add_newer(const char *path, const char *project)
{
    struct trace trace;
    int rc = trace_load(path, &trace);

    if (rc == 0)
        rc = export_fetch(&(struct export_filter){project, "", false}, &trace);
    trace_keep_newest(&trace);
    if (rc == 0)
        rc = export_restore(&trace, project);
    trace_free(&trace);
    return rc;
}
