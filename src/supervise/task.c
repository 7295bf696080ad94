#include "supervise/task.h"

#include "client/ancestry.h"
#include "client/private.h"
#include "supervise/child_env.h"
#include "supervise/preload_check.h"
#include "supervise/scope.h"
#include "supervise/watch.h"
#include "util/environment.h"
#include "wire/names.h"

struct admission {
    char name[WIRE_NAME_MAX + 1];
    unsigned task_flags;
    struct gpugate_private_request request;
    bool has_gpus;
};

static int64_t task_queued_ms(void)
{
    static struct queue_time queued;
    struct gpugate_private_verdict info;

    if (scope_is_connected() &&
        gpugate_private_task_judge(false, &(struct gpugate_private_result){0}, &info) == 0)
        queue_time_update(&queued, info.waited_ms);
    return queued.total_ms;
}

static struct child_watch watch_for(const struct command_spec *spec)
{
    bool command = spec->role == SUPERVISE_COMMAND;

    return (struct child_watch){.timeout_ms = spec->options.timeout_ms,
                                .output = spec->output,
                                .queued_ms = command ? scope_queued_ms : task_queued_ms,
                                .on_interrupt = command ? scope_end_waits : NULL,
                                .on_tick = watch_task};
}

int attempt_command(const struct command_spec *spec, const struct child_watch *watch,
                    struct attempt *attempt)
{
    int rc = scope_run_child(spec, watch, &attempt->end);

    attempt->is_failure = attempt->end.wait_status || attempt->end.timed_out;
    attempt->outcome = attempt->is_failure ? GPUGATE_OUTCOME_FAILED : GPUGATE_OUTCOME_PASSED;
    if (attempt->is_failure && spec->output)
        attempt->text = output_text(spec->output);
    return rc;
}

static struct gpugate_private_result result_of(const struct command_spec *spec,
                                               const struct attempt *attempt)
{
    const struct child_end *end = &attempt->end;

    return (struct gpugate_private_result){.outcome = attempt->outcome,
                                           .failure = attempt->text,
                                           .is_final =
                                               end->timed_out || end->interrupted || !end->started,
                                           .is_cancelled = end->interrupted,
                                           .is_failure = attempt->is_failure && end->started,
                                           .parts_are_judged = attempt->parts_are_judged,
                                           .compile_ms = spec->compile_ms};
}

/* The history gets the outcome that the runner reports, unless the daemon has a finding. */
static void take_runners_outcome(struct gpugate_private_result *result)
{
    struct gpugate_private_verdict info;
    bool has_failed = result->outcome == GPUGATE_OUTCOME_FAILED;

    if (has_failed == result->is_failure || result->is_final)
        return;
    if (gpugate_private_task_judge(false, result, &info) == 0 && !info.again && !*info.advice)
        result->outcome = has_failed ? GPUGATE_OUTCOME_SKIPPED : GPUGATE_OUTCOME_FAILED;
}

/* True if the attempt is discarded. */
static bool judge(const struct command_spec *spec, const struct attempt *attempt,
                  struct supervise_result *result)
{
    struct gpugate_private_result reported = result_of(spec, attempt);
    struct gpugate_private_verdict info;

    if (!spec->is_batch && !result->was_retried && !spec->retry_of)
        take_runners_outcome(&reported);
    reported.is_failure &= !spec->is_batch;
    result->end = attempt->end;
    result->verdict = attempt->is_failure || attempt->end.interrupted ? GPUGATE_VERDICT_FAILED
                                                                      : GPUGATE_VERDICT_PASSED;
    if (gpugate_private_task_judge(true, &reported, &info) < 0)
        return false;
    scope_take_verdict(&info, result);
    return info.again;
}

/* Returns 1 if the attempt is discarded. */
static int run_attempt(const struct command_spec *spec, const struct admission *admission,
                       struct supervise_result *result)
{
    struct gpugate_private_task task = {.name = admission->name,
                                        .flags = admission->task_flags,
                                        .retry_of = result->reruns ? NULL : spec->retry_of};
    struct attempt attempt = {.outcome = GPUGATE_OUTCOME_FAILED, .is_failure = true};
    struct child_watch watch = watch_for(spec);
    struct child_env_undo pin = {0};
    char cause[ERROR_MESSAGE_MAX];
    int rc = gpugate_private_task_begin(&task, NULL);

