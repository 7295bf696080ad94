/* The daemon's status document, for people. */
#pragma once

#include <jansson.h>

#include "report/canvas.h"

/* Writes the whole document. */
void status_write(FILE *out, const json_t *status);

/* Draws as much as fits. `alarm` says why the document is out of date, or is NULL. */
void status_draw_screen(struct canvas *canvas, const json_t *status, const char *alarm);
