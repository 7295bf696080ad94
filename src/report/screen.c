#include "report/screen.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "report/status.h"
#include "util/descriptors.h"
#include "util/xalloc.h"

/* The alternate screen, no cursor, and no wrapping, as terminals disagree on some widths. */
static const char take_codes[] = "\033[?1049h\033[?25l\033[?7l";
static const char give_back_codes[] = "\033[?7h\033[?25h\033[?1049l";

static bool is_in_background(void)
{
    pid_t group = tcgetpgrp(STDOUT_FILENO);

    return group > 0 && group != getpgrp();
}

static void take(struct screen *screen)
{
    screen->taken = true;
    screen->has_keys = tcgetattr(STDIN_FILENO, &screen->modes) == 0;

    struct termios modes = screen->modes;

    modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    modes.c_cc[VMIN] = 1;
    modes.c_cc[VTIME] = 0;
    if (screen->has_keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    descriptors_write(STDOUT_FILENO, take_codes, sizeof take_codes - 1);
}

/* The picture is drawn over the last one in a single write, so that nothing flickers. */
void screen_show(struct screen *screen, const json_t *status, const char *alarm)
{
    struct canvas canvas = canvas_for(stdout);
    struct winsize size = {0};
    char *picture = NULL;
    size_t length;

    if (is_in_background())
        return;
    if (!screen->taken)
        take(screen);
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    canvas.width = size.ws_col ? size.ws_col : 80;
    canvas.height = size.ws_row ? size.ws_row : 24;
    canvas.overwrites = true;
    canvas.out = open_memstream(&picture, &length);
    xalloc_check(canvas.out);
    fputs("\033[H", canvas.out);
    for (int list = 0; list < CANVAS_LIST_COUNT; list++)
        canvas.scrolls[list].first = screen->scrolls[list].first;
    status_draw_screen(&canvas, status, alarm);
    for (int list = 0; list < CANVAS_LIST_COUNT; list++) /* a list that is gone loses its place */
        screen->scrolls[list] =
            canvas.scrolls[list].count ? canvas.scrolls[list] : (struct scroll){0};
    if (canvas.row < canvas.height)
        fputs("\033[J", canvas.out);
    xalloc_check(fclose(canvas.out) == 0);
    descriptors_write(STDOUT_FILENO, picture, length);
    free(picture);
}

bool screen_read_keys(struct screen *screen)
{
    char bytes[256];
    ssize_t count = read(STDIN_FILENO, bytes, sizeof bytes);

    for (ssize_t i = 0; i < count; i++) {
        const struct key *key = keys_add(&screen->keys, bytes[i]);

        if (key && key->quits)
            return false;
        for (int list = 0; key && list < CANVAS_LIST_COUNT; list++)
            scroll_move(&screen->scrolls[list], key->move);
    }
    return count > 0;
}

void screen_give_back(struct screen *screen)
{
    if (screen->taken)
        descriptors_write(STDOUT_FILENO, give_back_codes, sizeof give_back_codes - 1);
    if (screen->has_keys && !is_in_background())
        tcsetattr(STDIN_FILENO, TCSANOW, &screen->modes);
    screen->taken = screen->has_keys = false;
}
