#include "report/colour.h"

#include <unistd.h>

#include "util/environment.h"

/* The terminal's own palette, which suits a light background as well as a dark one. */
static const char *const codes[] = {
    [COLOUR_PLAIN] = "\033[0m", [COLOUR_BOLD] = "\033[1m",     [COLOUR_DIM] = "\033[2m",
    [COLOUR_RED] = "\033[31m",  [COLOUR_GREEN] = "\033[32m",   [COLOUR_YELLOW] = "\033[33m",
    [COLOUR_BLUE] = "\033[34m", [COLOUR_MAGENTA] = "\033[35m", [COLOUR_CYAN] = "\033[36m",
};

bool colour_is_terminal(FILE *out)
{
    const char *kind = environment_text("TERM");

    return isatty(fileno(out)) && kind && strcmp(kind, "dumb") != 0;
}

bool colour_wanted(FILE *out)
{
    return colour_is_terminal(out) && !environment_text("NO_COLOR");
}

const char *colour_code(bool wanted, enum colour colour)
{
    return wanted ? codes[colour] : "";
}
