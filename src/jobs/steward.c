#include "jobs/steward.h"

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
#include "supervise/setting.h"
#include "supervise/slot.h"
#include "util/clock.h"
#include "util/environment.h"
#include "util/must.h"

#define DOUBT_MS TIMER_MS(SIGTERM_GRACE, 3000)

struct steward {
    const char *folder;
    int jobs_fd, cwd_fd;
    int cpu_count;
    char **inherited; /* the environment as it came */
    char **working;   /* a copy, for one step to change */
    size_t environment_bytes;
    char *log_path;
    struct output output;
};

static void keep_environment(struct steward *steward)
{
    size_t count = 0;

    while (environ[count])
        count++;
    steward->environment_bytes = (count + 1) * sizeof *environ;
    steward->inherited =
        memcpy(must_calloc(1, steward->environment_bytes), environ, steward->environment_bytes);
    steward->working = must_calloc(1, steward->environment_bytes);
}

static int go_home(struct steward *steward)
{
    environ = memcpy(steward->working, steward->inherited, steward->environment_bytes);
    return fchdir(steward->cwd_fd) == 0 ? 0
                                        : error_system("cannot return to the submission's folder");
}

static int enter(const struct job *job)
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

static int read_job(const struct steward *steward, const struct steward_order *order,
                    json_t **object, struct job *job)
{
    size_t length = (size_t)order->length;
    char *line = must_calloc(length, 1);

    *object = pread(steward->jobs_fd, line, length, order->offset) == order->length
                  ? json_loadb(line, length, 0, NULL)
                  : NULL;
    free(line);
    if (job_read(*object, job) < 0 || !job->steps[order->step])
        return error_set(GPUGATE_ESTORE, "%s/jobs.jsonl has been changed", steward->folder);
    return 0;
}

static int compile(struct steward *steward, const struct job *job, char **arguments,
                   struct supervise_result *result)
{
    struct child_watch watch = {.timeout_ms = job->terms.timeout_ms, .output = &steward->output};

    setting_hide_gpus();

    int rc = child_run(arguments, &watch, &result->end);

    if (rc == 0 && result->end.wait_status)
        supervise_judge_compile(&steward->output, result);
    return rc;
}

static bool names_devices(const struct job *job)
{
    return json_object_get(job->env, "ROCR_VISIBLE_DEVICES") ||
           json_object_get(job->env, "HIP_VISIBLE_DEVICES") ||
           json_object_get(job->env, "CUDA_VISIBLE_DEVICES");
}

static int perform(struct steward *steward, const struct steward_order *order,
                   struct supervise_result *result)
{
    json_t *object;
    struct job job;
    int rc = read_job(steward, order, &object, &job);

    if (rc == 0 && (rc = enter(&job)) == 0) {
        char **arguments = job_arguments(&job, order->step);
        struct supervision supervision = {
            .role = SUPERVISE_STEP,
            .arguments = arguments,
            .name = job.name,
            .terms = job.terms,
            .output = &steward->output,
            .keeps_devices = names_devices(&job),
            .compile_ms = order->compile_ms,
        };

        rc = order->step == JOB_COMPILE ? compile(steward, &job, arguments, result)
                                        : supervise_task(&supervision, result);
        free(arguments);
    }
    json_decref(object);
    return rc;
}

static void tell_runner(const struct steward_report *report)
{
    send(STEWARD_FD, report, sizeof *report, MSG_NOSIGNAL);
}

static int await_slot(const struct steward *steward, const struct steward_order *order)
{
    struct slot_wish wish = {order->priority, (int64_t)order->job, order->step == JOB_RUN,
                             steward->cpu_count};
    uint64_t lane = 0;
    int rc = environment_flag(ENV_DISABLE)
                 ? 0
                 : gpugate_private_join(WIRE_LANE_OWNER | WIRE_LANE_ONE_SHOT, &lane);

    if (rc == 0 && lane)
        rc = slot_take(&wish);
    if (rc == 0)
        tell_runner(&(struct steward_report){.news = STEWARD_BEGAN, .unpooled = !lane});
    return rc;
}

