#include "supervise/terms.h"

#include <strings.h>

#include "client/private.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/units.h"
#include "wire/names.h"

const struct term_row term_rows[TERM_COUNT] = {
    [TERM_VRAM] = {"vram", "SIZE", "start only once SIZE (8G, 40%) is reserved"},
    [TERM_HEAP] = {"heap", "HEAP", "where --vram is reserved: vram, visible or gtt"},
    [TERM_LIMIT] = {"limit", "SIZE", "fail any task that takes more than SIZE"},
    [TERM_GPUS] = {"gpus", "N", "run on N GPUs of gpugate's choice, or on all"},
    [TERM_EXCLUSIVE] = {"exclusive", NULL, "let no other task run on its GPUs meanwhile"},
    [TERM_EXCLUSIVE_MARKER] = {"exclusive-marker", "EXPR",
                               "the same for each pytest test that `-m EXPR` would select"},
    [TERM_PAUSE_CPU] = {"pause-cpu", NULL, "let no job step run beside what is exclusive, either"},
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

static int set_limit(struct terms *terms, const char *text)
{
    struct size size;
    int rc = size_parse(text, &size);

    terms->limit = text;
    if (rc == 0 && !size.bytes && !size.parts_per_million)
        return error_set(GPUGATE_EINVAL,
                         "a limit of 0 would fail everything; leave it out for none");
    return rc;
}

static int set_heap(struct terms *terms, const char *text)
{
    for (terms->heap = 0; terms->heap < COUNT_OF(heap_names); terms->heap++)
        if (strcasecmp(text, heap_names[terms->heap]) == 0)
            return 0;
    return error_set(GPUGATE_EINVAL, "'%.40s' is not one of vram, visible and gtt", text);
}

static int set_gpus(struct terms *terms, const char *text)
{
    bool number = !text[strspn(text, "0123456789")] && strlen(text) <= 2;

    terms->gpu_count =
        strcmp(text, "all") == 0 ? GPUGATE_PRIVATE_ALL_GPUS : number * (int)leading_number(text);
    if (!terms->gpu_count || terms->gpu_count > WIRE_AMOUNTS_MAX)
        return error_set(GPUGATE_EINVAL, "'%.40s' is neither 'all' nor a number from 1 to %d", text,
                         WIRE_AMOUNTS_MAX);
    return 0;
}

int terms_set(struct terms *terms, enum term term, const char *text)
{
    int rc = 0;

    switch (term) {
    case TERM_VRAM:
        return set_size(&terms->vram, text);
    case TERM_HEAP:
        return set_heap(terms, text);
    case TERM_LIMIT:
        return set_limit(terms, text);
    case TERM_GPUS:
        return set_gpus(terms, text);
    case TERM_EXCLUSIVE:
        terms->exclusive = text;
        break;
    case TERM_EXCLUSIVE_MARKER:
        terms->exclusive_marker = text;
        break;
    case TERM_PAUSE_CPU:
        terms->pause_cpu = text;
        break;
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

static bool reserves_past_limit(const struct terms *terms)
{
    struct size vram;
    struct size limit;

    return terms->vram && terms->limit && size_parse(terms->vram, &vram) == 0 &&
           size_parse(terms->limit, &limit) == 0 && limit.bytes && vram.bytes > limit.bytes;
}

int terms_check(const struct terms *terms)
{
    if (terms->heap != GPUGATE_HEAP_VRAM && !terms->vram)
        return error_set(GPUGATE_EINVAL, "heap says where vram is reserved; give that too");
    if (reserves_past_limit(terms))
        return error_set(GPUGATE_EINVAL, "vram is more than limit allows");
    if (terms->rerun && terms->no_rerun)
        return error_set(GPUGATE_EINVAL, "rerun and no-rerun contradict each other; give one");
    return 0;
}
