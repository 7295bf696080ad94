/* The daemon that this user's commands would reach. */
#include "doctor/exam.h"

/* Without the lanes, which name people's tasks, and the UUIDs. */
static json_t *ask(const void *unused)
{
    json_t *status = exam_fetch_status();
    json_t *facts = json_object_get(status, "daemon");
    json_t *gpu;
    size_t i;

    (void)unused;
    json_array_foreach (json_object_get(status, "gpus"), i, gpu)
        json_object_del(gpu, "uuid");
    json_object_set(facts, "gpus", json_object_get(status, "gpus"));
    json_object_set(facts, "trouble", json_object_get(status, "trouble"));
    return facts;
}

static void check_gpu(struct exam *exam, const json_t *gpu)
{
    if (document_is(gpu, "health", "quarantined"))
        exam_find(exam, LEVEL_FAILURE,
                  "reset the card, or reboot; it returns by itself when a probe passes",
                  "%s is quarantined: %s", document_text(gpu, "id"), document_text(gpu, "trouble"));
    if (!document_flag(json_array_get(json_object_get(gpu, "heaps"), 0), "readable"))
        exam_find(exam, LEVEL_FAILURE, "see the daemon's log, and what `sudo dmesg` says",
                  "it can no longer read the use of %s, and so grants nothing there",
                  document_text(gpu, "id"));
}

void liaison_check(struct exam *exam)
{
    const json_t *daemon = exam->daemon = errand_run(ask, NULL, exam->patience_ms);
    const json_t *gpus = json_object_get(daemon, "gpus");
    const char *trouble = document_text(daemon, "trouble");
    bool private = document_flag(daemon, "private");
    const char *restart = private
                              ? "end it with `kill` and its pid; the next command starts another"
                              : "restart it: `sudo systemctl restart gpugate.service`";
    const json_t *item;
    size_t i;

    if (!daemon) {
        exam_find(exam, LEVEL_FAILURE,
                  "repair that; its log is in ~/.local/state/gpugate, or for the system's in "
                  "`journalctl -u gpugate`",
                  "no daemon serves you: %s", error_message());
        return;
    }
    exam_find(exam, LEVEL_OK, NULL, "a %s daemon, pid %d, answers at %s",
              private ? "private" : "shared", (int)document_number(daemon, "pid"),
              document_text(daemon, "socket"));
    if (private)
        exam_find(exam, LEVEL_NOTE,
                  "if others use these GPUs, share one queue: "
                  "`sudo systemctl enable --now gpugate.socket`",
                  "it sees other users' work only as foreign use");
    if (!document_is(daemon, "version", GPUGATE_VERSION))
        exam_find(exam, LEVEL_WARNING, restart,
                  "it is version %s, and this program is " GPUGATE_VERSION,
                  document_text(daemon, "version"));
    json_array_foreach (exam->cards, i, item)
        if (!exam_card_in(gpus, document_text(item, "id")))
            exam_find(exam, LEVEL_FAILURE, restart, "it does not know %s%s%s",
                      document_text(item, "id"), *trouble ? ": " : "", trouble);
    json_array_foreach (gpus, i, item)
        check_gpu(exam, item);
}