/* By the journal and not by the path, which a later submission may have taken. */
static bool has_lost_folder(const struct steward *steward)
{
    struct stat journal;

    return steward->jobs_fd < 0 || (fstat(STEWARD_LOCK_FD, &journal) == 0 && !journal.st_nlink);
}

static bool may_have_been_stopped(const struct child_end *end)
{
    int status = end->wait_status;

    if (!status || end->interrupted)
        return false;
    return end->sigterm_unheeded ||
           (WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - 128) == SIGTERM;
}

/*
 * A service is stopped by a SIGTERM to each of its processes, in any order. A step that dies of it
 * has not failed, but only the runner's getting one too tells that from a step's own doing.
 */
static bool is_dismissed_soon(void)
{
    return poll(&(struct pollfd){.fd = STEWARD_FD, .events = POLLIN}, 1, DOUBT_MS) > 0;
}

/* False if it takes no more orders. */
static bool obey(struct steward *steward, const struct steward_order *order)
{
    struct steward_report report = {.news = STEWARD_ENDED};
    struct child_end *end = &report.result.end;
    int rc = go_home(steward);

    steward->log_path = submission_log_path(steward->folder, order->job);
    output_open(&steward->output, OUTPUT_LOGGED, steward->log_path);
    if (rc == 0)
        rc = await_slot(steward, order);
    report.lost_folder = has_lost_folder(steward);
    if (report.lost_folder)
        rc = error_set(GPUGATE_ESTORE, "the submission's folder, %s, was removed", steward->folder);
    report.unserved = rc < 0;
    if (rc == 0) {
        report.ms = -clock_now_ms();
        rc = perform(steward, order, &report.result);
        report.ms += clock_now_ms();
    }
    report.broken = rc < 0;
    report.unserved |= rc == GPUGATE_EDAEMON;
    if (report.broken)
        snprintf(report.result.advice, sizeof report.result.advice, "%s", error_message());
    else if (steward->output.error && !report.result.advice[0])
        snprintf(report.result.advice, sizeof report.result.advice, "its log is incomplete: %s",
                 strerror(steward->output.error));

    /* What a step that passed has left running may be a server that later jobs need. */
    report.has_leftovers = child_has_leftovers();
    if (report.has_leftovers && (end->wait_status || end->interrupted)) {
        child_end_tree(&steward->output);
        report.has_leftovers = false;
    }
    if (may_have_been_stopped(end))
        end->interrupted = is_dismissed_soon();
    tell_runner(&report);
    if (report.has_leftovers) {
        slot_release();
        child_await_leftovers(&steward->output);
    }
    output_close(&steward->output);
    free(steward->log_path);
    return !report.has_leftovers && !end->interrupted;
}

int steward_serve(const char *folder)
{
    static struct steward steward;
    char *jobs = must_format("%s/jobs.jsonl", folder);
    struct steward_order order;

    prctl(PR_SET_PDEATHSIG, SIGTERM);
    child_heed_only(getppid());
    child_tie_commands();
    prctl(PR_SET_NAME, "gpugate-steward");
    steward.folder = folder;
    steward.jobs_fd = open(jobs, O_RDONLY | O_CLOEXEC);

    bool unreadable = steward.jobs_fd < 0 && errno != ENOENT; /* obey() reports that one */

    steward.cwd_fd = open(".", O_PATH | O_CLOEXEC);
    steward.cpu_count = host_cpu_count("");
    free(jobs);
    if (unreadable || steward.cwd_fd < 0 || fcntl(STEWARD_FD, F_SETFD, FD_CLOEXEC) < 0 ||
        fcntl(STEWARD_LOCK_FD, F_SETFD, FD_CLOEXEC) < 0)
        return error_system("only a submission's runner can start a steward");
    keep_environment(&steward);
    while (recv(STEWARD_FD, &order, sizeof order, 0) == sizeof order) {
        if (order.rest)
            slot_release();
        else if (!obey(&steward, &order))
            break;
    }
    return 0;
}
