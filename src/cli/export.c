#include "cli/export.h"

#include <stdlib.h>

#include "cli/cli.h"

int export_fetch(const struct export_filter *filter, struct trace *trace)
{
    int64_t cursor = 0;
    int rc;

    do {
        struct call call = {0};
        struct trace_record record;

        wire_begin(&call.frame, WIRE_HISTORY_LIST);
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

static void write_lines(FILE *out, const void *data)
{
    const struct trace *trace = data;

    for (size_t i = 0; i < trace->count; i++) {
        char *line = trace_record_line(&trace->records[i]);

        fprintf(out, "%s\n", line);
        free(line);
    }
}

int export_write(const struct trace *trace, const char *path)
{
    return cli_write_file(path, write_lines, trace);
}
