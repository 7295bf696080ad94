#include "supervise/attempt.h"

#include "supervise/scope.h"

int attempt_command(const struct command_spec *spec, const struct child_watch *watch,
                    struct attempt *attempt)
{
    int rc = scope_run_child(spec, watch, &attempt->end);

    attempt->is_failure = attempt->end.wait_status || attempt->end.timed_out;
    attempt->outcome = attempt->is_failure ? GPUGATE_OUTCOME_FAILED : GPUGATE_OUTCOME_PASSED;
    if (attempt->is_failure && spec->output)
        attempt->text = output_text(spec->output);
    return rc;
}
