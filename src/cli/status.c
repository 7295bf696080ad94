#include "report/status.h"
#include "cli/cli.h"
#include "util/clock.h"
#include "util/error.h"

#define FRESH_READING_PATIENCE_MS 500

enum {
    JSON,
    OPTION_COUNT
};

static const struct cli_option options[OPTION_COUNT + 1] = {
    [JSON] = {"json", NULL, "print a JSON document"},
};

static int fetch(json_t **status)
{
    struct call call = {0};

    wire_begin(&call.frame, WIRE_STATUS);

    int rc = cli_call(&call);

    *status = rc == 0 ? json_loads(wire_text(call.reply, WIRE_TAG_JSON), 0, NULL) : NULL;
    if (rc == 0 && !*status)
        rc = error_set(GPUGATE_EPROTOCOL, "the daemon's status is not JSON");
    call_free(&call);
    return rc;
}

static bool is_fresh(const json_t *status)
{
    return json_integer_value(json_object_get(status, "reading_age_ms")) < 100;
}

static int run(const struct cli_arguments *arguments)
{
    int64_t deadline_ms = clock_now_ms() + FRESH_READING_PATIENCE_MS;
    json_t *status;
    int rc;

    /* An idle daemon leaves the GPUs alone, and reads them again once somebody connects. */
    while ((rc = fetch(&status)) == 0 && !is_fresh(status) && clock_now_ms() < deadline_ms) {
        json_decref(status);
        clock_sleep_ms(2);
    }
    if (rc < 0)
        return rc;

    bool unreadable = json_string_length(json_object_get(status, "trouble")) &&
                      !json_array_size(json_object_get(status, "gpus"));

    if (arguments->values[JSON])
        cli_print_json(json_incref(status));
    else
        status_write(stdout, status);
    json_decref(status);
    return unreadable ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct cli_command cli_status = {
    .name = "status",
    .operands = "",
    .summary = "Show each GPU's memory, who holds it and who waits",
    .options = options,
    .run = run,
};
