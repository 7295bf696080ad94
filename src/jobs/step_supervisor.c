#include "jobs/step_supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/private.h"
#include "config/host.h"
#include "jobs/submission.h"
#include "supervise/child_env.h"
#include "supervise/slot.h"
#include "util/clock.h"
#include "util/environment.h"
#include "util/files.h"
#include "util/visible_devices.h"
#include "util/xalloc.h"

#define SIGTERM_WAIT_MS TIMER_MS(SIGTERM_GRACE, 3000)

struct supervisor {
    const char *folder;
    int jobs_fd, cwd_fd;
    int cpu_count;
    char **inherited; /* the environment as it came */
    char **working;   /* a copy, for one step to change */
    size_t environment_bytes;
    struct path log_path;
    struct output output;
};

static void keep_environment(struct supervisor *supervisor)
{
    size_t count = 0;

    while (environ[count])
        count++;
    supervisor->environment_bytes = (count + 1) * sizeof *environ;
    supervisor->inherited =
        memcpy(xcalloc(1, supervisor->environment_bytes), environ, supervisor->environment_bytes);
    supervisor->working = xcalloc(1, supervisor->environment_bytes);
}

static int reset_environment(struct supervisor *supervisor)
{
    environ = memcpy(supervisor->working, supervisor->inherited, supervisor->environment_bytes);
    return fchdir(supervisor->cwd_fd) == 0
               ? 0
               : error_system("cannot return to the submission's folder");
}

static int enter_job(const struct job *job)
{
    const char *name;
    const json_t *value;

    if (job->cwd && chdir(job->cwd) < 0)
        return error_system("cannot enter \"cwd\" %s", job->cwd);

    char *folder = getcwd(NULL, 0);

    if (folder)
        setenv("PWD", folder, 1);
    free(folder);
    json_object_foreach ((json_t *)job->env, name, value) {
        if (json_is_null(value))
            unsetenv(name);
        else
            setenv(name, json_string_value(value), 1);
    }
    return 0;
}

static int read_job(const struct supervisor *supervisor, const struct step_order *order,
                    json_t **object, struct job *job)
{
    size_t length = (size_t)order->length;
    char *line = xcalloc(length, 1);

    *object = pread(supervisor->jobs_fd, line, length, order->offset) == order->length
                  ? json_loadb(line, length, 0, NULL)
                  : NULL;
    free(line);
    if (job_read(*object, job) < 0 || !job->steps[order->step])
        return error_set(GPUGATE_ESTORE, "%s/jobs.jsonl has been changed", supervisor->folder);
    return 0;
}

static int compile(struct supervisor *supervisor, const struct job *job, char **arguments,
                   struct supervise_result *result)
{
    struct child_watch watch = {.timeout_ms = job->options.timeout_ms,
                                .output = &supervisor->output};

    child_env_hide_gpus();

    int rc = child_run(arguments, &watch, &result->end);

    if (rc == 0 && result->end.wait_status)
        supervise_judge_compile(&supervisor->output, result);
    return rc;
}

static bool names_visible_gpus(const struct job *job)
{
    return json_object_get(job->env, ENV_ROCR_VISIBLE) ||
           json_object_get(job->env, ENV_HIP_VISIBLE) ||
           json_object_get(job->env, ENV_CUDA_VISIBLE);
}

static int run_step(struct supervisor *supervisor, const struct step_order *order,
                    struct supervise_result *result)
{
    json_t *object;
    struct job job;
    int rc = read_job(supervisor, order, &object, &job);

    if (rc == 0 && (rc = enter_job(&job)) == 0) {
        char **arguments = job_arguments(&job, order->step);
        struct command_spec spec = {
            .role = SUPERVISE_STEP,
            .arguments = arguments,
            .name = job.name,
            .options = job.options,
            .output = &supervisor->output,
            .keeps_visible_gpus = names_visible_gpus(&job),
            .compile_ms = order->compile_ms,
        };

        rc = order->step == JOB_COMPILE ? compile(supervisor, &job, arguments, result)
                                        : supervise_task(&spec, result);
        free(arguments);
    }
    json_decref(object);
    return rc;
}

static void tell_runner(const struct step_report *report)
{
    send(STEP_SUPERVISOR_FD, report, sizeof *report, MSG_NOSIGNAL);
}

