#include "gtest/spread.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "supervise/child_env.h"
#include "supervise/scope.h"
#include "supervise/tree.h"
#include "supervise/watch.h"
#include "util/files.h"
#include "util/spawn.h"
#include "util/xalloc.h"

#define WATCH_EVERY_MS 200

struct job {
    pid_t pid; /* 0 while it is free */
    struct batch *batch;
};

struct spread {
    const struct gtest_run *run;
    struct results *results;
    struct job *jobs;
    int running;
    sigset_t awaited, mask_before;
    int stop_signal;
    int rc; /* the first failure, whose message is kept here */
    char failure[ERROR_MESSAGE_MAX];
};

static struct path stem_of(const struct spread *spread, const struct job *job)
{
    return path_format("%s/%d", spread->run->folder, (int)(job - spread->jobs));
}

static void stop(struct spread *spread, int rc)
{
    if (!spread->rc && !spread->stop_signal) {
        spread->rc = rc;
        memcpy(spread->failure, error_message(), sizeof spread->failure);
    }
    for (int i = 0; i < spread->run->jobs; i++)
        if (spread->jobs[i].pid)
            kill(spread->jobs[i].pid, SIGTERM);
}

static void start(struct spread *spread, struct job *job)
{
    job->batch = CONTAINER_OF(list_shift(&spread->results->queue), struct batch, link);

    pid_t pid = spawn_fork(0, NULL, 0);

    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        sigprocmask(SIG_SETMASK, &spread->mask_before, NULL);
        run_batch(spread->run, job->batch, stem_of(spread, job).text);
        _exit(0);
    }
    if (pid < 0) {
        batch_free(job->batch);
        stop(spread, error_system("cannot start a process"));
        return;
    }
    job->pid = pid;
    spread->running++;
}

static bool may_start(const struct spread *spread)
{
    return !spread->rc && !spread->stop_signal && !list_empty(&spread->results->queue) &&
           !results_end_the_run(spread->results, spread->run);
}

/* Reaps any orphans too. */
static void reap(struct spread *spread)
{
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;) {
        for (struct job *job = spread->jobs; job < spread->jobs + spread->run->jobs; job++) {
            if (job->pid != pid)
                continue;
            job->pid = 0;
            spread->running--;

            int rc =
                results_take(spread->results, spread->run, job->batch, stem_of(spread, job).text);

            batch_free(job->batch);
            if (rc < 0)
                stop(spread, rc);
        }
    }
}

static void block_signals(struct spread *spread)
{
    static const int stopping[] = {SIGHUP, SIGINT, SIGPIPE, SIGTERM};
    struct sigaction action;

    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&spread->awaited);
    sigaddset(&spread->awaited, SIGCHLD);
    for (size_t i = 0; i < COUNT_OF(stopping); i++)
        if (sigaction(stopping[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&spread->awaited, stopping[i]);
    sigprocmask(SIG_BLOCK, &spread->awaited, &spread->mask_before);
}

static void await_event(struct spread *spread)
{
    int number = sigtimedwait(&spread->awaited, NULL,
                              &(struct timespec){.tv_nsec = WATCH_EVERY_MS * 1000000L});

    if (number > 0 && number != SIGCHLD) {
        spread->stop_signal = number;
        stop(spread, 0);
    } else if (number < 0 && watch_runner(false) == CHILD_TICK_END) {
        stop(spread, error_set(GPUGATE_EDAEMON, "the daemon does not answer; is it stopped?"));
    }
    reap(spread);
}

int spread_cases(const struct gtest_run *run, struct results *results, int *stop_signal)
{
    struct spread spread = {run, results, .jobs = xcalloc((size_t)run->jobs, sizeof(struct job))};

    list_init(&results->queue);
    batches_plan(run->cases, run->jobs, &results->queue);
    fflush(stdout);
    tree_adopt_orphans();
    child_env_publish();
    block_signals(&spread);
    scope_hurry(true);
    while (spread.running || may_start(&spread)) {
        for (int i = 0; i < run->jobs && may_start(&spread); i++)
            if (!spread.jobs[i].pid)
                start(&spread, &spread.jobs[i]);
        await_event(&spread);
    }
    scope_hurry(spread.stop_signal);
    sigprocmask(SIG_SETMASK, &spread.mask_before, NULL);
    LIST_EACH (struct batch, batch, &results->queue)
        batch_free(batch);
    free(spread.jobs);
    *stop_signal = spread.stop_signal;
    return spread.rc < 0 && !spread.stop_signal ? error_set(spread.rc, "%s", spread.failure) : 0;
}
