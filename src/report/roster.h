/* Who holds memory and who waits: the two tables of `status` and `top`. */
#ifndef REPORT_ROSTER_H
#define REPORT_ROSTER_H

#include <jansson.h>

#include "report/canvas.h"

struct roster_cause {
    const char *cause; /* as the status document has it */
    const char *why;
};

extern const struct roster_cause roster_causes[]; /* ends with a nameless one */

/* Fills what is left of the canvas: the largest holders, then those that have waited longest. */
void roster_draw(struct canvas *canvas, const json_t *status);

/* How many lanes are in that state. */
int roster_count(const json_t *status, const char *state);

#endif
