/* The bars of `status` and `top`, from members of the status document. */
#pragma once

#include <jansson.h>

#include "report/canvas.h"
#include "util/units.h"

/* A size in at most five columns, or "-" for none. */
struct unit_text bars_size(int64_t bytes);

/* A time in at most six columns. */
struct unit_text bars_time(int64_t ms);

/* A PCI address without the domain, if that is the usual 0000. */
const char *bars_short_id(const char *id);

/* The width of the longest short id. */
int bars_id_width(const json_t *gpus);

/* How many lines bars_draw_gpu() takes. */
int bars_gpu_rows(const json_t *gpu);

/* A title, a bar of `width` columns, its legend, and any other heap that gpugate hands out. */
void bars_draw_gpu(struct canvas *canvas, const json_t *gpu, int width);

/* A heading and a line for each GPU, in at most `rows` lines. */
void bars_draw_table(struct canvas *canvas, const json_t *gpus, int rows);

void bars_draw_cpu(struct canvas *canvas, const json_t *cpu);
