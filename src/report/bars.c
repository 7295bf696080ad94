#include "report/bars.h"

#include "util/json_get.h"
#include "util/units.h"

#define PART_COUNT 5
#define CPU_BAR_WIDTH 16
#define TABLE_BAR_WIDTH_MIN 10

/* The parts of a bar differ in shape too, because not every reader has colour. */
static const struct part {
    const char *name, *heading, *key, *graphic, *ascii;
    enum colour colour;
} parts[PART_COUNT] = {
    {"held", "HELD", "held_bytes", "█", "#", COLOUR_GREEN},
    {"floors", "FLOORS", "floors_bytes", "▄", "=", COLOUR_BLUE},
    {"reserved", "RESERVED", "reserved_bytes", "▒", "+", COLOUR_CYAN},
    {"foreign", "FOREIGN", "foreign_bytes", "╳", "x", COLOUR_MAGENTA},
    {"free", "FREE", "free_bytes", "·", ".", COLOUR_DIM},
};

struct unit_text bars_size(int64_t bytes)
{
    struct unit_text out = {"-"};

    if (bytes >= 100 * GIB - GIB / 20)
        snprintf(out.text, sizeof out.text, "%.0fG", (double)bytes / (double)GIB);
    else if (bytes >= 1000 * MIB)
        snprintf(out.text, sizeof out.text, "%.1fG", (double)bytes / (double)GIB);
    else if (bytes > 0)
        snprintf(out.text, sizeof out.text, "%dM", (int)max64(1, (bytes + MIB / 2) / MIB));
    return out;
}

struct unit_text bars_time(int64_t ms)
{
    struct unit_text out;
    int seconds = (int)clamp64(ms / 1000, 0, INT_MAX);

    if (seconds < 60)
        snprintf(out.text, sizeof out.text, "%ds", seconds);
    else if (seconds < 3600)
        snprintf(out.text, sizeof out.text, "%dm%02ds", seconds / 60, seconds % 60);
    else if (seconds < 100 * 3600)
        snprintf(out.text, sizeof out.text, "%dh%02dm", seconds / 3600, seconds / 60 % 60);
    else
        snprintf(out.text, sizeof out.text, "%dd", seconds / (24 * 3600));
    return out;
}

const char *bars_short_id(const char *id)
{
    return strncmp(id, "0000:", 5) == 0 ? id + 5 : id;
}

int bars_id_width(const json_t *gpus)
{
    int64_t width = sizeof "03:00.0" - 1;

    JSON_EACH (i, gpu, gpus)
        width = max64(width, (int64_t)strlen(bars_short_id(json_get_text(gpu, "id"))));
    return (int)width;
}

static const json_t *vram_of(const json_t *gpu)
{
    return json_array_get(json_object_get(gpu, "heaps"), 0);
}

static int64_t part_bytes(const json_t *heap, const struct part *part)
{
    return json_get_number(json_object_get(heap, "parts"), part->key);
}

static void draw_cells(struct canvas *canvas, const struct part *part, int count)
{
    canvas_repeat(canvas, part->colour, canvas->graphic ? part->graphic : part->ascii, count);
}

/* The borders are rounded and not the parts' widths, so that the parts always fill the bar. */
static void draw_bar(struct canvas *canvas, const json_t *heap, int width)
{
    int64_t total_bytes = max64(json_get_number(heap, "total_bytes"), 1);
    int64_t sum_bytes = 0;
    int drawn = 0;

    for (const struct part *part = parts; part < parts + PART_COUNT; part++) {
        sum_bytes += part_bytes(heap, part);

        int border = (int)clamp64((scale64(sum_bytes, 2 * width, total_bytes) + 1) / 2, 0, width);

        draw_cells(canvas, part, border - drawn);
        drawn = border;
    }
    canvas_repeat(canvas, COLOUR_PLAIN, " ", width - drawn);
}

static void draw_legend(struct canvas *canvas, const json_t *heap)
{
    for (const struct part *part = parts; part < parts + PART_COUNT; part++) {
        int64_t bytes = part_bytes(heap, part);

        canvas_repeat(canvas, COLOUR_PLAIN, "  ", part != parts);
        draw_cells(canvas, part, 1);
        canvas_print(canvas, COLOUR_PLAIN, " %s %s", part->name,
                     bytes ? bars_size(bytes).text : "0");
    }
}

/* An AMD GPU's other two heaps are shown only while something is granted in them. */
static bool is_shown(const json_t *heap)
{
    return json_get_equals(heap, "heap", "vram") || json_get_number(heap, "granted_bytes") > 0;
}

static bool is_healthy(const json_t *gpu)
{
    return json_get_equals(gpu, "health", "healthy");
}

int bars_gpu_rows(const json_t *gpu)
{
    int rows = !is_healthy(gpu);

    JSON_EACH (i, heap, json_object_get(gpu, "heaps"))
        rows += is_shown(heap) ? 2 + json_get_flag(heap, "readable") : 0;
    return rows;
}

