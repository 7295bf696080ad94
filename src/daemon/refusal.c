#include "daemon/refusal.h"

#include "daemon/peer.h"
#include "daemon/readings.h"
#include "daemon/status.h"
#include "util/text.h"
#include "util/xalloc.h"
#include "wire/names.h"

#define HOLDERS_NAMED 4

static struct lane_view lane_of(const struct daemon *daemon, const struct core_decision *decision)
{
    return view_lane(daemon->core, view_client(decision->client).lane);
}

/* The lane's process that holds most. */
static pid_t pid_of(const struct core_lane *lane, int p)
{
    const struct core_client *most = view_next_client(lane, NULL);

    VIEW_EACH (client, client, lane)
        if (view_granted_bytes(client, p) > view_granted_bytes(most, p))
            most = client;
    return peer_of(most)->pid;
}

/* A process that outlives its task is named, because no wait will make it free its memory. */
static void write_floors(FILE *out, const struct core *core, int p)
{
    int64_t workers_bytes = view_pool(core, p).floor_bytes;
    int named = 0;

    VIEW_EACH (lane, each, core) {
        struct lane_view lane = view_lane(core, each);
        int64_t bytes = view_account(core, each, p).floor_bytes;

        if (!bytes || (lane.owner && !lane.is_one_shot) || named++ >= HOLDERS_NAMED)
            continue;
        fprintf(out, "; pid %d has outlived its task and holds %s", pid_of(each, p),
                size_text(bytes).text);
        workers_bytes -= bytes;
    }
    if (workers_bytes > 0)
        fprintf(out, "; workers keep %s between tests", size_text(workers_bytes).text);
}

static void write_holders(FILE *out, const struct daemon *daemon,
                          const struct core_decision *decision)
{
    int p = decision->pool;
    struct pool_view pool = view_pool(daemon->core, p);
    int64_t unnamed_bytes = 0;
    int named = 0;

    fprintf(out, "Of its %s, foreign use takes %s%s", size_text(pool.spec.total_bytes).text,
            size_text(pool.foreign_bytes).text,
            daemon->address.private ? " (programs outside this private daemon)" : "");
    write_floors(out, daemon->core, p);
    VIEW_EACH (lane, each, daemon->core) {
        int64_t bytes = view_account(daemon->core, each, p).holding_bytes;

        if (!bytes)
            continue;
        if (named++ >= HOLDERS_NAMED) {
            unnamed_bytes += bytes;
            continue;
        }

        struct lane_view lane = view_lane(daemon->core, each);
        char *name = text_printable(status_task_name(&lane, view_client(decision->client).uid));

        fprintf(out, "; pid %d holds %s for '%.80s'",
                lane.owner ? peer_of(lane.owner)->pid : pid_of(each, p), size_text(bytes).text,
                name);
        free(name);
    }
    if (unnamed_bytes)
        fprintf(out, "; %d more hold %s", named - HOLDERS_NAMED, size_text(unnamed_bytes).text);
}

static bool worth_telling(const struct daemon *daemon, const struct core_decision *decision)
{
    struct pool_view pool = view_pool(daemon->core, decision->pool);

    switch (decision->answer) {
    case WIRE_EXPIRED:
    case WIRE_DEADLOCKED:
    case WIRE_TOO_LARGE:
    case WIRE_QUARANTINED:
    case WIRE_OVER_LIMIT:
        return true;
    case WIRE_WOULD_WAIT: /* the supervisor says why; an allocation just goes on to wait */
        return (lane_of(daemon, decision).is_one_shot || view_client(decision->client).nested) &&
               (decision->blocker || pool.holder_count || pool.room_bytes < decision->value ||
                *readings_trouble(daemon, pool.gpu));
    case WIRE_GRANTED_WITHOUT_ROOM:
    case WIRE_ASK_DRIVER: /* the driver's own error says all, unless foreign use is to blame */
        return decision->value <= pool.spec.total_bytes && pool.has_foreign_use;
    default:
        return false;
    }
}

