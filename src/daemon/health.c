#include "daemon/health.h"

#include "util/clock.h"
#include "util/log.h"

/* A check that learns nothing leaves the GPU as it was. */
static void on_result(struct health_check *check, enum health_result result, const char *cause)
{
    struct gpu_health *health = CONTAINER_OF(check, struct gpu_health, check);
    struct daemon *daemon = health->daemon;
    int gpu = (int)(health - daemon->health);
    bool was_healthy = !daemon_is_quarantined(daemon, gpu);
    bool healthy = result == HEALTH_INCONCLUSIVE ? was_healthy : result == HEALTH_OK;

    if (result == HEALTH_FAILED)
        snprintf(health->trouble, sizeof health->trouble, "%s", cause);
    if (result == HEALTH_INCONCLUSIVE && was_healthy)
        log_line("GPU %s could not be checked after a fault: %s", check->gpu->id, cause);
    else if (healthy != was_healthy)
        log_line("GPU %s is %s%s", check->gpu->id,
                 healthy ? "back in service" : "quarantined: ", cause);
    core_advance(daemon->core, clock_now_ms());
    core_health_check_end(daemon->core, gpu, healthy);
}

bool health_start_checks(struct daemon *daemon)
{
    bool quarantine = false;

    VIEW_EACH_GPU (gpu, daemon->core) {
        struct gpu_health *health = &daemon->health[gpu];

        quarantine |= daemon_is_quarantined(daemon, gpu);
        if (health->check.in_flight ||
            !core_wants_health_check(daemon->core, gpu, daemon->config.probe_interval_ms))
            continue;
        health->daemon = daemon;
        core_health_check_begin(daemon->core, gpu);
        health_check_start(&health->check, &daemon->loop, daemon_gpu(daemon, gpu),
                           daemon->config.probe_deadline_ms, on_result);
    }
    return quarantine;
}

void health_close(struct daemon *daemon)
{
    VIEW_EACH_GPU (gpu, daemon->core)
        health_check_close(&daemon->health[gpu].check);
}
