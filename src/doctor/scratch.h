/*
 * A daemon of the doctor's own, so that a test makes nobody else wait. The user's
 * daemon is only asked to set aside what the test takes.
 */
#pragma once

#include "client/address.h"
#include "client/private.h"
#include "doctor/checks.h"

#define FIX_LATER "run `gpugate doctor` again when `gpugate status` shows room"

struct scratch {
    struct checks *checks;
    const json_t *gpu;
    const char *id;
    char *folder;
    struct address address;
    struct timed_child claim, daemon;
};

/*
 * Takes the first GPU that this environment sees and for which `claim`, given the scratch in a
 * child, succeeds. Returns its answer; if there is none, reports that the check was not run.
 */
json_t *scratch_choose_gpu(struct scratch *scratch, timed_child_function *claim);

/* Starts the daemon, and reports a failure. Takes `settings`, and adds the back end to them. */
bool scratch_start(struct scratch *scratch, json_t *settings);
void scratch_report_no_start(const struct scratch *scratch, enum child_failure failure);
void scratch_end(struct scratch *scratch);

/* The functions below are for timed children. */

/* Requests of whichever daemon is in use. Returns an empty object if that is granted. */
json_t *scratch_request(const struct scratch *scratch, enum wire_kind kind, unsigned flags,
                        int64_t bytes);

/* Requests of the user's daemon, but only if that needs no wait. */
json_t *scratch_claim(const struct scratch *scratch, enum wire_kind kind, int64_t bytes);

void scratch_use(const struct scratch *scratch);
json_t *scratch_fetch_status(const void *scratch);

/* Becomes `gpugate probe` on the GPU. `hold_size` may be NULL. Returns only on failure. */
json_t *scratch_exec_probe(const struct scratch *scratch, bool gated, const char *hold_size);

/* How many requests, of any kind with NULL, have waited too long for it to be a passing delay. */
int scratch_count_waiters(const json_t *status, const char *kind);
