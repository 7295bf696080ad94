/* The daemon that this user's commands would reach. */
#include "doctor/checks.h"

static const struct fixes daemon_fixes = {
    .error = "repair that; its log is in ~/.local/state/gpugate, or for the system's in "
             "`journalctl -u gpugate`",
    .crash = FIX_REPORT,
    .timeout = "the daemon is stopped or stuck: end it with `kill -KILL` and its pid, or for the "
               "system's, `sudo systemctl restart gpugate.service`; " FIX_SLOW,
};

/* The daemon's facts, less the lanes, which name people's tasks, and the UUIDs. */
static json_t *ask(const void *unused)
{
    json_t *status = checks_fetch_status();
    json_t *facts = json_object_get(status, "daemon");

    (void)unused;
    JSON_EACH (i, gpu, json_object_get(status, "gpus"))
        json_object_del(gpu, "uuid");
    json_object_set(facts, "gpus", json_object_get(status, "gpus"));
    json_object_set(facts, "trouble", json_object_get(status, "trouble"));
    return facts;
}

static void check_gpu(struct checks *checks, const json_t *gpu)
{
    if (json_get_equals(gpu, "health", "quarantined"))
        checks_report(checks, LEVEL_FAILURE,
                      "reset the card, or reboot; it returns by itself when a probe passes",
                      "%s is quarantined: %s", json_get_text(gpu, "id"),
                      json_get_text(gpu, "trouble"));
    if (!json_get_flag(json_array_get(json_object_get(gpu, "heaps"), 0), "readable"))
        checks_report(checks, LEVEL_FAILURE, "see the daemon's log, and what `sudo dmesg` says",
                      "it can no longer read the use of %s, and so grants nothing there: %s",
                      json_get_text(gpu, "id"), json_get_text(gpu, "trouble"));
}

void check_daemon(struct checks *checks)
{
    const json_t *daemon = checks->daemon = timed_child_run(ask, NULL, checks->timeout_ms);
    const json_t *gpus = json_object_get(daemon, "gpus");
    const char *trouble = json_get_text(daemon, "trouble");
    bool private = json_get_flag(daemon, "private");
    const char *restart = private
                              ? "end it with `kill` and its pid; the next command starts another"
                              : "restart it: `sudo systemctl restart gpugate.service`";

    if (!daemon) {
        checks_report(checks, LEVEL_FAILURE, fixes_choose(&daemon_fixes, timed_child_failure()),
                      "no daemon serves you: %s", error_message());
        return;
    }
    checks_report(checks, LEVEL_OK, NULL, "a %s daemon, pid %d, answers at %s",
                  private ? "private" : "shared", (int)json_get_number(daemon, "pid"),
                  json_get_text(daemon, "socket"));
    if (private)
        checks_report(checks, LEVEL_NOTE,
                      "if others use these GPUs, share one queue: "
                      "`sudo systemctl enable --now gpugate.socket`",
                      "it sees other users' work only as foreign use");
    if (!json_get_equals(daemon, "version", GPUGATE_VERSION))
        checks_report(checks, LEVEL_WARNING, restart,
                      "it is version %s, and this program is " GPUGATE_VERSION,
                      json_get_text(daemon, "version"));
    JSON_EACH (i, item, checks->gpus)
        if (!checks_gpu_in(gpus, json_get_text(item, "id")))
            checks_report(checks, LEVEL_FAILURE, restart, "it does not know %s%s%s",
                          json_get_text(item, "id"), *trouble ? ": " : "", trouble);
    JSON_EACH (i, item, gpus)
        check_gpu(checks, item);
}
