#include "daemon/readings.h"

#include <string.h>
#include <sys/stat.h>

#include "config/host.h"
#include "daemon/health.h"
#include "util/clock.h"
#include "util/environment.h"
#include "util/hash.h"
#include "util/log.h"

#define WAITING_EVERY_MS 2
#define FREEING_EVERY_MS 10
#define RUNNING_EVERY_MS 50
#define BUSY_EVERY_MS 200
#define PROCESSES_EVERY_MS 50
#define PROCESSES_FRESH_MS 2000
#define HOST_EVERY_MS 200
#define PEERS_PER_MS 50
#define READING_GAP_MS TIMER_MS(READING_GAP, 0) /* the least time between two readings */
#define TICK_MS 100     /* deadlines are checked this often while the sampler is silent */
#define OVERDUE_MS 5000 /* a reading that is a moment late on a busy machine is no trouble */
#define INITIAL_PID_NAMESPACE 0xeffffffc

static bool is_listed(const struct readings *readings, pid_t pid)
{
    for (int i = 0; i < readings->listed_count; i++)
        if (readings->listed[i] == pid)
            return true;
    return false;
}

/*
 * The driver reports the host's PIDs, and a daemon in a container sees others. There, a peer's PID
 * is trusted only if the driver did not list that number just before the peer connected: if the
 * number then appears with the peer's context, that is no coincidence.
 */
void readings_check_pid(const struct daemon *daemon, struct peer *peer)
{
    const struct readings *readings = &daemon->readings;

    peer->driver_knows_pid =
        peer->pid > 0 &&
        (readings->has_host_pids || (clock_now_ms() - readings->listed_ms < PROCESSES_FRESH_MS &&
                                     !is_listed(readings, peer->pid)));
}

static uint64_t process_key(pid_t pid, int gpu)
{
    return (uint64_t)pid << 32 | (uint32_t)gpu;
}

/* A process that the driver leaves out has nothing on the GPU, and must lose its old charge. */
static void apply_processes(struct daemon *daemon)
{
    struct sampler_reading *reading = &daemon->sampler.reading;
    struct readings *readings = &daemon->readings;
    struct map figures = {0};

    readings->listed_ms = view_now_ms(daemon->core);
    readings->listed_count = reading->process_count;
    for (int i = 0; i < reading->process_count; i++) {
        struct gpu_process *process = &reading->processes[i];

        readings->listed[i] = process->pid;
        if (process->pid > 0)
            map_put(&figures, process_key(process->pid, process->gpu), process);
    }
    LIST_EACH (struct peer, peer, &daemon->peers) {
        if (!peer->driver_knows_pid || !peer->client || !view_client(peer->client).lane)
            continue;
        VIEW_EACH_GPU (gpu, daemon->core) {
            const struct gpu_process *process = map_get(&figures, process_key(peer->pid, gpu));

            core_process_reading(daemon->core, peer->client, view_gpu(daemon->core, gpu).pool,
                                 process ? process->bytes : 0);
        }
    }
    map_clear(&figures, NULL);
}

const char *readings_trouble(const struct daemon *daemon, int gpu)
{
    const struct sampler *sampler = &daemon->sampler;

    if (sampler->in_flight && view_now_ms(daemon->core) - daemon->readings.began_ms > OVERDUE_MS)
        return "the driver does not answer";
    return sampler->reading.gpus[gpu].trouble;
}

static void log_change_of_trouble(struct daemon *daemon, int gpu)
{
    const char *trouble = readings_trouble(daemon, gpu);
    bool had_trouble = daemon->readings.unreadable_gpus & gpu_bit(gpu);

    if (had_trouble == (*trouble != '\0'))
        return;
    daemon->readings.unreadable_gpus ^= gpu_bit(gpu);
    if (had_trouble)
        log_line("GPU %s can be read again", daemon_gpu(daemon, gpu)->id);
    else
        log_line("GPU %s cannot be read (%s), so nothing is granted", daemon_gpu(daemon, gpu)->id,
                 trouble);
}

