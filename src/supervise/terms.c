#include "supervise/terms.h"

#include "util/error.h"
#include "util/units.h"

const struct term_row term_rows[TERM_COUNT] = {
    [TERM_VRAM] = {"vram", "SIZE", "start only once SIZE (8G, 40%) is reserved"},
    [TERM_TIMEOUT] = {"timeout", "TIME", "end it after TIME (90s, 10m), not counting queue time"},
    [TERM_MAX_WAIT] = {"max-wait", "TIME", "give up a wait after TIME without progress on the GPU"},
    [TERM_RERUN] = {"rerun", NULL, "run it again if it is crowded out"},
    [TERM_NO_RERUN] = {"no-rerun", NULL, "run nothing twice; tasks of unknown size then run alone"},
};

static int set_size(const char **field, const char *text)
{
    struct size size;

    *field = text;
    return size_parse(text, &size);
}

int terms_set(struct terms *terms, enum term term, const char *text)
{
    int rc = 0;

    switch (term) {
    case TERM_VRAM:
        return set_size(&terms->vram, text);
    case TERM_TIMEOUT:
        return duration_parse(text, &terms->timeout_ms);
    case TERM_MAX_WAIT:
        rc = duration_parse(text, &terms->max_wait_ms);
        terms->max_wait_ms = max64(terms->max_wait_ms, 1);
        break;
    case TERM_RERUN:
        terms->rerun = text;
        break;
    case TERM_NO_RERUN:
        terms->no_rerun = text;
        break;
    case TERM_COUNT:
        break;
    }
    return rc;
}

int terms_check(const struct terms *terms)
{
    if (terms->rerun && terms->no_rerun)
        return error_set(GPUGATE_EINVAL, "rerun and no-rerun contradict each other; give one");
    return 0;
}
