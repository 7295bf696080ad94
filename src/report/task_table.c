#include "report/task_table.h"

#include <stdlib.h>

#include "report/bars.h"
#include "util/json_get.h"
#include "util/xalloc.h"

#define OUTSIDE_FRAMEWORK_SHOWN_BYTES (16 * MIB)
#define HEADING_ROWS 2 /* a blank line, and the columns' names */

struct entry {
    const json_t *lane;
    const json_t *account; /* NULL for a waiter, and for an exclusive lane that holds nothing */
    const char *gpu;       /* "" for a waiter, because all waiters are listed as one queue */
    int64_t weight;
    size_t index; /* in the document, so that equals do not swap from one picture to the next */
};

struct table {
    struct entry *entries;
    size_t count;
    struct scroll *scroll;
    int id_width, why_width;
};

const struct task_table_cause task_table_causes[] = {
    {"room", "too little room"},
    {"claims", "holders may grow"},
    {"queue", "others are ahead"},
    {"floors", "too many contexts"},
    {"foreign", "foreign use"},
    {"exclusive", "an exclusive task"},
    {"company", "needs the GPU alone"},
    {"processes", "too many processes"},
    {"checkup", "GPU is being checked"},
    {"quarantine", "GPU is quarantined"},
    {"reading", "GPU cannot be read"},
    {"restart", "daemon has restarted"},
    {NULL, NULL},
};

static const char *wait_reason(const json_t *lane)
{
    const json_t *wait = json_object_get(lane, "wait");

    for (const struct task_table_cause *row = task_table_causes; row->cause; row++)
        if (json_get_equals(wait, "cause", row->cause))
            return row->why;
    return json_get_text(lane, "reason");
}

static void add(struct table *table, struct entry entry)
{
    entry.index = table->count;
    table->entries = xgrow(table->entries, table->count, sizeof entry);
    table->entries[table->count++] = entry;
}

static int heaviest_first(const void *a, const void *b)
{
    const struct entry *first = a;
    const struct entry *second = b;

    return first->weight != second->weight
               ? compare64(second->weight, first->weight)
               : compare64((int64_t)first->index, (int64_t)second->index);
}

static int by_gpu(const void *a, const void *b)
{
    int order = strcmp(((const struct entry *)a)->gpu, ((const struct entry *)b)->gpu);

    return order ? order : heaviest_first(a, b);
}

static void add_holdings(struct table *holders, const json_t *lane)
{
    size_t before = holders->count;

    JSON_EACH (i, item, json_object_get(lane, "memory")) {
        int64_t bytes =
            json_get_number(item, "holding_bytes") + json_get_number(item, "floor_bytes");

        if (bytes || json_get_number(item, "contexts"))
            add(holders, (struct entry){lane, item, json_get_text(item, "gpu"), bytes, 0});
    }
    if (holders->count == before)
        JSON_EACH (i, item, json_object_get(lane, "exclusive_gpus"))
            add(holders, (struct entry){lane, NULL, json_as_text(item), BYTES_MAX, 0});
}

static void add_wait(struct table *waiters, const json_t *lane)
{
    const json_t *wait = json_object_get(lane, "wait");

    if (!json_get_equals(lane, "state", "waiting"))
        return;
    add(waiters,
        (struct entry){.lane = lane, .gpu = "", .weight = json_get_number(wait, "for_ms")});
    waiters->why_width = (int)max64(waiters->why_width, (int64_t)strlen(wait_reason(lane)));
}

static void draw_gpu_and_pid(struct canvas *canvas, const struct table *table, const char *gpu,
                             const json_t *lane)
{
    canvas_print(canvas, COLOUR_PLAIN, "%-*s %7lld", table->id_width, gpu,
                 json_integer_value(json_array_get(json_object_get(lane, "pids"), 0)));
}

static void draw_task(struct canvas *canvas, const json_t *lane)
{
    if (json_get_flag(lane, "exclusive"))
        canvas_print(canvas, COLOUR_YELLOW, "(exclusive) ");
    if (*json_get_text(lane, "task") && json_get_number(lane, "attempt"))
        canvas_print(canvas, COLOUR_YELLOW, "(rerun) ");
    if (*json_get_text(lane, "task"))
        canvas_name(canvas, json_get_text(lane, "task"));
    else
        canvas_print(canvas, COLOUR_DIM,
                     json_get_flag(lane, "exclusive") ? "a whole run" : "no task");
    canvas_end_line(canvas);
}

static void draw_remark(struct canvas *canvas, const struct table *table, int64_t bytes,
                        const char *remark)
{
    canvas_print(canvas, COLOUR_DIM, "%*s %s %s\n", table->id_width + 10, "", size_text(bytes).text,
                 remark);
}