static void apply_gpus(struct daemon *daemon)
{
    struct core *core = daemon->core;

    daemon->readings.ended_ms = view_now_ms(core);
    VIEW_EACH_POOL (p, core) {
        struct pool_view pool = view_pool(core, p);
        int gpu = pool.gpu;
        enum gpugate_heap heap = pool.spec.heap;
        int64_t used_bytes = daemon->sampler.reading.gpus[gpu].used_bytes[heap];

        if (heap == GPUGATE_HEAP_VRAM && daemon_gpu(daemon, gpu)->budgeted)
            core_reading_assumed(core, p);
        else if (used_bytes == SAMPLER_UNKNOWN)
            core_reading_failed(core, p);
        else
            core_reading(core, p, used_bytes, daemon->sampler.reading.gpus[gpu].busy_percent);
    }
    VIEW_EACH_GPU (gpu, core)
        log_change_of_trouble(daemon, gpu);
    if (daemon->sampler.reading.has_processes)
        apply_processes(daemon);
}

static void apply_host(struct daemon *daemon)
{
    const struct config *config = &daemon->config;
    struct host_memory memory = host_memory("");
    struct core_host host = {
        .slot_count = config->cpu_slots ? (int)config->cpu_slots : host_cpu_count(""),
        .count_is_set = config->cpu_slots,
        .spare_bytes =
            memory.available_bytes - size_resolve(config->host_memory_reserve, memory.total_bytes),
    };

    daemon->readings.host_ms = view_now_ms(daemon->core);
    core_host_reading(daemon->core, &host);
}

void readings_apply(struct daemon *daemon)
{
    struct readings *readings = &daemon->readings;

    if (readings->arrived)
        apply_gpus(daemon);
    readings->arrived = false;
    if (view_now_ms(daemon->core) - readings->host_ms < HOST_EVERY_MS)
        return;

    struct cpu_view cpu = view_cpu(daemon->core);

    if (cpu.use.waiting || cpu.has_compile_workers)
        apply_host(daemon);
}

/* A reading is applied at the end of the turn, after the reports of the frees that it shows. */
static void on_reading(struct sampler *sampler)
{
    CONTAINER_OF(sampler, struct daemon, sampler)->readings.arrived = true;
}

static bool has_contexts(const struct core *core)
{
    VIEW_EACH_POOL (p, core)
        if (view_pool(core, p).context_count)
            return true;
    return false;
}

static void request_reading(struct daemon *daemon, bool somebody_waits)
{
    struct readings *readings = &daemon->readings;
    int64_t now_ms = view_now_ms(daemon->core);
    unsigned extras = 0;

    if (now_ms - readings->busy_ms >= BUSY_EVERY_MS &&
        (somebody_waits || has_contexts(daemon->core))) {
        extras |= SAMPLER_BUSY;
        readings->busy_ms = now_ms;
    }
    if (now_ms - readings->processes_ms >= PROCESSES_EVERY_MS) {
        extras |= SAMPLER_PROCESSES;
        readings->processes_ms = now_ms;
    }
    readings->began_ms = now_ms;
    core_reading_begin(daemon->core);
    sampler_request(&daemon->sampler, extras);
}

int64_t readings_schedule(struct daemon *daemon)
{
    /* An unused GPU is read while there are peers, because one may soon ask for the status. */
    static const int64_t intervals_ms[] = {[CORE_UNUSED] = RUNNING_EVERY_MS,
                                           [CORE_RUNNING] = RUNNING_EVERY_MS,
                                           [CORE_FREEING] = FREEING_EVERY_MS,
                                           [CORE_WAITING] = WAITING_EVERY_MS};
    enum core_urgency urgency = core_reading_urgency(daemon->core);
    bool quarantine = health_start_checks(daemon);
    bool has_gpus = view_gpu_count(daemon->core) > 0;

    if (urgency == CORE_UNUSED && list_empty(&daemon->peers))
        return quarantine ? daemon->config.probe_interval_ms : -1;

    /* Each reading sets off a pass over every lane, which must leave time for the clients. */
    int64_t least_ms = clamp64(daemon->peer_count / PEERS_PER_MS, READING_GAP_MS, RUNNING_EVERY_MS);
    int64_t due_in_ms = daemon->readings.began_ms + max64(intervals_ms[urgency], least_ms) -
                        view_now_ms(daemon->core);

    if (has_gpus && !daemon->sampler.in_flight && due_in_ms <= 0)
        request_reading(daemon, urgency == CORE_WAITING);
    return daemon->sampler.in_flight || !has_gpus ? TICK_MS : due_in_ms;
}

