/*
 * Lines of text for people, measured in a terminal's columns. No text on a canvas can act on the
 * terminal, or go beyond the canvas's width and height.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

#include "report/scroll.h"

#define CANVAS_ENDLESS (INT_MAX / 2)

/* Colour never carries a meaning alone. */
enum colour {
    COLOUR_PLAIN,
    COLOUR_BOLD,
    COLOUR_DIM,
    COLOUR_RED,
    COLOUR_GREEN,
    COLOUR_YELLOW,
    COLOUR_BLUE,
    COLOUR_MAGENTA,
    COLOUR_CYAN,
};

/* The lists that scroll if the canvas is too short for them. */
enum canvas_list {
    CANVAS_GPUS,
    CANVAS_HOLDERS,
    CANVAS_WAITERS,
    CANVAS_LIST_COUNT
};

struct canvas {
    FILE *out;
    int width, height; /* or CANVAS_ENDLESS */
    bool coloured;
    bool graphic;    /* the reader's locale has block characters */
    bool ascii_only; /* a terminal that is not UTF-8 would take some bytes for controls */
    bool overwrites; /* the canvas is drawn over an earlier picture */
    int column, row;
    struct scroll scrolls[CANVAS_LIST_COUNT];
};

/* True for a terminal that takes escape sequences: not a pipe, a file or TERM=dumb. */
bool colour_is_terminal(FILE *out);

/* An endless canvas that suits the stream. Such a terminal has colour unless NO_COLOR is set. */
struct canvas canvas_for(FILE *out);

/* Adds to the line, and cuts what does not fit. A newline, last in `format`, ends the line. */
void canvas_print(struct canvas *canvas, enum colour colour, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Adds a name to the line. A long name loses its middle, because tests differ at the end. */
void canvas_name(struct canvas *canvas, const char *name);

/* Ends a list that was fitted into `lines`: if rows are hidden, says which are in view. */
void canvas_end_list(struct canvas *canvas, const struct scroll *scroll, int lines);

void canvas_repeat(struct canvas *canvas, enum colour colour, const char *glyph, int count);
void canvas_end_line(struct canvas *canvas);
