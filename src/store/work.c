#include "store/work.h"

#include <inttypes.h>

#include "util/json_get.h"
#include "util/units.h"

json_t *work_json(const struct core_work *work)
{
    json_t *object = json_object();

    json_put_number(object, "span_ms", work->span_ms);
    json_put_number(object, "cores", work->core_count);
    json_put_number(object, "core_ms", work->core_ms);
    json_put_number(object, "compile_ms", work->compile_ms);
    json_put_number(object, "compiled_ahead", work->ahead_count);
    json_put_number(object, "compiled_ahead_ms", work->ahead_ms);
    json_put_number(object, "compiled_ahead_used", work->used_count);
    if (work->gpu_read_ms)
        json_put_number(object, "gpu_busy_percent",
                        (int64_t)(100 * work->gpu_busy_ms / (double)work->gpu_read_ms + 0.5));
    return object;
}

static void write_compiles(FILE *out, const char *prefix, const json_t *work)
{
    int64_t ahead = json_get_number(work, "compiled_ahead");

    if (!ahead && !json_get_number(work, "compile_ms"))
        return;
    fprintf(out, "%stests spent %s on compiles; %" PRId64 " kernel%s compiled ahead", prefix,
            json_get_time(work, "compile_ms").text, ahead, plural(ahead));
    if (ahead)
        fprintf(out, " in %s, and %" PRId64 " used", json_get_time(work, "compiled_ahead_ms").text,
                json_get_number(work, "compiled_ahead_used"));
    fputc('\n', out);
}

void work_write(FILE *out, const char *prefix, const json_t *work)
{
    int64_t span_ms = json_get_number(work, "span_ms");

    if (span_ms <= 0)
        return;
    write_compiles(out, prefix, work);
    fprintf(out, "%son average %.1f tests and compiles ran on %" PRId64 " cores", prefix,
            (double)json_get_number(work, "core_ms") / (double)span_ms,
            json_get_number(work, "cores"));
    if (json_object_get(work, "gpu_busy_percent"))
        fprintf(out, ", and the GPU was %" PRId64 "%% busy",
                json_get_number(work, "gpu_busy_percent"));
    fputc('\n', out);
}
