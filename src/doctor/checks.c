#include "doctor/checks.h"

#include <stdarg.h>

#include "client/private.h"
#include "report/canvas.h"
#include "util/environment.h"
#include "util/text.h"
#include "util/units.h"
#include "util/xalloc.h"

#define TEXT_COLUMN 21
#define PAGE_WIDTH 80

const struct vendor_info amd_vendor = {"hip", "the HIP runtime", "libamdhip64"};
const struct vendor_info nvidia_vendor = {"cuda", "the CUDA driver", "libcuda"};

static const struct {
    const char *name;
    enum colour colour;
} levels[LEVEL_COUNT] = {
    [LEVEL_OK] = {"ok", COLOUR_GREEN},
    [LEVEL_NOTE] = {"note", COLOUR_CYAN},
    [LEVEL_WARNING] = {"warning", COLOUR_YELLOW},
    [LEVEL_FAILURE] = {"failure", COLOUR_RED},
};

/* A command in backquotes counts as one word, so that it can be copied. */
static int word_length(const char *text)
{
    bool quoted = false;
    int length = 0;

    for (; text[length] && (quoted || text[length] != ' '); length++)
        quoted ^= text[length] == '`';
    return length;
}

static void write_wrapped(struct canvas *canvas, const char *text)
{
    for (int length; *text; text += length + strspn(text + length, " ")) {
        length = word_length(text);
        if (canvas->column > TEXT_COLUMN && canvas->column + 1 + length > PAGE_WIDTH)
            canvas_end_line(canvas);
        canvas_print(canvas, COLOUR_PLAIN, "%*s%.*s", (int)max64(TEXT_COLUMN - canvas->column, 1),
                     "", length, text);
    }
    canvas_end_line(canvas);
}

static void write_finding(const struct checks *checks, enum level level, const char *text,
                          const char *fix)
{
    struct canvas canvas = canvas_for(checks->out);

    canvas_print(&canvas, levels[level].colour, "%-8s", levels[level].name);
    canvas_print(&canvas, COLOUR_BOLD, "%s", checks->check);
    write_wrapped(&canvas, text);
    if (fix) {
        canvas_print(&canvas, COLOUR_BOLD, "%*s", TEXT_COLUMN + 4, "Fix:");
        write_wrapped(&canvas, fix);
    }
    fflush(checks->out);
}

void checks_report(struct checks *checks, enum level level, const char *fix, const char *format,
                   ...)
{
    va_list values;
    char *text;

    /* a check that was interrupted says nothing about the machine */
    if (timed_child_is_interrupted())
        return;
    va_start(values, format);
    xalloc_check(vasprintf(&text, format, values) >= 0);
    va_end(values);
    checks->counts[level]++;
    json_array_append_new(checks->findings,
                          json_pack("{ss ss so so}", "check", checks->check, "level",
                                    levels[level].name, "text", text_json(text), "fix",
                                    fix ? text_json(fix) : json_null()));
    if (checks->out)
        write_finding(checks, level, text, fix);
    free(text);
}

void checks_write_conclusion(const struct checks *checks)
{
    int failures = checks->counts[LEVEL_FAILURE];
    int warnings = checks->counts[LEVEL_WARNING];

    if (failures || warnings)
        fprintf(checks->out, "\n%d failure%s and %d warning%s.\n", failures, plural(failures),
                warnings, plural(warnings));
    else
        fprintf(checks->out, "\ngpugate works on this machine.\n");
}

static void hide_in_string(json_t *string, const char *home, size_t length)
{
    char *text = xstrdup(json_string_value(string));

    for (char *at = text; (at = memmem(at, strlen(at), home, length)); at++) {
        if (!strchr("/:;,) ", at[length])) /* which is also true at the end */
            continue;
        *at = '~';
        memmove(at + 1, at + length, strlen(at + length) + 1);
    }
    json_string_set(string, text);
    free(text);
}

void checks_hide_home(json_t *document)
{
    const char *home = environment_text("HOME");
    size_t length = home ? strlen(home) : 0;
    const char *key;
    json_t *item;
    size_t i;

    while (length && home[length - 1] == '/')
        length--;
    if (json_is_string(document) && length)
        hide_in_string(document, home, length);
    json_array_foreach (document, i, item)
        checks_hide_home(item);
    json_object_foreach (document, key, item)
        checks_hide_home(item);
}

const json_t *checks_gpu_in(const json_t *gpus, const char *id)
{
    JSON_EACH (i, gpu, gpus)
        if (json_get_equals(gpu, "id", id))
            return gpu;
    return NULL;
}

const struct vendor_info *checks_vendor_of(const json_t *gpu)
{
    return json_get_equals(gpu, "backend", "nvml") ? &nvidia_vendor : &amd_vendor;
}

int checks_count_gpus(const struct checks *checks, const struct vendor_info *vendor)
{
    int count = 0;

    JSON_EACH (i, gpu, checks->gpus)
        count += checks_vendor_of(gpu) == vendor;
    return count;
}

json_t *checks_fetch_status(void)
{
    char *text = NULL;
    uint64_t lane;

    if (gpugate_private_join(WIRE_LANE_OBSERVER, &lane) < 0 || gpugate_status(&text) < 0)
        return NULL;

    json_t *status = json_loads(text, 0, NULL);

    if (!status)
        error_describe("the daemon's status is not JSON");
    free(text);
    return status;
}
