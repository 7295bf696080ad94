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

/* True if the attempt is discarded. */
static bool judge(const struct command_spec *spec, bool ran, struct supervise_result *result)
{
    const struct child_end *end = &result->end;
    bool cut_short = end->timed_out || end->interrupted;
    bool passed = ran && !cut_short && end->wait_status == 0;
    char *text = ran && !passed && spec->output ? output_text(spec->output) : NULL;
    struct gpugate_private_result attempt = {.outcome = passed ? GPUGATE_OUTCOME_PASSED
                                                               : GPUGATE_OUTCOME_FAILED,
                                             .failure = text,
                                             .is_final = cut_short || !ran,
                                             .compile_ms = spec->compile_ms};
    struct gpugate_private_verdict info;
    bool judged = gpugate_private_task_judge(true, &attempt, &info) == 0;

    free(text);
    result->verdict = passed ? GPUGATE_VERDICT_PASSED : GPUGATE_VERDICT_FAILED;
    if (judged)
        scope_take_verdict(&info, result);
    return judged && info.again;
}

/* Returns 1 if the attempt is discarded. */
static int run_attempt(const struct command_spec *spec, const struct admission *admission,
                       struct supervise_result *result)
{
    struct child_watch watch = watch_for(spec);
    struct child_env_undo pin = {0};
    char cause[ERROR_MESSAGE_MAX];
    int rc = gpugate_private_task_begin(
        &(struct gpugate_private_task){.name = admission->name, .flags = admission->task_flags},
        NULL);

    if (rc >= 0 && admission->has_gpus)
        rc = scope_admit(spec, &admission->request, &pin);
    if (rc >= 0)
        rc = scope_run_child(spec, &watch, &result->end);
    memcpy(cause, error_message(), sizeof cause);
    child_env_revert(&pin);

    bool again = judge(spec, rc == 0, result);

    return rc < 0 ? error_set(rc, "%s", cause) : again;
}

static void admit_whole(const struct command_spec *spec, bool declared, struct admission *admission)
{
    const char *problem = preload_check(spec->arguments[0]);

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

static int run_ungated(const struct command_spec *spec, struct supervise_result *result)
{
    struct child_watch watch = {.timeout_ms = spec->options.timeout_ms, .output = spec->output};
    const struct child_end *end = &result->end;
    int rc = child_run(spec->arguments, &watch, &result->end);

    if (rc < 0 || end->wait_status || end->timed_out || end->interrupted)
        result->verdict = GPUGATE_VERDICT_FAILED;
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
        if (spec->before_rerun)
            spec->before_rerun();
        output_note(spec->output,
                    "running the command again: that attempt did not have a fair chance");
        result->reruns++;
    }
    return rc;
}
