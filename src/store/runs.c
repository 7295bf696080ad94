#include "store/runs.h"

#include <dirent.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/address.h"
#include "util/environment.h"
#include "util/xalloc.h"

static int compare_ids(const void *a, const void *b)
{
    return compare64(((const struct runs_entry *)a)->id, ((const struct runs_entry *)b)->id);
}

void runs_open(struct runs *runs, const char *state_folder, uint32_t uid)
{
    *runs = (struct runs){.folder = xformat("%s/runs/%" PRIu32, state_folder, uid)};

    DIR *folder = opendir(runs->folder);

    for (const struct dirent *file; folder && (file = readdir(folder));) {
        const char *dash = strchr(file->d_name, '-');

        if (!dash)
            continue;
        runs->entries = xgrow(runs->entries, runs->count, sizeof *runs->entries);
        runs->entries[runs->count++] = (struct runs_entry){
            .id = (int64_t)leading_number(file->d_name), .token = leading_number(dash + 1)};
    }
    if (folder)
        closedir(folder);
    if (runs->count)
        qsort(runs->entries, runs->count, sizeof *runs->entries, compare_ids);
}

void runs_close(struct runs *runs)
{
    free(runs->entries);
    free(runs->folder);
}

const struct runs_entry *runs_find(const struct runs *runs, int64_t id, uint64_t token)
{
    for (size_t i = 0; i < runs->count; i++)
        if (id ? runs->entries[i].id == id : runs->entries[i].token == token)
            return &runs->entries[i];
    return NULL;
}

struct path runs_path(const struct runs *runs, const struct runs_entry *entry)
{
    return path_format("%s/%" PRId64 "-%" PRIu64 ".jsonl", runs->folder, entry->id, entry->token);
}

struct path runs_new_path(const struct runs *runs, uint64_t token)
{
    int64_t id = runs->count ? runs->entries[runs->count - 1].id + 1 : 1;

    if (!runs->count)
        address_make_folders(runs->folder);
    return runs_path(runs, &(struct runs_entry){.id = id, .token = token});
}

void runs_prune(const struct runs *runs)
{
    int64_t bytes = 0;

    for (size_t newer = 0; newer < runs->count; newer++) {
        const struct runs_entry *entry = &runs->entries[runs->count - 1 - newer];
        struct path path = runs_path(runs, entry);
        struct stat status;

        if (newer < RUNS_KEPT && stat(path.text, &status) == 0)
            bytes += status.st_size;
        if ((newer + 1 >= RUNS_KEPT || bytes > RUNS_USER_MAX_BYTES) && !entry->is_live)
            unlink(path.text);
    }
}