/* Ends the title that the caller has begun. */
static void draw_heap(struct canvas *canvas, const json_t *gpu, const json_t *heap, int width)
{
    canvas_print(canvas, COLOUR_PLAIN, "  %s", json_get_size(heap, "total_bytes").text);
    if (json_get_flag(heap, "readable")) {
        int64_t room_bytes = json_get_number(heap, "room_bytes");

        canvas_print(canvas, COLOUR_PLAIN, room_bytes ? ", room for %s\n" : ", no room\n",
                     size_text(room_bytes).text);
        draw_bar(canvas, heap, width);
        canvas_end_line(canvas);
        draw_legend(canvas, heap);
    } else {
        canvas_end_line(canvas);
        canvas_print(canvas, COLOUR_RED, "Its use cannot be read, so nothing is granted: %s",
                     json_get_text(gpu, "trouble"));
    }
    canvas_end_line(canvas);
}

void bars_draw_gpu(struct canvas *canvas, const json_t *gpu, int width)
{
    const char *architecture = json_get_text(gpu, "architecture");

    JSON_EACH (i, heap, json_object_get(gpu, "heaps")) {
        if (!is_shown(heap))
            continue;
        canvas_print(canvas, COLOUR_BOLD, "%s", json_get_text(gpu, "id"));
        if (heap == vram_of(gpu))
            canvas_print(canvas, COLOUR_PLAIN, "  %s%s%s", json_get_text(gpu, "model"),
                         *architecture ? " " : "", architecture);
        else
            canvas_print(canvas, COLOUR_PLAIN, "  the %s heap", json_get_text(heap, "heap"));
        draw_heap(canvas, gpu, heap, width);
    }
    if (!is_healthy(gpu))
        canvas_print(canvas, COLOUR_RED, "It is %s. %s\n", json_get_text(gpu, "health"),
                     json_get_text(gpu, "trouble"));
}

/* Two spaces, the glyph and the heading. */
static int column_width(const struct part *part)
{
    return (int)strlen(part->heading) + 3;
}

static void draw_table_heading(struct canvas *canvas, int left_width)
{
    canvas_print(canvas, COLOUR_BOLD, "%-*s", left_width, "GPU");
    for (const struct part *part = parts; part < parts + PART_COUNT; part++) {
        canvas_print(canvas, COLOUR_PLAIN, "  ");
        draw_cells(canvas, part, 1);
        canvas_print(canvas, COLOUR_BOLD, "%s", part->heading);
    }
    canvas_end_line(canvas);
}

static void draw_table_row(struct canvas *canvas, const json_t *gpu, int id_width, int bar_width)
{
    const json_t *heap = vram_of(gpu);
    bool readable = json_get_flag(heap, "readable");

    canvas_print(canvas, COLOUR_PLAIN, "%-*s ", id_width, bars_short_id(json_get_text(gpu, "id")));
    if (readable && is_healthy(gpu))
        draw_bar(canvas, heap, bar_width);
    else
        canvas_print(canvas, COLOUR_RED, "%-*.*s", bar_width, bar_width,
                     readable ? json_get_text(gpu, "health") : "cannot be read");
    for (const struct part *part = parts; readable && part < parts + PART_COUNT; part++)
        canvas_print(canvas, COLOUR_PLAIN, "%*s", column_width(part),
                     bars_size(part_bytes(heap, part)).text);
    canvas_end_line(canvas);
}

void bars_draw_table(struct canvas *canvas, const json_t *gpus, int rows)
{
    struct scroll *scroll = &canvas->scrolls[CANVAS_GPUS];
    int id_width = bars_id_width(gpus);
    int bar_width = canvas->width - id_width - 1;

    for (const struct part *part = parts; part < parts + PART_COUNT; part++)
        bar_width -= column_width(part);
    bar_width = (int)max64(bar_width, TABLE_BAR_WIDTH_MIN);
    draw_table_heading(canvas, id_width + 1 + bar_width);
    scroll_fit(scroll, (int)json_array_size(gpus), rows - 1);
    for (int i = scroll->first; i < scroll->first + scroll->shown; i++)
        draw_table_row(canvas, json_array_get(gpus, (size_t)i), id_width, bar_width);
    canvas_end_list(canvas, scroll, rows - 1);
}

void bars_draw_cpu(struct canvas *canvas, const json_t *cpu)
{
    int slots = (int)max64(json_get_number(cpu, "slots"), 1);
    int steps = (int)json_get_number(cpu, "steps");
    int tests = (int)json_get_number(cpu, "testers");
    int waiting = (int)json_get_number(cpu, "waiting");
    int width = (int)min64(slots, CPU_BAR_WIDTH);
    int busy = (int)min64(((int64_t)(steps + tests) * width + slots - 1) / slots, width);

    canvas_print(canvas, COLOUR_BOLD, "CPU ");
    draw_cells(canvas, &parts[0], busy);
    draw_cells(canvas, &parts[PART_COUNT - 1], width - busy);
    canvas_print(canvas, COLOUR_PLAIN, "  %d slot%s: %d test%s, %d job step%s", slots,
                 plural(slots), tests, plural(tests), steps, plural(steps));
    if (waiting)
        canvas_print(canvas, COLOUR_YELLOW, ", %d queued for up to %s", waiting,
                     bars_time(json_get_number(cpu, "longest_wait_ms")).text);
    canvas_end_line(canvas);
}
