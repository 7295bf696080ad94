/* When output is coloured, and with what. Colour never carries a meaning alone. */
#ifndef REPORT_COLOUR_H
#define REPORT_COLOUR_H

#include <stdbool.h>
#include <stdio.h>

enum colour {
    COLOUR_PLAIN, /* ends any other */
    COLOUR_BOLD,
    COLOUR_DIM,
    COLOUR_RED,
    COLOUR_GREEN,
    COLOUR_YELLOW,
    COLOUR_BLUE,
    COLOUR_MAGENTA,
    COLOUR_CYAN,
};

/* True for a terminal that takes escape sequences: not a pipe, a file or TERM=dumb. */
bool colour_is_terminal(FILE *out);

/* True for such a terminal, unless NO_COLOR is set and not empty. */
bool colour_wanted(FILE *out);

/* The escape sequence, or "" if colour is not wanted. */
const char *colour_code(bool wanted, enum colour colour);

#endif
