#include "supervise/task_options.h"

#include <strings.h>

#include "client/private.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/units.h"
#include "wire/names.h"

const struct task_option_row task_option_rows[TASK_OPTION_COUNT] = {
    [TASK_OPTION_VRAM] = {"vram", "SIZE", "start only once SIZE (8G, 40%) is reserved"},
    [TASK_OPTION_HEAP] = {"heap", "HEAP", "where --vram is reserved: vram, visible or gtt"},
    [TASK_OPTION_LIMIT] = {"limit", "SIZE", "fail any task that takes more than SIZE"},
    [TASK_OPTION_GPUS] = {"gpus", "N", "run on N GPUs of gpugate's choice, or on all"},
    [TASK_OPTION_EXCLUSIVE] = {"exclusive", NULL, "let no other task run on its GPUs meanwhile"},
    [TASK_OPTION_EXCLUSIVE_MARKER] = {"exclusive-marker", "EXPR",
                                      "the same for each pytest test that `-m EXPR` would select"},
    [TASK_OPTION_PAUSE_CPU] = {"pause-cpu", NULL,
                               "let no job step run beside what is exclusive, either"},
    [TASK_OPTION_TIMEOUT] = {"timeout", "TIME",
                             "end it after TIME (90s, 10m), not counting queue time"},
    [TASK_OPTION_MAX_WAIT] = {"max-wait", "TIME",
                              "give up a wait after TIME without progress on the GPU"},
    [TASK_OPTION_RERUN] = {"rerun", NULL, "run it again if it is crowded out"},
    [TASK_OPTION_NO_RERUN] = {"no-rerun", NULL,
                              "run nothing twice; tasks of unknown size then run alone"},
    [TASK_OPTION_RETRY_ALONE] = {"retry-alone", NULL,
                                 "run each failed test once more, alone; if it passes, it counts"},
    [TASK_OPTION_NO_FORK] = {"no-fork", NULL, "have each of pytest's workers import everything"},
    [TASK_OPTION_NO_COMPILE_AHEAD] = {"no-compile-ahead", NULL,
                                      "have each pytest test compile its own kernels"},
};

static int set_limit(struct task_options *options, const char *text)
{
    struct size size;
    int rc = size_parse(text, &size);

    options->limit = text;
    if (rc == 0 && !size.bytes && !size.parts_per_million)
        return error_set(GPUGATE_EINVAL,
                         "a limit of 0 would fail everything; leave it out for none");
    return rc;
}

static int set_heap(struct task_options *options, const char *text)
{
    for (options->heap = 0; options->heap < COUNT_OF(heap_names); options->heap++)
        if (strcasecmp(text, heap_names[options->heap]) == 0)
            return 0;
    return error_set(GPUGATE_EINVAL, "'%.40s' is not one of vram, visible and gtt", text);
}

static int set_gpus(struct task_options *options, const char *text)
{
    bool all = strcmp(text, "all") == 0;

    options->gpu_count = all ? GPUGATE_PRIVATE_ALL_GPUS : (int)digits_parse(text, 2);
    if (!all && (options->gpu_count < 1 || options->gpu_count > WIRE_AMOUNTS_MAX))
        return error_set(GPUGATE_EINVAL, "'%.40s' is neither 'all' nor a number from 1 to %d", text,
                         WIRE_AMOUNTS_MAX);
    return 0;
}

int task_options_set(struct task_options *options, enum task_option option, const char *text)
{
    int rc = 0;

    switch (option) {
    case TASK_OPTION_VRAM:
        options->vram = text;
        return size_parse(text, &(struct size){0});
    case TASK_OPTION_HEAP:
        return set_heap(options, text);
    case TASK_OPTION_LIMIT:
        return set_limit(options, text);
    case TASK_OPTION_GPUS:
        return set_gpus(options, text);
    case TASK_OPTION_EXCLUSIVE:
        options->exclusive = text;
        break;
    case TASK_OPTION_EXCLUSIVE_MARKER:
        options->exclusive_marker = text;
        break;
    case TASK_OPTION_PAUSE_CPU:
        options->pause_cpu = text;
        break;
    case TASK_OPTION_TIMEOUT:
        return duration_parse(text, &options->timeout_ms);
    case TASK_OPTION_MAX_WAIT:
        rc = duration_parse(text, &options->max_wait_ms);
        options->max_wait_ms = max64(options->max_wait_ms, 1);
        break;
    case TASK_OPTION_RERUN:
        options->rerun = text;
        break;
    case TASK_OPTION_NO_RERUN:
        options->no_rerun = text;
        break;
    case TASK_OPTION_RETRY_ALONE:
        options->retry_alone = text;
        break;
    case TASK_OPTION_NO_FORK:
        options->no_fork = text;
        break;
    case TASK_OPTION_NO_COMPILE_AHEAD:
        options->no_compile_ahead = text;
        break;
    case TASK_OPTION_COUNT:
        break;
    }
    return rc;
}

static bool reserves_past_limit(const struct task_options *options)
{
    struct size vram;
    struct size limit;

    return options->vram && options->limit && size_parse(options->vram, &vram) == 0 &&
           size_parse(options->limit, &limit) == 0 && limit.bytes && vram.bytes > limit.bytes;
}

int task_options_check(const struct task_options *options)
{
    if (options->heap != GPUGATE_HEAP_VRAM && !options->vram)
        return error_set(GPUGATE_EINVAL, "heap says where vram is reserved; give that too");
    if (reserves_past_limit(options))
        return error_set(GPUGATE_EINVAL, "vram is more than limit allows");
    if (options->rerun && options->no_rerun)
        return error_set(GPUGATE_EINVAL, "rerun and no-rerun contradict each other; give one");
    if (options->retry_alone && options->no_rerun)
        return error_set(GPUGATE_EINVAL,
                         "retry-alone and no-rerun contradict each other; give one");
    return 0;
}
