#include "report/status.h"

#include "report/bars.h"
#include "report/task_table.h"
#include "util/json_get.h"

#define PAGE_WIDTH 78

static void draw_counts(struct canvas *canvas, const json_t *status)
{
    int waiting = task_table_count(status, "waiting");

    canvas_print(canvas, COLOUR_PLAIN, "%d running, ", task_table_count(status, "running"));
    canvas_print(canvas, waiting ? COLOUR_YELLOW : COLOUR_PLAIN, "%d waiting", waiting);
}

static void draw_machine(struct canvas *canvas, const json_t *status)
{
    const char *trouble = json_get_text(status, "trouble");

    bars_draw_cpu(canvas, json_object_get(status, "cpu"));
    if (*trouble || !json_array_size(json_object_get(status, "gpus")))
        canvas_print(canvas, COLOUR_RED, "%s\n", *trouble ? trouble : "No GPU found.");
}

static void draw_gpus(struct canvas *canvas, const json_t *gpus, int width)
{
    JSON_EACH (i, gpu, gpus) {
        canvas_end_line(canvas);
        bars_draw_gpu(canvas, gpu, width);
    }
}

void status_write(FILE *out, const json_t *status)
{
    const json_t *daemon = json_object_get(status, "daemon");
    struct canvas canvas = canvas_for(out);

    canvas_print(&canvas, COLOUR_PLAIN,
                 "gpugate %s, pid %d, at %s: ", json_get_text(daemon, "version"),
                 (int)json_get_number(daemon, "pid"), json_get_text(daemon, "socket"));
    draw_counts(&canvas, status);
    canvas_end_line(&canvas);
    if (json_get_flag(daemon, "private"))
        canvas_print(&canvas, COLOUR_DIM,
                     "This daemon is private: it sees other daemons' work only as foreign use.\n");
    draw_machine(&canvas, status);
    draw_gpus(&canvas, json_object_get(status, "gpus"), PAGE_WIDTH);
    task_table_draw(&canvas, status);
}

static void draw_title(struct canvas *canvas, const json_t *status)
{
    static const char hint[] = "  q quits";
    const json_t *daemon = json_object_get(status, "daemon");

    canvas_print(canvas, COLOUR_BOLD, "gpugate  ");
    draw_counts(canvas, status);
    canvas_print(canvas, COLOUR_DIM, "  %s daemon, pid %d",
                 json_get_flag(daemon, "private") ? "private" : "shared",
                 (int)json_get_number(daemon, "pid"));

    int gap = canvas->width - canvas->column - (int)strlen(hint);

    if (gap >= 0)
        canvas_print(canvas, COLOUR_DIM, "%*s%s", gap, "", hint);
}

/* The GPUs become a table if they need half the screen, whatever the tasks, so nothing jumps. */
void status_draw_screen(struct canvas *canvas, const json_t *status, const char *alarm)
{
    const json_t *gpus = json_object_get(status, "gpus");
    int rows = 0;

    if (alarm)
        canvas_print(canvas, COLOUR_RED, "Out of date: %s", alarm);
    else
        draw_title(canvas, status);
    canvas_end_line(canvas);
    draw_machine(canvas, status);
    JSON_EACH (i, gpu, gpus)
        rows += 1 + bars_gpu_rows(gpu);
    if (rows <= (canvas->height - canvas->row) / 2) {
        draw_gpus(canvas, gpus, canvas->width);
    } else {
        canvas_end_line(canvas);
        bars_draw_table(canvas, gpus, (int)max64(canvas->height / 2 - 1, 2));
    }
    task_table_draw(canvas, status);
}
