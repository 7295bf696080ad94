#include "daemon/run_log_write.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "store/runs.h"
#include "store/work.h"
#include "util/clock.h"
#include "util/descriptors.h"
#include "util/hash.h"
#include "util/json_get.h"
#include "util/log.h"
#include "util/text.h"
#include "util/xalloc.h"
#include "wire/frame.h"
#include "wire/names.h"

#define FORMAT_VERSION 1
#define SAMPLE_EVERY_MS 100
#define SAMPLES_PER_DOUBLING 1500 /* of the run's length */
#define SAMPLE_MS_PER_RUN 5       /* so that a crowd of runs costs no more than a few */
#define FLUSH_EVERY_MS 1000

static const char *const wait_names[CORE_WAIT_KINDS] = {
    [WAIT_MEMORY] = "memory",           [WAIT_UNKNOWN_SIZE] = "unknown size",
    [WAIT_RESERVATION] = "reservation", [WAIT_EXCLUSIVE] = "exclusive",
    [WAIT_PROCESSES] = "processes",     [WAIT_GPU] = "gpu",
};

struct recording {
    struct list link;
    uint32_t uid;
    uint64_t token;
    char *header; /* written when the file is made */
    char *path;
    struct wire_buffer unwritten;
    int64_t began_ms, sampled_ms, flushed_ms;
    bool is_live, is_cut_short;
    struct {
        int64_t used_bytes; /* the most since the last sample */
        int64_t own_bytes, floor_bytes;
    } gpus[];
};

static uint64_t key_of(uint32_t uid, uint64_t token)
{
    return hash_number(token ^ hash_number(uid)) | 1;
}

static struct recording *find(const struct daemon *daemon, uint32_t uid, uint64_t token)
{
    struct recording *recording = map_get(&daemon->run_log.by_run, key_of(uid, token));

    return recording && recording->uid == uid ? recording : NULL;
}

/* The record has the time of day, because it outlasts this daemon and this boot. */
static json_int_t time_of_day(const struct daemon *daemon, int64_t ms)
{
    return ms + daemon->run_log.clock_offset_ms;
}

static char *header_for(const struct daemon *daemon, const char *project, const char *task,
                        int64_t began_ms)
{
    json_t *gpus = json_array();

    VIEW_EACH_GPU (gpu, daemon->core) {
        struct core_pool_spec spec = daemon_vram(daemon, gpu).spec;

        json_array_append_new(gpus, json_pack("{so so sI sI sI}", "id",
                                              text_json(daemon_gpu(daemon, gpu)->id), "model",
                                              text_json(daemon_gpu(daemon, gpu)->model),
                                              "total_bytes", (json_int_t)spec.total_bytes,
                                              "headroom_bytes", (json_int_t)spec.headroom_bytes,
                                              "context_bytes", (json_int_t)spec.context_bytes));
    }

    json_t *header = json_pack("{si sI so so so}", "version", FORMAT_VERSION, "at",
                               time_of_day(daemon, began_ms), "project", text_json(project),
                               "first_task", text_json(task), "cards", gpus);

    return text_from_json(header, JSON_COMPACT);
}

static struct recording *start(struct daemon *daemon, uint32_t uid, uint64_t token, char *header)
{
    struct recording *recording =
        xcalloc(1, sizeof *recording + view_gpu_count(daemon->core) * sizeof recording->gpus[0]);

    recording->uid = uid;
    recording->token = token;
    recording->header = header;
    recording->began_ms = recording->flushed_ms = view_now_ms(daemon->core);
    list_append(&daemon->run_log.recordings, &recording->link);
    xalloc_check(map_put(&daemon->run_log.by_run, key_of(uid, token), recording));
    return recording;
}

static void add_line(struct recording *recording, json_t *line)
{
    char *text = text_from_json(line, JSON_COMPACT);
    size_t length = strlen(text);
    unsigned char *space = wire_reserve(&recording->unwritten, length + 1);

    xalloc_check(space);
    text[length] = '\n';
    memcpy(space, text, length + 1);
    recording->unwritten.length += length + 1;
    free(text);
}

