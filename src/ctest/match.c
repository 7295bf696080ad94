#include "ctest/match.h"

#include <stdlib.h>
#include <string.h>

#include "util/error.h"
#include "util/xalloc.h"

/* The length of the bracket expression at `set`. A ']' that comes first is a member. */
static size_t set_length(const char *set)
{
    size_t length = 1 + (set[1] == '^');

    length += set[length] == ']';
    length += strcspn(set + length, "]");
    return length + (set[length] == ']');
}

/* CMake has no counted repeats, and its backslash makes any character stand for itself. */
static char *to_posix(const char *pattern)
{
    char *posix = xcalloc(2 * strlen(pattern) + 1, 1);
    char *out = posix;

    while (*pattern) {
        bool escaped = pattern[0] == '\\' && pattern[1];
        size_t length = *pattern == '[' ? set_length(pattern) : 1;

        pattern += escaped;
        if (strchr(escaped ? "^$.[()|*+?{\\" : "{", *pattern))
            *out++ = '\\';
        out = mempcpy(out, pattern, length);
        pattern += length;
    }
    return posix;
}

int match_open(struct match *match, const char *pattern)
{
    char *posix = to_posix(pattern);
    int failure = regcomp(&match->pattern, posix, REG_EXTENDED | REG_NOSUB);

    free(posix);
    if (failure)
        return error_set(GPUGATE_EINVAL, "TIMEOUT_AFTER_MATCH: '%s' is not a regular expression",
                         pattern);
    match->anchored_at_end = strchr(pattern, '$');
    match_restart(match);
    return 0;
}

void match_close(struct match *match)
{
    regfree(&match->pattern);
}

void match_restart(struct match *match)
{
    match->found = match->start_lost = false;
    match->length = 0;
}

static void add(struct match *match, char byte)
{
    if (match->length == MATCH_WINDOW_BYTES) {
        match->length /= 2;
        memcpy(match->text, match->text + match->length, match->length);
        match->start_lost = true;
    }
    match->text[match->length++] = byte;
}

static bool matches(struct match *match)
{
    match->text[match->length] = '\0';
    return regexec(&match->pattern, match->text, 0, NULL, match->start_lost ? REG_NOTBOL : 0) == 0;
}

bool match_feed(struct match *match, const char *bytes, size_t length)
{
    size_t unfinished = 0;

    while (length > unfinished && bytes[length - unfinished - 1] &&
           bytes[length - unfinished - 1] != '\n')
        unfinished++;
    for (size_t i = 0, tried = 0; i < length && !match->found; i++) {
        if (bytes[i] && bytes[i] != '\n') {
            add(match, bytes[i]);
            continue;
        }
        /* A line loses its trailing CRs, as it does in ctest. */
        while (match->length && match->text[match->length - 1] == '\r')
            match->length--;
        add(match, '\n');

        bool last = i + 1 + unfinished == length;

        if (last || match->anchored_at_end || i - tried >= MATCH_WINDOW_BYTES / 4) {
            tried = i;
            if ((match->found = matches(match)))
                return true;
        }
    }
    return false;
}
