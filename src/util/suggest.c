#include "util/suggest.h"

#include <stdio.h>
#include <string.h>

#include "util/basics.h"

#define WORD_MAX 64

/* Levenshtein's distance, a row at a time. */
static size_t edit_distance(const char *typed, const char *word)
{
    size_t length = strnlen(word, WORD_MAX);
    int64_t row[WORD_MAX + 1];

    for (size_t j = 0; j <= length; j++)
        row[j] = (int64_t)j;
    for (; *typed; typed++) {
        int64_t diagonal = row[0]++;

        for (size_t j = 1; j <= length; j++) {
            int64_t replaced = diagonal + (*typed != word[j - 1]);

            diagonal = row[j];
            row[j] = min64(replaced, min64(row[j], row[j - 1]) + 1);
        }
    }
    return (size_t)row[length];
}

void suggest_offer(struct suggestion *suggestion, const char *word)
{
    size_t distance = edit_distance(suggestion->typed, word);

    if (distance > 1 + strlen(word) / 3 || (suggestion->best && distance >= suggestion->distance))
        return;
    suggestion->best = word;
    suggestion->distance = distance;
}

const char *suggest_hint(struct suggestion *suggestion, const char *prefix)
{
    suggestion->hint[0] = '\0';
    if (suggestion->best)
        snprintf(suggestion->hint, sizeof suggestion->hint, " (did you mean '%s%s'?)", prefix,
                 suggestion->best);
    return suggestion->hint;
}
