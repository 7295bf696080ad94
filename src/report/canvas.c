#include "report/canvas.h"

#include <langinfo.h>
#include <locale.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "util/environment.h"
#include "util/text.h"
#include "util/xalloc.h"

/* The terminal's own palette, which suits a light background as well as a dark one. */
static const char *const colour_codes[] = {
    [COLOUR_PLAIN] = "\033[0m", [COLOUR_BOLD] = "\033[1m",     [COLOUR_DIM] = "\033[2m",
    [COLOUR_RED] = "\033[31m",  [COLOUR_GREEN] = "\033[32m",   [COLOUR_YELLOW] = "\033[33m",
    [COLOUR_BLUE] = "\033[34m", [COLOUR_MAGENTA] = "\033[35m", [COLOUR_CYAN] = "\033[36m",
};

struct glyph {
    const char *bytes;
    size_t length; /* of `bytes` */
    size_t size;   /* of the original character, which `bytes` may replace */
    int width;
};

/* Returns the user's locale if it is UTF-8, or else NULL. The process's own locale stays "C". */
static locale_t readers_locale(void)
{
    static locale_t locale;
    static bool known;

    if (!known)
        locale = newlocale(LC_CTYPE_MASK, "", NULL);
    known = true;
    return locale && strcmp(nl_langinfo_l(CODESET, locale), "UTF-8") == 0 ? locale : NULL;
}

static int width_of(int32_t code)
{
    static locale_t locale;

    if (code < 0x7f)
        return code < ' ' ? -1 : 1;
    if (!locale)
        locale = readers_locale() ? readers_locale() : newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);

    locale_t before = uselocale(locale);
    int width = wcwidth((wchar_t)code);

    uselocale(before);
    return width;
}

/* These characters reorder a line, break it, or change the width of the character before them. */
static bool disturbs_layout(int32_t code)
{
    return code == 0x61c || (code >= 0x200b && code <= 0x200f) ||
           (code >= 0x2028 && code <= 0x202e) || (code >= 0x2060 && code <= 0x206f) ||
           (code >= 0xfe00 && code <= 0xfe0f);
}

static struct glyph glyph_at(const struct canvas *canvas, const char *text)
{
    size_t size;
    int32_t code = text_decode(text, strnlen(text, 4), &size);
    int width = disturbs_layout(code) || (canvas->ascii_only && size > 1) ? -1 : width_of(code);

    return width < 0 ? (struct glyph){"?", 1, size, 1} : (struct glyph){text, size, size, width};
}

static int measure(const struct canvas *canvas, const char *text)
{
    int width = 0;

    for (struct glyph glyph; *text; text += glyph.size) {
        glyph = glyph_at(canvas, text);
        width += glyph.width;
    }
    return width;
}

/* Writes as much as fits before the column `end`. */
static void put(struct canvas *canvas, const char *text, int end)
{
    for (struct glyph glyph; *text && canvas->row < canvas->height; text += glyph.size) {
        glyph = glyph_at(canvas, text);
        if (canvas->column + glyph.width > end)
            break;
        fwrite(glyph.bytes, 1, glyph.length, canvas->out);
        canvas->column += glyph.width;
    }
}

bool colour_is_terminal(FILE *out)
{
    const char *kind = environment_text("TERM");

    return isatty(fileno(out)) && kind && strcmp(kind, "dumb") != 0;
}

struct canvas canvas_for(FILE *out)
{
    return (struct canvas){.out = out,
                           .width = CANVAS_ENDLESS,
                           .height = CANVAS_ENDLESS,
                           .coloured = colour_is_terminal(out) && !environment_text("NO_COLOR"),
                           .graphic = readers_locale() != NULL,
                           .ascii_only = !readers_locale() && isatty(fileno(out))};
}

void canvas_print(struct canvas *canvas, enum colour colour, const char *format, ...)
{
    bool ends_line = *format && format[strlen(format) - 1] == '\n';
    va_list values;
    char *text;

    va_start(values, format);
    xalloc_check(vasprintf(&text, format, values) >= 0);
    va_end(values);
    if (ends_line)
        text[strlen(text) - 1] = '\0';
    canvas_repeat(canvas, colour, text, 1);
    if (ends_line)
        canvas_end_line(canvas);
    free(text);
}

void canvas_name(struct canvas *canvas, const char *name)
{
    int width = measure(canvas, name);

    if (canvas->column + width > canvas->width) {
        put(canvas, name, canvas->column + (canvas->width - canvas->column) / 4);
        put(canvas, canvas->graphic ? "…" : "..", canvas->width);
        for (struct glyph glyph; *name; name += glyph.size) {
            glyph = glyph_at(canvas, name);
            if (glyph.width && canvas->column + width <= canvas->width)
                break;
            width -= glyph.width;
        }
    }
    put(canvas, name, canvas->width);
}

void canvas_end_list(struct canvas *canvas, const struct scroll *scroll, int lines)
{
    if (scroll->shown < scroll->count && scroll->shown < lines)
        canvas_print(canvas, COLOUR_DIM, "rows %d-%d of %d; arrows scroll\n", scroll->first + 1,
                     scroll->first + scroll->shown, scroll->count);
}

void canvas_repeat(struct canvas *canvas, enum colour colour, const char *glyph, int count)
{
    bool coloured = canvas->coloured && colour != COLOUR_PLAIN && count > 0;

    if (coloured)
        fputs(colour_codes[colour], canvas->out);
    for (int i = 0; i < count; i++)
        put(canvas, glyph, canvas->width);
    if (coloured)
        fputs(colour_codes[COLOUR_PLAIN], canvas->out);
}

/* A full line is not erased, as that takes its last character. A last newline would scroll. */
void canvas_end_line(struct canvas *canvas)
{
    if (canvas->row >= canvas->height)
        return;
    if (canvas->overwrites && canvas->column < canvas->width)
        fputs("\033[K", canvas->out);
    canvas->column = 0;
    if (++canvas->row < canvas->height)
        fputc('\n', canvas->out);
}
