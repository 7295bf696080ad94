/* Who holds memory and who waits: the two tables of `status` and `top`. */
#pragma once

#include <jansson.h>

#include "report/canvas.h"

struct task_table_cause {
    const char *cause; /* as the status document has it */
    const char *why;
};

extern const struct task_table_cause task_table_causes[]; /* ends with a NULL cause */

/* Fills what is left of the canvas: the largest holders, then those that have waited longest. */
void task_table_draw(struct canvas *canvas, const json_t *status);

/* How many lanes are in that state. */
int task_table_count(const json_t *status, const char *state);
