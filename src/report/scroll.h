/* Which rows of a list are in view. */
#pragma once

enum scroll_move {
    SCROLL_UP,
    SCROLL_DOWN,
    SCROLL_PAGE_UP,
    SCROLL_PAGE_DOWN,
    SCROLL_HOME,
    SCROLL_END,
};

/* A zeroed scroll is at the top. */
struct scroll {
    int first, shown, count;
};

/*
 * Fits a list of `count` rows into `lines`, and keeps the position as far as it still exists. If
 * rows are hidden, a line is left for saying so, unless that line is the only one.
 */
void scroll_fit(struct scroll *scroll, int count, int lines);

void scroll_move(struct scroll *scroll, enum scroll_move move);
