#include "supervise/supervise.h"

#include <inttypes.h>

#include "client/connection.h"
#include "supervise/preload_check.h"
#include "supervise/scope.h"
#include "supervise/watch.h"
#include "util/environment.h"
#include "util/log.h"

static void judge_lost_task(const char *name, const struct output *output, bool passed,
                            struct supervise_result *result)
{
    char *text = output && !passed ? output_text(output) : NULL;
    struct gpugate_private_result attempt = {.outcome = passed ? GPUGATE_OUTCOME_PASSED
                                                               : GPUGATE_OUTCOME_FAILED,
                                             .failure = text,
                                             .is_final = true};
    struct gpugate_private_verdict info;

    if (gpugate_private_autopsy(name, &attempt, &info) == 0)
        scope_take_verdict(&info, result);
    free(text);
}

void supervise_judge_compile(const struct output *output, struct supervise_result *result)
{
    if (!environment_flag(ENV_DISABLE))
        judge_lost_task(NULL, output, false, result);
}

static int open_run(const struct task_options *options)
{
    uint64_t run = gpugate_private_begin_run();
    uint64_t lane;
    int gpu_count = scope_join(WIRE_LANE_OBSERVER, &lane);

    if (gpu_count < 0)
        return gpu_count;
    if (!environment_text(ENV_RUN)) /* an outer run prints the same notices */
        scope_print_notices();
    child_env_put_number(ENV_RUN, run);
    child_env_put_options(options);
    return gpu_count;
}

int supervise_open_run(const struct task_options *options)
{
    int gpu_count = open_run(options);
    char *settings = NULL;

    if (gpu_count > 0 && gpugate_private_survey(&settings) == 0)
        child_env_apply(settings, NULL);
    return gpu_count;
}

char *supervise_summary(bool json)
{
    char *text = NULL;

    return gpugate_private_summary(json, &text) == 0 ? text : NULL;
}

void supervise_print_summary(void)
{
    char *summary = supervise_summary(false);
    char *rest = summary;

    for (const char *line; (line = strsep(&rest, "\n"));)
        if (*line)
            log_line("%s", line);
    free(summary);
}

static void warn_if_gate_unused(int64_t requests)
{
    state_lock();

    bool counts_lost = connection_was_restored();

    state_unlock();
    if (requests == 0 && !counts_lost)
        log_line("no process reached the gate. If the command used a GPU, let LD_PRELOAD "
                 "through to it; for Vulkan or a container, give --vram");
}

/* One such program is the command itself, as far as the user is concerned. */
static void warn_of_unfollowed(int64_t count)
{
    if (count > 1)
        log_line("cannot follow the runner that started %" PRId64
                 " programs which had to wait for the GPU. Their waits counted against any "
                 "timeouts, and none could be rerun. gpugate follows pytest, lit and meson, and "
                 "has `gpugate ctest` and `gpugate gtest`",
                 count);
}

/* Admits the run as a whole. The supervisor has a lane but no task, so its GPUs are the run's. */
static int admit_scope(const struct command_spec *spec)
{
    uint64_t lane;
    int rc = gpugate_private_join(WIRE_LANE_OWNER | WIRE_LANE_ONE_SHOT, &lane);
    struct gpugate_private_request request = scope_request(spec, !lane);
    struct child_env_undo pin = {0};

    if (rc == 0)
        rc = scope_admit(spec, &request, &pin);
    if (rc == 0 && pin.count > 1 && !spec->options.gpu_count)
        log_line(
            "the command sees only the GPU that it has to itself; --gpus all gives it every one");
    return rc;
}

static int run_scope(const struct command_spec *spec, struct child_watch *watch,
                     struct supervise_result *result)
{
    const struct task_options *options = &spec->options;
    int rc = options->exclusive || options->gpu_count ? admit_scope(spec) : 0;

    watch->on_tick = watch_run;
    if (rc == 0)
        rc = scope_run_child(spec, watch, &result->end);
    if (rc == 0 && result->end.started && !result->end.interrupted && !result->end.timed_out)
        judge_lost_task("", spec->output, !result->end.wait_status, result);
    return rc;
}

int supervise_command(const struct command_spec *spec, struct supervise_result *result)
{
    const struct task_options *options = &spec->options;
    struct child_watch watch = {options->timeout_ms, spec->output, scope_queued_ms, scope_end_waits,
                                NULL};
    int gpu_count = open_run(options);

    *result = (struct supervise_result){0};
    if (gpu_count < 0)
        return gpu_count;
    if (gpu_count == 0) {
        log_line("no GPU found; running the command ungated");
        return child_run(spec->arguments, &watch, &result->end);
    }

    bool whole = options->vram || preload_check(spec->arguments[0]);
    int rc = whole || options->rerun || spec->name ? supervise_task(spec, result)
                                                   : run_scope(spec, &watch, result);
    struct scope_figures figures;

    if (rc < 0 || !result->end.started || result->end.interrupted || !scope_read_figures(&figures))
        return rc;
    /* pytest prints its own summary. The shims of the other runners leave that to their run. */
    if (figures.shim_tests && !environment_flag(ENV_QUIET))
        supervise_print_summary();
    if (!whole && !options->exclusive)
        warn_if_gate_unused(figures.requests);
    if (!whole)
        warn_of_unfollowed(figures.unfollowed);
    if (options->retry_alone && result->end.wait_status && !figures.judged)
        log_line("nothing was retried alone, because gpugate could follow no test. For one "
                 "program, give --rerun too");
    return rc;
}