    if (rc >= 0 && admission->has_gpus)
        rc = scope_admit(spec, &admission->request, &pin);
    if (rc >= 0)
        rc = (spec->attempt ? spec->attempt : attempt_command)(spec, &watch, &attempt);
    memcpy(cause, error_message(), sizeof cause);
    child_env_revert(&pin);

    bool again = judge(spec, &attempt, result);

    free(attempt.text);
    return rc < 0 ? error_set(rc, "%s", cause) : again;
}

static void admit_whole(const struct command_spec *spec, bool declared, struct admission *admission)
{
    const char *problem = spec->arguments[0] ? preload_check(spec->arguments[0]) : NULL;

    if (!problem)
        return;
    output_note(spec->output,
                "'%s' %s, so the gate cannot enter it and it gets the whole card; give --vram to "
                "share the card",
                spec->arguments[0], problem);
    admission->request.vram = "100%";
    admission->request.flags |= WIRE_REQUEST_OR_LESS | WIRE_REQUEST_BESIDE_FLOORS |
                                (declared ? 0 : WIRE_REQUEST_PROVISIONAL);
}

static int prepare(const struct command_spec *spec, struct admission *admission)
{
    const struct task_options *options = &spec->options;
    bool command = spec->role == SUPERVISE_COMMAND;
    bool declared = !command || options->vram || options->rerun || spec->name;
    unsigned flags = WIRE_LANE_OWNER | WIRE_LANE_ONE_SHOT;
    uint64_t lane;

    child_env_put_options(options);

    int gpu_count =
        scope_join(flags | (spec->role == SUPERVISE_TEST ? WIRE_LANE_USES_CPU : 0), &lane);

    if (gpu_count < 0)
        return gpu_count;
    if (spec->name)
        wire_bound_name(spec->name, admission->name);
    else
        ancestry_command_name(spec->arguments, admission->name, sizeof admission->name);
    if (options->rerun || (!command && !environment_flag(ENV_NO_RERUN)))
        admission->task_flags = GPUGATE_TASK_RERUNNABLE;
    if (declared && environment_flag(ENV_RETRY_ALONE) && !environment_flag(ENV_NO_RERUN))
        admission->task_flags |= WIRE_TASK_RETRIES;
    if (spec->leaves_server)
        admission->task_flags |= WIRE_TASK_LEAVES_SERVER;
    if (lane && declared)
        child_env_put_number(ENV_LANE, lane);
    if (spec->role == SUPERVISE_TEST)
        setenv(ENV_QUIET, "1", 1);
    admission->has_gpus = gpu_count > 0;
    admission->request = scope_request(spec, !lane);
    if (gpu_count && lane && !options->vram)
        admit_whole(spec, declared, admission);
    return 0;
}

static int64_t never_queued_ms(void)
{
    return 0;
}

static enum child_tick watch_nothing(bool interrupted)
{
    (void)interrupted;
    return CHILD_TICK_LATER;
}

static int run_ungated(const struct command_spec *spec, struct supervise_result *result)
{
    struct child_watch watch = {.timeout_ms = spec->options.timeout_ms,
                                .output = spec->output,
                                .queued_ms = never_queued_ms,
                                .on_tick = watch_nothing};
    struct attempt attempt = {0};
    int rc = (spec->attempt ? spec->attempt : attempt_command)(spec, &watch, &attempt);

    result->end = attempt.end;
    if (rc < 0 || attempt.is_failure || attempt.end.interrupted)
        result->verdict = GPUGATE_VERDICT_FAILED;
    free(attempt.text);
    return rc;
}

int supervise_task(const struct command_spec *spec, struct supervise_result *result)
{
    struct admission admission = {0};

    *result = (struct supervise_result){0};
    if (environment_flag(ENV_DISABLE))
        return run_ungated(spec, result);

    int rc = prepare(spec, &admission);

    while (rc >= 0 && (rc = run_attempt(spec, &admission, result)) > 0) {
        child_end_tree(spec->output);
        result->is_void = spec->is_batch;
        if (result->is_void)
            return 0;
        if (spec->before_rerun)
            spec->before_rerun();
        output_note(spec->output, "running the command again: %s",
                    result->verdict == GPUGATE_VERDICT_CROWDED_OUT
                        ? "that attempt did not have a fair chance"
                        : "it has failed, and is retried alone");
        result->reruns++;
    }
    return rc;
}
