#include "cli/export.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "util/error.h"
#include "util/must.h"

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

static void write_lines(const struct trace *trace, FILE *out)
{
    for (size_t i = 0; i < trace->count; i++) {
        char *line = trace_record_line(&trace->records[i]);

        fprintf(out, "%s\n", line);
        free(line);
    }
}

int export_write(const struct trace *trace, const char *path)
{
    struct stat status;

    if (strcmp(path, "-") == 0) {
        write_lines(trace, stdout);
        return 0;
    }

    /* A device, a pipe or a link is written through, not replaced. */
    bool in_place = lstat(path, &status) == 0 && !S_ISREG(status.st_mode);
    char *draft = in_place ? must_strdup(path) : must_format("%s.%d.part", path, (int)getpid());
    FILE *out = fopen(draft, "we");
    bool written = false;

    if (out) {
        write_lines(trace, out);
        written = !ferror(out);
        written &= fclose(out) == 0;
    }

    int rc = written && (in_place || rename(draft, path) == 0)
                 ? 0
                 : error_system("cannot write %s", path);

    if (rc < 0 && !in_place)
        unlink(draft);
    free(draft);
    return rc;
}