static struct core_pool_spec spec_for(const struct config *config, const struct gpu *gpu,
                                      enum gpugate_heap heap)
{
    int64_t total_bytes = gpu->total_bytes[heap];
    int64_t headroom_bytes = size_resolve(config->headroom, total_bytes);
    struct core_pool_spec spec = {.total_bytes = total_bytes, .heap = heap};

    /* The settings are meant for VRAM. The window that the CPU can map may be only 256 MiB. */
    if (heap != GPUGATE_HEAP_VRAM) {
        spec.headroom_bytes = min64(headroom_bytes, total_bytes / 32);
        return spec;
    }
    spec.headroom_bytes = min64(headroom_bytes, total_bytes / 2);
    spec.context_bytes = min64(size_resolve(config->context_size, total_bytes), total_bytes / 2);
    spec.max_processes = (int)config->max_processes_per_gpu;
    spec.architecture = hash_bytes(gpu->architecture, strlen(gpu->architecture));
    return spec;
}

void readings_configure(struct daemon *daemon)
{
    VIEW_EACH_POOL (p, daemon->core) {
        struct pool_view pool = view_pool(daemon->core, p);
        struct core_pool_spec spec =
            spec_for(&daemon->config, daemon_gpu(daemon, pool.gpu), pool.spec.heap);

        core_configure_pool(daemon->core, p, &spec);
    }
    apply_host(daemon);
}

static struct core_times policy_times(void)
{
    const struct core_times *usual = &core_default_times;

    return (struct core_times){
        .overtake_ms = TIMER_MS(OVERTAKE, usual->overtake_ms),
        .stall_idle_ms = TIMER_MS(STALL_IDLE, usual->stall_idle_ms),
        .stall_busy_ms = TIMER_MS(STALL_BUSY, usual->stall_busy_ms),
        .stopped_growing_ms = TIMER_MS(STOPPED_GROWING, usual->stopped_growing_ms),
        .context_settle_ms = TIMER_MS(CONTEXT_SETTLE, usual->context_settle_ms),
        .unreadable_ms = TIMER_MS(UNREADABLE, usual->unreadable_ms),
        .foreign_ms = TIMER_MS(FOREIGN, usual->foreign_ms),
        .unwind_ms = TIMER_MS(UNWIND, usual->unwind_ms),
    };
}

void readings_open(struct daemon *daemon, int64_t open_after_ms)
{
    const struct gpu_list *list = &daemon->sampler.list;
    struct core_pool_spec specs[CORE_POOLS_MAX];
    struct stat space;
    int count = 0;

    sampler_open(&daemon->sampler, &daemon->loop, &daemon->config, on_reading);
    for (int i = 0; i < list->count; i++)
        for (enum gpugate_heap heap = 0; heap < HEAP_COUNT; heap++)
            if (list->gpus[i].total_bytes[heap])
                specs[count++] = spec_for(&daemon->config, &list->gpus[i], heap);

    int64_t now_ms = clock_now_ms();
    struct core_times times = policy_times();

    daemon->core = core_create(specs, count, &times, now_ms, now_ms + open_after_ms);
    daemon->readings.has_host_pids =
        stat("/proc/self/ns/pid", &space) == 0 && space.st_ino == INITIAL_PID_NAMESPACE;
    core_reading_begin(daemon->core);
    apply_gpus(daemon);
    apply_host(daemon);
}

void readings_close(struct daemon *daemon)
{
    health_close(daemon);
    sampler_close(&daemon->sampler);
}
