/* What each task of a Slurm array runs. The exit status is 0 if the whole shard is reported. */
#include <signal.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/export.h"
#include "cli/snapshot.h"
#include "slurm/node.h"
#include "slurm/shard_jobs.h"
#include "util/clock.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/files.h"
#include "util/json_get.h"
#include "util/log.h"

#define DAEMON_EXIT_WAIT_MS TIMER_MS(NODE_DAEMON, 2000)

static void begin_history(const struct spool *spool)
{
    struct trace trace;

    if (trace_load(spool_path(spool, "history.jsonl").text, &trace) < 0 ||
        export_restore(&trace, spool->project) < 0)
        log_line("%s", error_message());
    trace_free(&trace);
}

static void send_history(const struct shard_run *attempt, int64_t since_ms)
{
    struct trace trace = {0};
    int rc = export_fetch(&(struct export_filter){attempt->spool.project, "", false}, &trace);

    trace_keep_since(&trace, since_ms);
    if (rc < 0 || trace_write(&trace, shard_run_path(attempt, "history.jsonl").text) < 0)
        log_line("%s", error_message());
    trace_free(&trace);
}

static int connect_daemon(void)
{
    json_t *status = NULL;
    int rc = snapshot_take(&status);
    const json_t *gpu = json_array_get(json_object_get(status, "gpus"), 0);

    if (gpu && !json_get_equals(gpu, "backend", "nvml"))
        node_adapt_to_amd();
    json_decref(status);
    return rc;
}

/* The node's private daemon is ended, or it would outlive the allocation. */
static void end_daemon(void)
{
    json_t *status = NULL;

    snapshot_take(&status);

    const json_t *daemon = json_object_get(status, "daemon");
    pid_t pid = (pid_t)json_get_number(daemon, "pid");
    int64_t deadline_ms = clock_now_ms() + DAEMON_EXIT_WAIT_MS;

    if (pid > 0 && kill(pid, SIGTERM) == 0)
        while (access(json_get_text(daemon, "socket"), F_OK) == 0 && clock_now_ms() < deadline_ms)
            clock_sleep_ms(10);
    json_decref(status);
}

/* History is sent even if the shard is stopped, because the next split needs it most then. */
static int work(struct shard_run *attempt, const struct node *node)
{
    bool is_gated = !environment_flag(ENV_DISABLE);
    int rc = is_gated ? connect_daemon() : 0;

    if (rc < 0)
        return rc;
    if (is_gated)
        begin_history(&attempt->spool);

    int64_t began_ms = clock_wall_ms();

    rc = attempt->spool.is_command ? shard_run_command(attempt) : shard_jobs_run(attempt);
    shard_run_flush(attempt);
    if (is_gated && (rc == 0 || shard_run_is_stopped()))
        send_history(attempt, began_ms);
    if (is_gated && node->has_own_daemon)
        end_daemon();
    return rc;
}

static int run(const struct cli_arguments *arguments)
{
    struct shard_run attempt = {0};
    struct node node = {0};

    if (!arguments->operand_count)
        return error_set(GPUGATE_EINVAL, "only `--slurm` can start an outpost");

    int rc = shard_run_open(&attempt, arguments->operands[0]);

    if (rc == 0 && (rc = node_enter(&node, &attempt.spool)) == 0) {
        rc = work(&attempt, &node);
        files_remove_tree(node.state_folder);
    }
    if (shard_run_is_stopped())
        rc = EXIT_FAILURE;
    else if (rc == 0)
        rc = files_put(shard_run_path(&attempt, "done").text, "");
    free(node.state_folder);
    shard_run_close(&attempt);
    return rc;
}

const struct cli_command cli_slurm_task = {
    .name = "outpost",
    .operands = "SPOOL",
    .summary = "Run one shard of a submission, inside a Slurm allocation",
    .operands_max = 1,
    .internal = true,
    .run = run,
};
