/* The terminal on standard output, taken over as a whole and given back as it was. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <termios.h>

#include "report/canvas.h"
#include "report/keys.h"

struct screen {
    bool taken;
    bool has_keys; /* standard input is a terminal, and gives each key at once */
    struct termios modes;
    struct keys keys;
    struct scroll scrolls[CANVAS_LIST_COUNT]; /* as in the last picture */
};

/* Takes the terminal if need be. Does nothing in the background, where the shell has it. */
void screen_show(struct screen *screen, const json_t *status, const char *alarm);

/* Reads the keys that have arrived, and scrolls every list. False on q, or if the input is gone. */
bool screen_read_keys(struct screen *screen);

void screen_give_back(struct screen *screen);
