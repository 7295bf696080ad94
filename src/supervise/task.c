/* A command as one task: its admission, its attempts and its verdict. */
#include "client/lineage.h"
#include "client/private.h"
#include "client/state.h"
#include "supervise/patrol.h"
#include "supervise/program.h"
#include "supervise/run.h"
#include "supervise/setting.h"
#include "supervise/supervise.h"
#include "util/environment.h"

struct admission {
    char name[WIRE_NAME_MAX + 1];
    unsigned task_flags;
    struct gpugate_private_wish wish;
    bool has_gpus;
};

/* A restarted daemon counts from 0 again. */
static int64_t task_queued_ms(void)
{
    static int64_t total_ms, last_ms;
    struct gpugate_private_judgement judgement;

    if (run_is_connected() &&
        gpugate_private_task_judge(false, &(struct gpugate_private_ending){0}, &judgement) == 0) {
        total_ms += judgement.waited_ms - (judgement.waited_ms >= last_ms ? last_ms : 0);
        last_ms = judgement.waited_ms;
    }
    return total_ms;
}

static struct child_watch watch_for(const struct supervision *supervision)
{
    bool command = supervision->role == SUPERVISE_COMMAND;

    return (struct child_watch){.timeout_ms = supervision->terms.timeout_ms,
                                .output = supervision->output,
                                .queued_ms = command ? run_queued_ms : task_queued_ms,
                                .on_interrupt = command ? run_end_waits : NULL,
                                .on_tick = patrol_task};
}

/* True if the attempt is discarded. */
static bool judge(const struct supervision *supervision, bool ran, struct supervise_result *result)
{
    const struct child_end *end = &result->end;
    bool cut_short = end->timed_out || end->interrupted;
    bool passed = ran && !cut_short && end->wait_status == 0;
    char *text = ran && !passed && supervision->output ? output_text(supervision->output) : NULL;
    struct gpugate_private_ending ending = {.outcome = passed ? GPUGATE_OUTCOME_PASSED
                                                              : GPUGATE_OUTCOME_FAILED,
                                            .failure = text,
                                            .is_final = cut_short || !ran,
                                            .compile_ms = supervision->compile_ms};
    struct gpugate_private_judgement judgement;
    bool judged = gpugate_private_task_judge(true, &ending, &judgement) == 0;

    free(text);
    result->verdict = passed ? GPUGATE_VERDICT_PASSED : GPUGATE_VERDICT_FAILED;
    if (judged)
        run_take_judgement(&judgement, result);
    return judged && judgement.again;
}

/* Returns 1 if the attempt is discarded. */
static int run_attempt(const struct supervision *supervision, const struct admission *admission,
                       struct supervise_result *result)
{
    struct child_watch watch = watch_for(supervision);
    struct setting_undo pin = {0};
    char cause[ERROR_MESSAGE_MAX];
    int rc = gpugate_private_task_begin(admission->name, admission->task_flags);

    if (rc >= 0 && admission->has_gpus)
        rc = run_admit(supervision, &admission->wish, &pin);
    if (rc >= 0)
        rc = child_run(supervision->arguments, &watch, &result->end);
    memcpy(cause, error_message(), sizeof cause);
    setting_revert(&pin);

    bool again = judge(supervision, rc == 0, result);

    return rc < 0 ? error_set(rc, "%s", cause) : again;
}

static void admit_whole(const struct supervision *supervision, bool declared,
                        struct admission *admission)
{
    const char *obstacle = program_obstacle(supervision->arguments[0]);

    if (!obstacle)
        return;
    output_note(supervision->output,
                "'%s' %s, so the gate cannot enter it and it gets the whole card; give --vram to "
                "share the card",
                supervision->arguments[0], obstacle);
    admission->wish.vram = "100%";
    admission->wish.flags |= WIRE_REQUEST_OR_LESS | WIRE_REQUEST_BESIDE_FLOORS |
                             (declared ? 0 : WIRE_REQUEST_PROVISIONAL);
}

static int prepare(const struct supervision *supervision, struct admission *admission)
{
    const struct terms *terms = &supervision->terms;
    bool command = supervision->role == SUPERVISE_COMMAND;
    bool declared = !command || terms->vram || terms->rerun || supervision->name;
    unsigned flags = WIRE_LANE_OWNER | WIRE_LANE_ONE_SHOT;
    uint64_t lane;

    setting_put_terms(terms);

    int rc = gpugate_private_join(
        flags | (supervision->role == SUPERVISE_TEST ? WIRE_LANE_USES_CPU : 0), &lane);
    int gpu_count = rc < 0 ? rc : run_count_gpus();

    if (gpu_count < 0)
        return gpu_count;
    if (gpu_count && (rc = setting_add_gate()) < 0)
        return rc;
    if (supervision->name)
        state_bound_name(supervision->name, admission->name);
    else
        lineage_command_name(supervision->arguments, admission->name, sizeof admission->name);
    if (terms->rerun || (!command && !environment_flag(ENV_NO_RERUN)))
        admission->task_flags = GPUGATE_TASK_RERUNNABLE;
    if (lane && declared)
        setting_put_number(ENV_LANE, lane);
    if (supervision->role == SUPERVISE_TEST)
        setenv(ENV_QUIET, "1", 1);
    admission->has_gpus = gpu_count > 0;
    admission->wish = run_wish(supervision, !lane);
    if (gpu_count && lane && !terms->vram)
        admit_whole(supervision, declared, admission);
    return 0;
}

static int run_ungated(const struct supervision *supervision, struct supervise_result *result)
{
    struct child_watch watch = {.timeout_ms = supervision->terms.timeout_ms,
                                .output = supervision->output};
    const struct child_end *end = &result->end;
    int rc = child_run(supervision->arguments, &watch, &result->end);

    if (rc < 0 || end->wait_status || end->timed_out || end->interrupted)
        result->verdict = GPUGATE_VERDICT_FAILED;
    return rc;
}

int supervise_task(const struct supervision *supervision, struct supervise_result *result)
{
    struct admission admission = {0};

    *result = (struct supervise_result){0};
    if (environment_flag(ENV_DISABLE))
        return run_ungated(supervision, result);

    int rc = prepare(supervision, &admission);

    while (rc >= 0 && (rc = run_attempt(supervision, &admission, result)) > 0) {
        child_end_tree(supervision->output);
        if (supervision->before_rerun)
            supervision->before_rerun();
        output_note(supervision->output,
                    "running the command again: that attempt did not have a fair chance");
        result->reruns++;
    }
    return rc;
}
