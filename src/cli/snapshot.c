#include "cli/snapshot.h"

#include "cli/cli.h"
#include "util/clock.h"
#include "util/error.h"
#include "util/json_get.h"

#define FRESH_READING_MS 100
#define FRESH_READING_WAIT_MS 500

static int fetch(json_t **status)
{
    struct call call = call_begin(WIRE_STATUS);
    int rc = cli_call(&call);

    *status = rc == 0 ? json_loads(wire_text(call.reply, WIRE_TAG_JSON), 0, NULL) : NULL;
    if (rc == 0 && !*status)
        rc = error_set(GPUGATE_EPROTOCOL, "the daemon's status is not JSON");
    call_free(&call);
    return rc;
}

int snapshot_take(json_t **status)
{
    int64_t deadline_ms = clock_now_ms() + FRESH_READING_WAIT_MS;
    int rc;

    /* An idle daemon leaves the GPUs alone, and reads them again once somebody connects. */
    while ((rc = fetch(status)) == 0 &&
           json_get_number(*status, "reading_age_ms") >= FRESH_READING_MS &&
           clock_now_ms() < deadline_ms) {
        json_decref(*status);
        clock_sleep_ms(2);
    }
    return rc;
}