/* An earlier daemon may have begun the file, and may have died in the middle of a line. */
static int open_file(const struct daemon *daemon, struct recording *recording)
{
    struct runs runs;

    runs_open(&runs, daemon->state_folder, recording->uid);

    const struct runs_entry *entry = runs_find(&runs, 0, recording->token);
    struct path path = entry ? runs_path(&runs, entry) : runs_new_path(&runs, recording->token);

    recording->path = xstrdup(path.text);
    if (!entry) {
        for (size_t i = 0; i < runs.count; i++)
            runs.entries[i].is_live = find(daemon, recording->uid, runs.entries[i].token);
        runs_prune(&runs);
    }

    int fd = open(recording->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

    if (fd >= 0)
        dprintf(fd, "%s\n", entry ? "" : recording->header);
    runs_close(&runs);
    return fd;
}

static void flush(struct daemon *daemon, struct recording *recording)
{
    static const char cut[] = "{\"cut_short\":true}\n";
    struct wire_buffer *lines = &recording->unwritten;

    recording->flushed_ms = view_now_ms(daemon->core);
    if (!lines->length || recording->is_cut_short) {
        wire_free(lines);
        return;
    }

    int fd = recording->path ? open(recording->path, O_WRONLY | O_APPEND | O_CLOEXEC)
                             : open_file(daemon, recording);
    bool is_full = fd >= 0 && lseek(fd, 0, SEEK_END) > RUNS_FILE_MAX_BYTES;
    bool written = fd >= 0 && (is_full ? descriptors_write(fd, cut, strlen(cut))
                                       : descriptors_write(fd, lines->data, lines->length));

    if (!written && !daemon->run_log.has_failed)
        log_line("cannot write %s: %s; admission goes on, but runs have no report", recording->path,
                 strerror(errno));
    daemon->run_log.has_failed = !written;
    recording->is_cut_short = is_full || !written;
    if (fd >= 0)
        close(fd);
    wire_free(lines);
}

static void stop(struct daemon *daemon, struct recording *recording)
{
    flush(daemon, recording);
    map_remove(&daemon->run_log.by_run, key_of(recording->uid, recording->token));
    list_remove(&recording->link);
    free(recording->header);
    free(recording->path);
    free(recording);
}

/* The simulator only has to tell the kernels apart, so a hash stands for each recipe. */
static void shorten_recipes(json_t *kernels)
{
    JSON_EACH (i, kernel, kernels) {
        const char *recipe = json_as_text(json_array_get(kernel, 2));

        json_array_set_new(kernel, 2,
                           json_sprintf("%016" PRIx64, hash_bytes(recipe, strlen(recipe))));
    }
}

static json_t *line_of(const struct daemon *daemon, const struct core_attempt *logged)
{
    const struct core_record *attempt = logged->record;
    struct trace_record record = {
        .test = attempt->name,
        .project = "",
        .gpu_model = "",
        .first_in_worker = attempt->first_in_lane,
        .footprint = attempt->footprint,
        .samples = attempt->samples,
        .sample_count = attempt->sample_count,
        .kernels = attempt->kernels,
        .compile_ms = attempt->kernels.count ? attempt->compile_ms : 0,
        .shared_bytes = attempt->shared_bytes,
    };
    json_t *line = trace_record_json(&record);
    json_t *waits = json_array();

    for (int i = 0; i < logged->wait_count; i++)
        json_array_append_new(
            waits, json_pack("[II]", (json_int_t)logged->waits[i].at_ms - logged->began_ms,
                             (json_int_t)logged->waits[i].ms));
    shorten_recipes(json_object_get(line, "kernels"));
    json_object_set_new(line, "work", work_json(&logged->work));
    json_object_del(line, "project");
    json_object_del(line, "gpu");
    json_object_update_new(
        line, json_pack("{sI sI sI so sI sb ss sb}", "at", time_of_day(daemon, logged->began_ms),
                        "wall_ms", (json_int_t)logged->ended_ms - logged->began_ms, "waited_ms",
                        (json_int_t)logged->waited_ms, "waits", waits, "lane",
                        (json_int_t)logged->lane, "in_worker", logged->in_worker, "verdict",
                        verdict_name(attempt->verdict), "discarded", logged->discarded));
    json_object_set_new(line, "run_peak",
                        json_pack("[iI]", logged->gpu, (json_int_t)logged->run_peak_bytes));
    if (logged->waited_ms)
        json_object_set_new(line, "waited_for", json_string(wait_names[logged->waited_for]));
    if (logged->is_retry)
        json_object_set_new(line, "retry", json_true());
    if (logged->is_teardown)
        json_object_set_new(line, "teardown", json_true());
    return line;
}

static void record_attempts(struct daemon *daemon)
{
    for (struct core_attempt *logged; (logged = core_take_attempt(daemon->core));) {
        const struct core_record *attempt = logged->record;
        struct recording *recording = find(daemon, attempt->uid, attempt->run);

        if (!recording)
            recording =
                start(daemon, attempt->uid, attempt->run,
                      header_for(daemon, attempt->project, attempt->name, logged->began_ms));
        add_line(recording, line_of(daemon, logged));
        core_attempt_free(logged);
    }
}

/* Starts a recording for each run that has come to its first task, and adds up what each holds. */
static void sum_lanes(struct daemon *daemon)
{
    const struct core *core = daemon->core;

    LIST_EACH (struct recording, recording, &daemon->run_log.recordings)
        VIEW_EACH_GPU (gpu, core)
            recording->gpus[gpu].own_bytes = recording->gpus[gpu].floor_bytes = 0;
    VIEW_EACH (lane, each, core) {
        struct lane_view lane = view_lane(core, each);
        uint64_t token = view_run(core, view_run(core, lane.run).outermost).token;
        struct recording *recording = find(daemon, lane.uid, token);

        if (!recording && lane.task)
            recording = start(daemon, lane.uid, token,
                              header_for(daemon, lane.project, lane.task, lane.began_ms));
        for (int gpu = 0; recording && gpu < view_gpu_count(core); gpu++) {
            struct account_view account = view_account(core, each, view_gpu(core, gpu).pool);

            recording->gpus[gpu].own_bytes += account.held_bytes + account.contexts_bytes;
            recording->gpus[gpu].floor_bytes += account.floor_bytes;
        }
    }
}

static void add_samples(struct daemon *daemon, struct recording *recording)
{
    const struct core *core = daemon->core;

    recording->sampled_ms = view_now_ms(core);
    VIEW_EACH_GPU (gpu, core) {
        struct pool_view vram = daemon_vram(daemon, gpu);
        int64_t others_bytes =
            vram.held_bytes + vram.contexts_bytes - recording->gpus[gpu].own_bytes;

        if (vram.readable)
            add_line(recording,
                     json_pack("{s[IiIIIIII]}", "sample", time_of_day(daemon, view_now_ms(core)),
                               gpu, (json_int_t)vram.used_bytes,
                               (json_int_t)max64(recording->gpus[gpu].used_bytes, vram.used_bytes),
                               (json_int_t)vram.foreign_bytes,
                               (json_int_t)recording->gpus[gpu].floor_bytes,
                               (json_int_t)recording->gpus[gpu].own_bytes,
                               (json_int_t)max64(others_bytes, 0)));
        recording->gpus[gpu].used_bytes = 0;
    }
}

static void end_finished(struct daemon *daemon)
{
    LIST_EACH (struct recording, recording, &daemon->run_log.recordings)
        recording->is_live = false;
    VIEW_EACH (run, each, daemon->core) {
        struct run_view run = view_run(daemon->core, each);
        struct recording *recording = find(daemon, run.uid, run.token);

        if (recording)
            recording->is_live = true;
    }
    LIST_EACH (struct recording, recording, &daemon->run_log.recordings) {
        if (recording->is_live)
            continue;
        add_samples(daemon, recording);
        stop(daemon, recording);
    }
}

/* A turn flushes one recording, as hundreds can fall due together and would hold up the clients. */
static void flush_oldest(struct daemon *daemon)
{
    struct recording *oldest = NULL;

    LIST_EACH (struct recording, recording, &daemon->run_log.recordings)
        if (recording->unwritten.length && (!oldest || recording->flushed_ms < oldest->flushed_ms))
            oldest = recording;
    if (oldest && view_now_ms(daemon->core) - oldest->flushed_ms >= FLUSH_EVERY_MS)
        flush(daemon, oldest);
}

void run_log_update(struct daemon *daemon)
{
    struct run_log *run_log = &daemon->run_log;
    const struct core *core = daemon->core;
    int64_t interval_ms =
        max64(SAMPLE_EVERY_MS, (int64_t)run_log->by_run.count * SAMPLE_MS_PER_RUN);

    record_attempts(daemon);
    LIST_EACH (struct recording, recording, &run_log->recordings)
        VIEW_EACH_GPU (gpu, core)
            recording->gpus[gpu].used_bytes =
                max64(recording->gpus[gpu].used_bytes, daemon_vram(daemon, gpu).used_bytes);
    flush_oldest(daemon);
    if (view_now_ms(core) - run_log->surveyed_ms < interval_ms && !list_empty(&daemon->peers))
        return;
    run_log->surveyed_ms = view_now_ms(core);
    sum_lanes(daemon);
    end_finished(daemon);
    LIST_EACH (struct recording, recording, &run_log->recordings)
        if (view_now_ms(core) - recording->sampled_ms >=
            (view_now_ms(core) - recording->began_ms) / SAMPLES_PER_DOUBLING)
            add_samples(daemon, recording);
}

void run_log_open(struct daemon *daemon)
{
    daemon->run_log.clock_offset_ms = clock_wall_ms() - clock_now_ms();
    list_init(&daemon->run_log.recordings);
    core_log_attempts(daemon->core, true);
}

void run_log_close(struct daemon *daemon)
{
    record_attempts(daemon);
    core_log_attempts(daemon->core, false); /* the tasks go on without this daemon */
    LIST_EACH (struct recording, recording, &daemon->run_log.recordings)
        stop(daemon, recording);
    map_clear(&daemon->run_log.by_run, NULL);
}

void run_log_flush(struct daemon *daemon, uint32_t uid)
{
    record_attempts(daemon);
    LIST_EACH (struct recording, recording, &daemon->run_log.recordings)
        if (recording->uid == uid)
            flush(daemon, recording);
}
