#include "daemon/history.h"

#include <string.h>
#include <unistd.h>

#include "util/files.h"
#include "util/log.h"
#include "util/xalloc.h"

#define FLUSH_AFTER_MS 1000
#define PAGE_RECORDS 256

static const char *model_of(const struct daemon *daemon, int pool)
{
    return view_pool_count(daemon->core)
               ? daemon_gpu(daemon, view_pool(daemon->core, pool).gpu)->model
               : "";
}

/* Logs each new trouble once, and keeps it for the summaries. */
static void note_result(struct daemon *daemon, int rc)
{
    const char *trouble = rc < 0 ? error_message() : "";

    if (rc < 0 && strcmp(trouble, daemon->store_trouble) != 0)
        log_line("%s; admission goes on without it", trouble);
    snprintf(daemon->store_trouble, sizeof daemon->store_trouble, "%s", trouble);
}

/* A home folder is often mounted on many hosts, and SQLite's WAL works within one. */
static struct path database_path(const char *folder)
{
    char host[HOST_NAME_MAX + 1] = "";

    if (!files_are_remote(folder))
        return path_format("%s/history.db", folder);
    gethostname(host, sizeof host - 1);
    return path_format("%s/history-%s.db", folder, host);
}

void history_open(struct daemon *daemon, const char *folder)
{
    struct path path = database_path(folder);

    note_result(daemon, store_open(path.text, daemon->config.history_max_tests, &daemon->store));
}

void history_close(struct daemon *daemon)
{
    history_record(daemon);
    if (daemon->store)
        note_result(daemon, store_flush(daemon->store));
    store_close(daemon->store);
    daemon->store = NULL;
}

/* A footprint from any model on this machine will do, because the task may not be placed yet. */
static struct core_footprint look_up(const struct daemon *daemon, struct store_key key,
                                     struct core_kernel_list *kernels)
{
    struct core_footprint footprint = store_lookup(daemon->store, &key);

    VIEW_EACH_GPU (gpu, daemon->core) {
        if (footprint.known || strcmp(key.gpu_model, daemon_gpu(daemon, gpu)->model) == 0)
            continue;
        key.gpu_model = daemon_gpu(daemon, gpu)->model;
        footprint = store_lookup(daemon->store, &key);
    }
    if (kernels && footprint.known)
        *kernels = store_lookup_kernels(daemon->store, &key);
    return footprint;
}

/* `kernels` may be NULL. */
static struct core_footprint recall(const struct message *message, const char *name,
                                    struct core_kernel_list *kernels)
{
    const struct daemon *daemon = message->daemon;
    struct core_client *client = message->client;
    struct lane_view lane = message_lane(message);
    struct store_key key = {lane.uid, lane.project, model_of(daemon, lane.main_pool), name};
    struct core_footprint footprint = {0};
    struct core_footprint siblings[CORE_SIBLINGS_KEPT];

    if (!daemon->store)
        return footprint;
    footprint = look_up(daemon, key, kernels);
    if (!footprint.known && !core_knows_family(client, core_family(name)))
        core_teach_family(client, core_family(name), siblings,
                          store_siblings(daemon->store, &key, siblings, CORE_SIBLINGS_KEPT));
    return footprint;
}

struct core_footprint history_recall(const struct message *message, const char *name)
{
    return recall(message, name, NULL);
}

/* Damage shows only when a query comes to it, which can be long after the file was opened. */
static void replace_if_damaged(struct daemon *daemon)
{
    if (!daemon->store || !store_is_damaged(daemon->store))
        return;
    store_close(daemon->store);
    history_open(daemon, daemon->state_folder);
}

/* A store that could not be opened gets another try, since a full disk may have been cleared. */
static void on_flush_due(uv_timer_t *timer)
{
    struct daemon *daemon = CONTAINER_OF(timer, struct daemon, flush);

    if (daemon->store)
        note_result(daemon, store_flush(daemon->store));
    else
        history_open(daemon, daemon->state_folder);
}

void history_record(struct daemon *daemon)
{
    replace_if_damaged(daemon);
    for (struct core_record *attempt; (attempt = core_take_record(daemon->core));) {
        int rc = daemon->store
                     ? store_learn(daemon->store, attempt, model_of(daemon, attempt->pool))
                     : 0;

        if (rc < 0)
            note_result(daemon, rc);
        else if (!daemon->stopping && !uv_is_active((uv_handle_t *)&daemon->flush))
            uv_timer_start(&daemon->flush, on_flush_due, FLUSH_AFTER_MS, 0);
        core_record_free(attempt);
    }
}

/* A group has no more kernels than one test may. The rest are compiled as they are met. */
static void move_kernels(struct core_kernel_list *to, struct core_kernel_list *from)
{
    for (size_t i = 0; i < from->count && to->count < CORE_KERNELS_MAX; i++) {
        to->items = xgrow(to->items, to->count, sizeof *to->items);
        to->items[to->count++] = from->items[i];
        from->items[i].recipe = NULL;
    }
    core_kernel_list_free(from);
}

