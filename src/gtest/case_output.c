#include "gtest/case_output.h"

#include <stdlib.h>

#include "gtest/lines.h"

static bool is_printed(const struct member *member, const struct shown *shown)
{
    if (member->result.state == CASE_FAILED)
        return member->counts && shown->failures;
    return member->counts && shown->others;
}

void case_output_copy(const struct progress *progress, const struct shown *shown, FILE *in,
                      FILE *out)
{
    size_t running = PROGRESS_NONE;
    char *line = NULL;
    size_t size = 0;

    for (ssize_t length; (length = getline(&line, &size, in)) > 0;) {
        length -= line[length - 1] == '\n';
        line[length] = '\0';
        if (running == PROGRESS_NONE)
            running = progress_find(progress, lines_begun_case(line));
        if (running == PROGRESS_NONE ? !lines_is_frame(line)
                                     : is_printed(&progress->members[running], shown)) {
            fwrite(line, 1, (size_t)length, out);
            fputc('\n', out);
        }
        if (running != PROGRESS_NONE &&
            lines_ending(line, progress->members[running].result.name, &(int64_t){0}))
            running = PROGRESS_NONE;
    }
    free(line);
}
