#include "daemon/run_log_read.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "daemon/run_log_write.h"
#include "store/runs.h"
#include "util/text.h"
#include "util/xalloc.h"

#define PAGE_BYTES MIB

static void open_runs(struct message *message, struct runs *runs)
{
    run_log_flush(message->daemon, message->peer->uid);
    runs_open(runs, message->daemon->state_folder, message->peer->uid);
}

static int put_page(struct message *message, const char *path)
{
    int64_t cursor = max64(0, wire_number(message->fields, WIRE_TAG_CURSOR));
    char *page = xcalloc(PAGE_BYTES + 1, 1);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : pread(fd, page, PAGE_BYTES, cursor);
    int rc = length < 0 ? error_system("cannot read %s", path) : 0;

    wire_put_text(&message->reply, WIRE_TAG_TEXT, page);
    wire_put_number(&message->reply, WIRE_TAG_CURSOR, length == PAGE_BYTES ? cursor + length : 0);
    if (fd >= 0)
        close(fd);
    free(page);
    return rc;
}

int run_log_on_read(struct message *message)
{
    int64_t id = wire_number(message->fields, WIRE_TAG_INDEX);
    bool own = wire_number(message->fields, WIRE_TAG_RUN);
    struct runs runs;
    int rc;

    open_runs(message, &runs);
    if (!id && !own && runs.count)
        id = runs.entries[runs.count - 1].id;

    const struct runs_entry *entry = runs_find(&runs, id, message_outermost_run(message));

    if (entry)
        wire_put_number(&message->reply, WIRE_TAG_INDEX, entry->id);
    if (entry)
        rc = put_page(message, runs_path(&runs, entry).text);
    else if (id)
        rc = error_set(
            GPUGATE_EINVAL,
            "you have no run %" PRId64 "; `gpugate report --list` shows those that are kept", id);
    else
        rc = error_set(GPUGATE_ESTORE, own ? "the run had no task, or could not be recorded"
                                           : "none of your runs has had a task yet");
    runs_close(&runs);
    return rc;
}

int run_log_on_list(struct message *message)
{
    struct runs runs;

    open_runs(message, &runs);
    for (size_t i = runs.count > RUNS_KEPT ? runs.count - RUNS_KEPT : 0; i < runs.count; i++) {
        struct path path = runs_path(&runs, &runs.entries[i]);
        json_t *header = json_load_file(path.text, JSON_DISABLE_EOF_CHECK, NULL);

        if (!header)
            continue;
        json_object_del(header, "cards");
        json_object_set_new(header, "id", json_integer(runs.entries[i].id));

        char *text = text_from_json(header, JSON_COMPACT);

        wire_put_text(&message->reply, WIRE_TAG_JSON, text);
        free(text);
    }
    runs_close(&runs);
    return 0;
}