/* A group's tests run one after another, and the group is known only if they all are. */
static struct core_group_spec describe_group(struct message *message, struct wire_view group)
{
    struct core_group_spec spec = {
        .index = wire_number(group, WIRE_TAG_INDEX),
        .locality = (uint64_t)wire_number(group, WIRE_TAG_LOCALITY),
        .ordered = wire_number(group, WIRE_TAG_ORDERED),
        .is_final = wire_number(group, WIRE_TAG_FINAL),
        .family = core_family(wire_text(group, WIRE_TAG_NAME)),
    };
    struct core_footprint whole = {.known = true};
    double byte_ms = 0;
    int64_t weight_ms = 0;
    bool own_compiles = wire_number(group, WIRE_TAG_OWN_COMPILES);

    WIRE_EACH (name, group, WIRE_TAG_NAME) {
        struct core_kernel_list kernels = {0};
        struct core_footprint part =
            recall(message, wire_as_text(name), own_compiles ? NULL : &kernels);

        move_kernels(&spec.kernels, &kernels);
        whole.known &= part.known;
        whole.peak_bytes = max64(whole.peak_bytes, part.peak_bytes);
        whole.duration_ms = min64(whole.duration_ms + part.duration_ms, INT32_MAX);
        weight_ms += clamp64(part.duration_ms, 1, INT32_MAX);
        byte_ms += (double)part.mean_bytes * (double)clamp64(part.duration_ms, 1, INT32_MAX);
    }
    whole.mean_bytes = (int64_t)(byte_ms / (double)max64(weight_ms, 1));
    /* A final group that used no memory is unknown: it may have skipped on too small a GPU. */
    if (spec.is_final && !whole.peak_bytes && view_gpu_count(message->core) > 1)
        whole.known = false;
    if (whole.known)
        spec.footprint = whole;
    return spec;
}

int history_on_plan(struct message *message)
{
    WIRE_EACH (group, message->fields, WIRE_TAG_GROUP) {
        struct core_group_spec spec = describe_group(message, group);

        core_plan_add(message->client, &spec);
        core_kernel_list_free(&spec.kernels);
    }
    if (wire_number(message->fields, WIRE_TAG_LAST))
        core_plan_seal(message->core, message->client);
    return 0;
}

static int need_store(struct daemon *daemon)
{
    if (!daemon->store)
        history_open(daemon, daemon->state_folder);
    history_record(daemon);
    return daemon->store ? 0 : error_set(GPUGATE_ESTORE, "%s", daemon->store_trouble);
}

static struct store_filter filter_in(const struct message *message)
{
    const char *project = wire_text(message->fields, WIRE_TAG_PROJECT);
    const char *pattern = wire_text(message->fields, WIRE_TAG_PATTERN);
    bool this_run = wire_number(message->fields, WIRE_TAG_RUN);

    return (struct store_filter){
        .uid = message->peer->uid,
        .project = *project ? project : NULL,
        .pattern = *pattern ? pattern : NULL,
        .run = this_run ? message_outermost_run(message) : 0,
    };
}

int history_on_list(struct message *message)
{
    struct store_filter filter = filter_in(message);
    int64_t cursor = wire_number(message->fields, WIRE_TAG_CURSOR);
    struct trace page = {0};
    int rc = need_store(message->daemon);

    if (rc == 0)
        rc = store_list(message->daemon->store, &filter, &cursor, PAGE_RECORDS, &page);
    for (size_t i = 0; i < page.count; i++) {
        char *line = trace_record_line(&page.records[i]);

        wire_put_text(&message->reply, WIRE_TAG_JSON, line);
        free(line);
    }
    wire_put_number(&message->reply, WIRE_TAG_CURSOR, cursor);
    trace_free(&page);
    return rc;
}

int history_on_forget(struct message *message)
{
    struct store_filter filter = filter_in(message);
    int64_t count = 0;
    int rc = need_store(message->daemon);

    if (rc == 0)
        rc = store_forget(message->daemon->store, &filter, &count);
    wire_put_number(&message->reply, WIRE_TAG_COUNT, count);
    return rc < 0 ? rc : store_flush(message->daemon->store);
}

static void fill_if_empty(char **text, const char *fallback)
{
    if (**text)
        return;
    free(*text);
    *text = xstrdup(fallback);
}

static int import_line(struct message *message, const char *line)
{
    struct trace_record record;
    int rc = trace_record_parse(line, &record);

    if (rc < 0)
        return rc;
    fill_if_empty(&record.project, wire_text(message->fields, WIRE_TAG_PROJECT));
    fill_if_empty(&record.gpu_model, model_of(message->daemon, 0));
    while (record.sample_count > CORE_SAMPLES_MAX)
        record.sample_count = core_thin_samples(record.samples, record.sample_count);
    rc = store_put(message->daemon->store, message->peer->uid, 0, &record);
    trace_record_free(&record);
    return rc;
}

int history_on_import(struct message *message)
{
    int64_t count = 0;
    int rc = need_store(message->daemon);

    if (rc < 0)
        return rc;
    WIRE_EACH (line, message->fields, WIRE_TAG_JSON) {
        if (rc == 0)
            rc = import_line(message, wire_as_text(line));
        count += rc == 0;
    }
    wire_put_number(&message->reply, WIRE_TAG_COUNT, count);

    int flushed = store_flush(message->daemon->store);

    return rc < 0 ? rc : flushed;
}
