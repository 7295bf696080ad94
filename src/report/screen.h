/* The terminal on standard output, taken over as a whole and given back as it was. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <termios.h>

struct screen {
    bool taken;
    bool has_keys; /* standard input is a terminal, and gives each key at once */
    struct termios modes;
};

/* Takes the terminal if need be. Does nothing in the background, where the shell has it. */
void screen_show(struct screen *screen, const json_t *status, const char *alarm);

void screen_give_back(struct screen *screen);