static void write_too_large(FILE *out, const struct daemon *daemon,
                            const struct core_decision *decision)
{
    const struct core *core = daemon->core;
    struct pool_view pool = view_pool(core, decision->pool);
    const char *gpu = daemon_gpu(daemon, pool.gpu)->id;
    const char *joint = "; ";

    if (pool.spec.heap == GPUGATE_HEAP_VRAM)
        fprintf(out, "%s can never fit on GPU %s", size_text(decision->value).text, gpu);
    else
        fprintf(out, "%s can never fit in the %s heap of GPU %s", size_text(decision->value).text,
                heap_names[pool.spec.heap], gpu);
    fprintf(out, ", which has %s", size_text(pool.spec.total_bytes).text);
    for (int heap = 0; heap < CORE_HEAPS; heap++) {
        int p = view_gpu(core, pool.gpu).heaps[heap];

        if (p < 0 || view_pool(core, p).spec.total_bytes < decision->value)
            continue;
        fprintf(out, "%sits %s heap (%s) could hold that with --heap %s", joint, heap_names[heap],
                size_text(view_pool(core, p).spec.total_bytes).text, heap_names[heap]);
        joint = ", or ";
    }
    fprintf(out, "%sask for less", joint);
}

static void write_quarantine(FILE *out, const struct daemon *daemon, int gpu)
{
    bool any_healthy = false;

    VIEW_EACH_GPU (other, daemon->core)
        any_healthy |= !daemon_is_quarantined(daemon, other);
    fprintf(out,
            "GPU %s is quarantined (%s), and %s. It returns when a probe passes; gpugate never "
            "resets a GPU",
            daemon_gpu(daemon, gpu)->id, daemon->health[gpu].trouble,
            any_healthy ? "this task cannot go to another" : "no healthy GPU is left");
}

static void write_blocker(FILE *out, const struct daemon *daemon,
                          const struct core_decision *decision)
{
    struct pool_view pool = view_pool(daemon->core, decision->pool);

    fprintf(out, "%s for GPU %s: %s. ",
            decision->answer == WIRE_EXPIRED ? "gave up waiting" : "waiting",
            daemon_gpu(daemon, pool.gpu)->id, status_reason(decision->blocker));
    write_holders(out, daemon, decision);
}

static void write_shortage(FILE *out, const struct daemon *daemon,
                           const struct core_decision *decision)
{
    struct pool_view pool = view_pool(daemon->core, decision->pool);
    const char *gpu = daemon_gpu(daemon, pool.gpu)->id;
    struct unit_text size = size_text(decision->value);
    const char *trouble = readings_trouble(daemon, pool.gpu);

    if (*trouble && (decision->answer == WIRE_EXPIRED || decision->answer == WIRE_WOULD_WAIT)) {
        fprintf(out, "%sGPU %s cannot be read (%s), so nothing is granted; check the driver",
                decision->answer == WIRE_WOULD_WAIT ? "waiting: " : "", gpu, trouble);
        return;
    }
    if (decision->answer == WIRE_EXPIRED)
        fprintf(out, "gave up waiting for %s on GPU %s after %s without progress. ", size.text, gpu,
                duration_text(lane_of(daemon, decision).max_wait_ms).text);
    else if (decision->answer == WIRE_WOULD_WAIT)
        fprintf(out, "waiting for %s on GPU %s. ", size.text, gpu);
    else
        fprintf(out, "no room for %s on GPU %s. ", size.text, gpu);
    write_holders(out, daemon, decision);
    if (decision->answer == WIRE_EXPIRED)
        fprintf(out, ". Free some, or raise --max-wait");
    else if (decision->answer == WIRE_DEADLOCKED)
        fprintf(out, ". These wait for each other, and none has --rerun, so this one fails");
}

static char *text_of(const struct daemon *daemon, const struct core_decision *decision)
{
    const struct core *core = daemon->core;
    const struct core_lane *lane = view_client(decision->client).lane;
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);

    xalloc_check(out);
    if (decision->answer == WIRE_TOO_LARGE)
        write_too_large(out, daemon, decision);
    else if (decision->answer == WIRE_QUARANTINED)
        write_quarantine(out, daemon, view_pool(core, decision->pool).gpu);
    else if (decision->answer == WIRE_OVER_LIMIT)
        fprintf(out, "%s more would take the task past its limit of %s",
                size_text(decision->value).text,
                size_text(view_account(core, lane, decision->pool).limit_bytes).text);
    else if (decision->blocker)
        write_blocker(out, daemon, decision);
    else
        write_shortage(out, daemon, decision);
    xalloc_check(fclose(out) == 0);
    return text;
}

char *refusal_text(const struct daemon *daemon, const struct core_decision *decision)
{
    return decision->pool >= 0 && worth_telling(daemon, decision) ? text_of(daemon, decision)
                                                                  : NULL;
}

char *refusal_of_waiting(const struct daemon *daemon, const struct core_request *request)
{
    struct core_decision decision = view_would_wait(daemon->core, request);

    return text_of(daemon, &decision);
}