static int await_slot(const struct supervisor *supervisor, const struct step_order *order)
{
    struct slot_request wanted = {order->priority, (int64_t)order->job, order->step == JOB_RUN,
                                  supervisor->cpu_count};
    uint64_t lane = 0;
    int rc = environment_flag(ENV_DISABLE)
                 ? 0
                 : gpugate_private_join(WIRE_LANE_OWNER | WIRE_LANE_ONE_SHOT, &lane);

    if (rc == 0 && lane)
        rc = slot_take(&wanted);
    if (rc == 0)
        tell_runner(&(struct step_report){.event = STEP_BEGAN, .unpooled = !lane});
    return rc;
}

/* The open journal is checked, because a later submission may have taken the folder's path. */
static bool has_lost_folder(const struct supervisor *supervisor)
{
    struct stat journal;

    return supervisor->jobs_fd < 0 ||
           (fstat(STEP_SUPERVISOR_LOCK_FD, &journal) == 0 && !journal.st_nlink);
}

static bool may_have_been_stopped(const struct child_end *end)
{
    int status = end->wait_status;

    if (!status || end->interrupted)
        return false;
    return end->sigterm_ignored ||
           (WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - 128) == SIGTERM;
}

/*
 * A step that dies of SIGTERM has not failed if the runner soon dismisses its supervisor. A service
 * is stopped by a SIGTERM to each of its processes, in any order.
 */
static bool is_dismissed_soon(void)
{
    return poll(&(struct pollfd){.fd = STEP_SUPERVISOR_FD, .events = POLLIN}, 1, SIGTERM_WAIT_MS) >
           0;
}

/* False if the supervisor takes no more orders. */
static bool run_order(struct supervisor *supervisor, const struct step_order *order)
{
    struct step_report report = {.event = STEP_ENDED};
    struct child_end *end = &report.result.end;
    int rc = reset_environment(supervisor);

    supervisor->log_path = submission_log_path(supervisor->folder, order->job);
    output_open(&supervisor->output, OUTPUT_LOGGED, supervisor->log_path.text);
    if (rc == 0)
        rc = await_slot(supervisor, order);
    report.lost_folder = has_lost_folder(supervisor);
    if (report.lost_folder)
        rc = error_set(GPUGATE_ESTORE, "the submission's folder, %s, was removed",
                       supervisor->folder);
    report.not_started = rc < 0;
    if (rc == 0) {
        report.ms = -clock_now_ms();
        rc = run_step(supervisor, order, &report.result);
        report.ms += clock_now_ms();
    }
    report.own_failure = rc < 0;
    report.not_started |= rc == GPUGATE_EDAEMON;
    if (report.own_failure)
        snprintf(report.result.advice, sizeof report.result.advice, "%s", error_message());
    else if (supervisor->output.error && !report.result.advice[0])
        snprintf(report.result.advice, sizeof report.result.advice, "its log is incomplete: %s",
                 strerror(supervisor->output.error));

    /* Only a passed step's leftovers stay, because they may be a server that later jobs need. */
    report.has_leftovers = child_has_leftovers();
    if (report.has_leftovers && (end->wait_status || end->interrupted)) {
        child_end_tree(&supervisor->output);
        report.has_leftovers = false;
    }
    if (may_have_been_stopped(end))
        end->interrupted = is_dismissed_soon();
    tell_runner(&report);
    if (report.has_leftovers) {
        slot_release();
        child_await_leftovers(&supervisor->output);
    }
    output_close(&supervisor->output);
    return !report.has_leftovers && !end->interrupted;
}

int step_supervisor_serve(const char *folder)
{
    static struct supervisor supervisor;
    struct step_order order;

    prctl(PR_SET_PDEATHSIG, SIGTERM);
    child_serve_runner(getppid());
    prctl(PR_SET_NAME, "gpugate-steward");
    supervisor.folder = folder;
    supervisor.jobs_fd = open(path_format("%s/jobs.jsonl", folder).text, O_RDONLY | O_CLOEXEC);

    bool unreadable = supervisor.jobs_fd < 0 && errno != ENOENT; /* for run_order() to report */

    supervisor.cwd_fd = open(".", O_PATH | O_CLOEXEC);
    supervisor.cpu_count = host_cpu_count("");
    if (unreadable || supervisor.cwd_fd < 0 || fcntl(STEP_SUPERVISOR_FD, F_SETFD, FD_CLOEXEC) < 0 ||
        fcntl(STEP_SUPERVISOR_LOCK_FD, F_SETFD, FD_CLOEXEC) < 0)
        return error_system("only a submission's runner can start a steward");
    keep_environment(&supervisor);
    while (recv(STEP_SUPERVISOR_FD, &order, sizeof order, 0) == sizeof order) {
        if (order.release_slot)
            slot_release();
        else if (!run_order(&supervisor, &order))
            break;
    }
    return 0;
}