static void draw_holder(struct canvas *canvas, const struct table *table, const struct entry *entry)
{
    const json_t *account = entry->account;
    const json_t *lane = entry->lane;
    int64_t outside_bytes = json_get_number(lane, "outside_framework_bytes");

    draw_gpu_and_pid(canvas, table, bars_short_id(entry->gpu), lane);
    canvas_print(canvas, COLOUR_PLAIN, " %6s %6s %6s %6s  ",
                 bars_size(json_get_number(account, "holding_bytes")).text,
                 bars_size(json_get_number(account, "claim_bytes")).text,
                 bars_size(json_get_number(account, "floor_bytes")).text,
                 *json_get_text(lane, "task") ? bars_time(json_get_number(lane, "age_ms")).text
                                              : "-");
    if (account && !json_get_equals(account, "heap", "vram"))
        canvas_print(canvas, COLOUR_CYAN, "(%s) ", json_get_text(account, "heap"));
    draw_task(canvas, lane);
    if (canvas->height != CANVAS_ENDLESS)
        return;
    if (json_get_number(account, "unseen_bytes"))
        draw_remark(canvas, table, json_get_number(account, "unseen_bytes"),
                    "of it did not pass the gate");
    if (outside_bytes >= OUTSIDE_FRAMEWORK_SHOWN_BYTES)
        draw_remark(canvas, table, outside_bytes,
                    "of its floor is outside the framework's allocator");
}

static void draw_waiter(struct canvas *canvas, const struct table *table, const struct entry *entry)
{
    const json_t *wait = json_object_get(entry->lane, "wait");
    const json_t *gpus = json_object_get(wait, "gpus");
    int count = (int)json_get_number(wait, "gpu_count");
    bool chooses = (int)json_array_size(gpus) > count;
    const char *gpu = chooses ? "any" : bars_short_id(json_as_text(json_array_get(gpus, 0)));
    char several[24];

    snprintf(several, sizeof several, chooses ? "any %d" : "%d GPUs", count);
    draw_gpu_and_pid(canvas, table, count > 1 ? several : gpu, entry->lane);
    canvas_print(canvas, COLOUR_PLAIN, " %6s %6s  ",
                 json_get_equals(wait, "kind", "turn")
                     ? "a turn"
                     : bars_size(json_get_number(wait, "bytes")).text,
                 bars_time(entry->weight).text);
    canvas_print(canvas, COLOUR_YELLOW, "%-*s  ", table->why_width, wait_reason(entry->lane));
    if (json_get_equals(wait, "kind", "context"))
        canvas_print(canvas, COLOUR_CYAN, "(context) ");
    draw_task(canvas, entry->lane);
}

/* Only a table that is wholly in view is grouped by GPU, so a longer one opens with the heaviest.
 */
static void draw_rows(struct canvas *canvas, struct table *table, int rows,
                      void (*draw)(struct canvas *, const struct table *, const struct entry *))
{
    struct scroll *scroll = table->scroll;

    scroll_fit(scroll, (int)table->count, rows);
    qsort(table->entries, table->count, sizeof *table->entries,
          scroll->shown == scroll->count ? by_gpu : heaviest_first);
    canvas_end_line(canvas);
    for (int i = scroll->first; i < scroll->first + scroll->shown; i++)
        draw(canvas, table, &table->entries[i]);
    canvas_end_list(canvas, scroll, rows);
}

/* Each table has half of the rows, and whatever the other leaves. */
static void draw_tables(struct canvas *canvas, struct table *holders, struct table *waiters)
{
    int rows = canvas->height - canvas->row - HEADING_ROWS * (!!holders->count + !!waiters->count);
    int holder_rows = (int)max64(rows / 2, rows - (int64_t)waiters->count);

    if (holders->count) {
        canvas_end_line(canvas);
        canvas_print(canvas, COLOUR_BOLD, "%-*s %7s %6s %6s %6s %6s  TASK", holders->id_width,
                     "HOLDS", "PID", "TAKEN", "CLAIM", "FLOOR", "TIME");
        draw_rows(canvas, holders, holder_rows, draw_holder);
    }
    if (waiters->count) {
        canvas_end_line(canvas);
        canvas_print(canvas, COLOUR_BOLD, "%-*s %7s %6s %6s  %-*s  TASK", waiters->id_width,
                     "WAITS", "PID", "WANTS", "FOR", waiters->why_width, "WHY");
        draw_rows(canvas, waiters, canvas->height - canvas->row - 1, draw_waiter);
    }
}

void task_table_draw(struct canvas *canvas, const json_t *status)
{
    int id_width = bars_id_width(json_object_get(status, "gpus"));
    struct table holders = {.scroll = &canvas->scrolls[CANVAS_HOLDERS], .id_width = id_width};
    struct table waiters = {.scroll = &canvas->scrolls[CANVAS_WAITERS], .id_width = id_width};

    JSON_EACH (i, lane, json_object_get(status, "lanes")) {
        add_holdings(&holders, lane);
        add_wait(&waiters, lane);
    }
    draw_tables(canvas, &holders, &waiters);
    free(holders.entries);
    free(waiters.entries);
}

int task_table_count(const json_t *status, const char *state)
{
    int count = 0;

    JSON_EACH (i, lane, json_object_get(status, "lanes"))
        count += json_get_equals(lane, "state", state);
    return count;
}
