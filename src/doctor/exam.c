#include "doctor/exam.h"

#include <stdarg.h>

#include "client/private.h"
#include "config/text.h"
#include "report/canvas.h"
#include "util/environment.h"
#include "util/must.h"

#define TEXT_COLUMN 21
#define PAGE_WIDTH 80

const struct stack stack_amd = {"hip", "the HIP runtime", "libamdhip64"};
const struct stack stack_nvidia = {"cuda", "the CUDA driver", "libcuda"};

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

static void write_finding(const struct exam *exam, enum level level, const char *text,
                          const char *fix)
{
    struct canvas canvas = canvas_for(exam->out);

    canvas_print(&canvas, levels[level].colour, "%-8s", levels[level].name);
    canvas_print(&canvas, COLOUR_BOLD, "%s", exam->check);
    write_wrapped(&canvas, text);
    if (fix) {
        canvas_print(&canvas, COLOUR_BOLD, "%*s", TEXT_COLUMN + 4, "Fix:");
        write_wrapped(&canvas, fix);
    }
    fflush(exam->out);
}

void exam_find(struct exam *exam, enum level level, const char *fix, const char *format, ...)
{
    va_list values;
    char *text;

    if (errand_is_interrupted()) /* what failed then says nothing about the machine */
        return;
    va_start(values, format);
    must_succeed(vasprintf(&text, format, values) >= 0);
    va_end(values);
    exam->counts[level]++;
    json_array_append_new(exam->findings, json_pack("{ss ss so so}", "check", exam->check, "level",
                                                    levels[level].name, "text", text_json(text),
                                                    "fix", fix ? text_json(fix) : json_null()));
    if (exam->out)
        write_finding(exam, level, text, fix);
    free(text);
}

void exam_write_conclusion(const struct exam *exam)
{
    int failures = exam->counts[LEVEL_FAILURE];
    int warnings = exam->counts[LEVEL_WARNING];

    if (failures || warnings)
        fprintf(exam->out, "\n%d failure%s and %d warning%s.\n", failures, failures == 1 ? "" : "s",
                warnings, warnings == 1 ? "" : "s");
    else
        fprintf(exam->out, "\ngpugate works on this machine.\n");
}

static void hide_in_string(json_t *string, const char *home, size_t length)
{
    char *text = must_strdup(json_string_value(string));

    for (char *at = text; (at = memmem(at, strlen(at), home, length)); at++) {
        if (!strchr("/:;,) ", at[length])) /* which is also true at the end */
            continue;
        *at = '~';
        memmove(at + 1, at + length, strlen(at + length) + 1);
    }
    json_string_set(string, text);
    free(text);
}

void exam_hide_home(json_t *document)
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
        exam_hide_home(item);
    json_object_foreach (document, key, item)
        exam_hide_home(item);
}

const json_t *exam_card_in(const json_t *cards, const char *id)
{
    const json_t *card;
    size_t i;

    json_array_foreach (cards, i, card)
        if (document_is(card, "id", id))
            return card;
    return NULL;
}

const struct stack *exam_stack_of(const json_t *card)
{
    return document_is(card, "backend", "nvml") ? &stack_nvidia : &stack_amd;
}

int exam_count_cards(const struct exam *exam, const struct stack *stack)
{
    const json_t *card;
    int count = 0;
    size_t i;

    json_array_foreach (exam->cards, i, card)
        count += exam_stack_of(card) == stack;
    return count;
}

json_t *exam_fetch_status(void)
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
