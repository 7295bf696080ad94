#include "slurm/arrays.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "slurm/task_state.h"
#include "util/error.h"
#include "util/files.h"
#include "util/log.h"
#include "util/text.h"
#include "util/xalloc.h"

#define LINE_MAX_BYTES 400

struct array_task *arrays_load(const struct submission *submission)
{
    int count = submission->slurm.shard_count;
    struct array_task *tasks = xcalloc((size_t)count + 1, sizeof *tasks);
    json_t *arrays = json_load_file(submission_path(submission, "arrays.json").text, 0, NULL);

    for (int shard = 1; shard <= count; shard++)
        tasks[shard] =
            (struct array_task){json_integer_value(json_array_get(arrays, (size_t)shard - 1)),
                                shard, "PENDING", "", ""};
    json_decref(arrays);
    return tasks;
}

void arrays_forget(const struct submission *submission)
{
    unlink(submission_path(submission, "arrays.json").text);
}

int arrays_abandon(const struct submission *submission)
{
    struct array_task *tasks = arrays_load(submission);
    int rc = slurm_cancel(tasks + 1, (size_t)submission->slurm.shard_count);

    if (rc == 0)
        arrays_forget(submission);
    free(tasks);
    return rc;
}

static void save(const struct submission *submission, const struct array_task *tasks)
{
    json_t *arrays = json_array();

    for (int shard = 1; shard <= submission->slurm.shard_count; shard++)
        json_array_append_new(arrays, json_integer(tasks[shard].array));

    char *text = text_from_json(arrays, 0);

    if (files_put(submission_path(submission, "arrays.json").text, text) < 0)
        log_line("%s", error_message());
    free(text);
}

/* Such as "1-3,7". */
static char *ranges_of(const bool *wanted, int count)
{
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);

    xalloc_check(out);
    for (int first = 1, last; first <= count; first = last + 1) {
        last = first;
        if (!wanted[first])
            continue;
        while (last < count && wanted[last + 1])
            last++;
        fprintf(out, "%s%d", ftell(out) ? "," : "", first);
        if (last > first)
            fprintf(out, "-%d", last);
    }
    xalloc_check(fclose(out) == 0);
    return text;
}

/* In a pattern for a file's name, a percent sign has to be doubled. */
static void add_output(struct argv *arguments, const char *folder)
{
    char *escaped = xcalloc(2 * strlen(folder) + 1, 1);

    for (char *next = escaped; *folder; folder++) {
        if (*folder == '%')
            *next++ = '%';
        *next++ = *folder;
    }
    argv_add_format(arguments, "--output=%s/%%a.out", escaped);
    argv_add(arguments, "--open-mode=append");
    free(escaped);
}

/* The user's arguments come last, because sbatch takes the later of two conflicting options. */
static int build_arguments(const struct spool *spool, const struct submission *submission,
                           const char *ranges, struct argv *arguments)
{
    struct argv own = {0};
    int rc = slurm_parse_arguments(submission->slurm.sbatch, &own);

    argv_add_format(arguments, "--job-name=gpugate-%" PRId64, submission->id);
    argv_add_format(arguments, "--array=%s", ranges);
    argv_add(arguments, "--nodes=1");
    add_output(arguments, spool->folder);
    if (spool->slurm_has_gpus)
        slurm_request_gpu(&own);
    argv_add_all(arguments, &own);
    argv_add_format(arguments, "%s/task.sh", spool->folder);
    argv_free(&own);
    return rc;
}

int arrays_launch(const struct spool *spool, const struct submission *submission,
                  const bool *wanted, struct array_task *tasks)
{
    char *ranges = ranges_of(wanted, spool->shard_count);
    struct argv arguments = {0};
    int64_t array = 0;
    int rc = build_arguments(spool, submission, ranges, &arguments);

    if (rc == 0 && (rc = slurm_submit(&arguments, &array)) == 0) {
        for (int shard = 1; shard <= spool->shard_count; shard++)
            if (wanted[shard])
                tasks[shard] = (struct array_task){array, shard, "PENDING", "", ""};
        save(submission, tasks);
        log_line("Slurm job %" PRId64 " has shard%s %s of %d", array,
                 strpbrk(ranges, ",-") ? "s" : "", ranges, spool->shard_count);
    }
    argv_free(&arguments);
    free(ranges);
    return rc;
}

static void keep_line(const char *line, void *last)
{
    if (*line != '\n')
        snprintf(last, LINE_MAX_BYTES, ": %.*s", (int)strcspn(line, "\n"), line);
}

char *arrays_explain(const struct spool *spool, const struct array_task *task)
{
    struct path path = path_format("%s/%d.out", spool->folder, task->number);
    char last[LINE_MAX_BYTES] = "";
    int64_t offset = 0;

    spool_read_lines(path.text, &offset, keep_line, last);
    if (access(spool->folder, F_OK) < 0)
        snprintf(last, sizeof last,
                 ": %.250s has been removed; --shared-dir puts it out of harm's way",
                 spool->folder);
    else if (access(path.text, F_OK) < 0 && strcmp(task->state, "FAILED") == 0)
        snprintf(last, sizeof last,
                 " before it began. The nodes must see %.250s; --shared-dir names another folder",
                 spool->folder);
    if (task_state_of(task).phase == TASK_HELD)
        return xformat("Slurm holds job %" PRId64 "_%d as %s (%s)%s", task->array, task->number,
                       task->state, task->reason, last);
    if (!*task->state)
        return xformat("Slurm no longer knows job %" PRId64 "_%d%s", task->array, task->number,
                       last);
    return xformat("Slurm job %" PRId64 "_%d ended as %s%s%s%s", task->array, task->number,
                   task->state, *task->node ? " on " : "", task->node, last);
}
