#include "report/scroll.h"

#include "util/basics.h"

static void go_to(struct scroll *scroll, int first)
{
    scroll->first = (int)clamp64(first, 0, scroll->count - scroll->shown);
}

void scroll_fit(struct scroll *scroll, int count, int lines)
{
    scroll->count = count;
    scroll->shown = count <= lines ? count : (int)clamp64(lines - (lines > 1), 0, count);
    go_to(scroll, scroll->first);
}

void scroll_move(struct scroll *scroll, enum scroll_move move)
{
    const int rows[] = {
        [SCROLL_UP] = -1,
        [SCROLL_DOWN] = 1,
        [SCROLL_PAGE_UP] = -scroll->shown,
        [SCROLL_PAGE_DOWN] = scroll->shown,
        [SCROLL_HOME] = -scroll->count,
        [SCROLL_END] = scroll->count,
    };

    go_to(scroll, scroll->first + rows[move]);
}
