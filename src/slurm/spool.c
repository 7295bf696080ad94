#include "slurm/spool.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/project.h"
#include "jobs/job_shards.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/files.h"
#include "util/json_get.h"
#include "util/text.h"
#include "util/xalloc.h"

#define FORMAT_VERSION 2 /* in version 1, cwd was a link */

struct path spool_path(const struct spool *spool, const char *name)
{
    return path_format("%s/%s", spool->folder, name);
}

struct path spool_attempt_path(const struct spool *spool, int shard, int attempt, const char *name)
{
    return path_format("%s/%d.%d/%s", spool->folder, shard, attempt, name);
}

/* The file is opened, because NFS may answer stat() from its cache. */
bool spool_attempt_has(const struct spool *spool, int shard, int attempt, const char *name)
{
    FILE *file = fopen(spool_attempt_path(spool, shard, attempt, name).text, "re");

    return file && fclose(file) == 0;
}

static int copy_in(const char *folder, const struct submission *submission, const char *name,
                   const char *new_name)
{
    return files_copy(submission_path(submission, name).text,
                      path_format("%s/%s", folder, new_name).text);
}

static int put_path(const char *folder, const char *name, const char *target)
{
    return files_put_path(path_format("%s/%s", folder, name).text, target);
}

/* Assigns each job to a shard. For a command, job N is shard N. */
static int assign_shards(const struct submission *submission, json_t *shard_of)
{
    struct split split = {0};

    job_shards_describe(&submission->graph, &split);

    int rc =
        split_solve_for(&split, &(struct shard){1, submission->slurm.shard_count,
                                                submission_path(submission, "history.jsonl").text});

    for (size_t job = 0; rc == 0 && job < split.count; job++)
        json_array_append_new(shard_of,
                              json_integer(submission->slurm.is_command ? (json_int_t)job + 1
                                                                        : split.tests[job].shard));
    split_free(&split);
    return rc;
}

static int write_plan(const char *folder, const struct submission *submission, bool slurm_has_gpus)
{
    struct path path = path_format("%s/plan.json", folder);
    char project[PROJECT_NAME_MAX];
    json_t *shard_of = json_array();
    int rc = assign_shards(submission, shard_of);

    project_name(project);

    json_t *plan = json_pack("{si so si sb sb so}", "version", FORMAT_VERSION, "project",
                             text_json(project), "shards", submission->slurm.shard_count,
                             "is_command", submission->slurm.is_command, "slurm_has_gpus",
                             slurm_has_gpus, "shard_of", shard_of);

    if (rc == 0 && json_dump_file(plan, path.text, JSON_COMPACT) < 0)
        rc = error_system("cannot write %s", path.text);
    json_decref(plan);
    return rc;
}

static void write_quoted(FILE *out, const char *word)
{
    fputs(" '", out);
    for (; *word; word++)
        if (*word == '\'')
            fputs("'\\''", out);
        else
            fputc(*word, out);
    fputc('\'', out);
}

static void write_script(FILE *out, const void *folder)
{
    const char *program = environment_text(ENV_PROGRAM);

    fputs("#!/bin/sh\nexec", out);
    write_quoted(out, program ? program : "gpugate");
    fputs(" outpost", out);
    write_quoted(out, folder);
    fputc('\n', out);
}

static int fill(const char *folder, const struct submission *submission, bool slurm_has_gpus)
{
    int rc;

    if ((rc = copy_in(folder, submission, "jobs.jsonl", "jobs.jsonl")) == 0 &&
        (rc = copy_in(folder, submission, "history.jsonl", "history.jsonl")) == 0 &&
        (rc = copy_in(folder, submission, "journal.jsonl", "earlier.jsonl")) == 0 &&
        (rc = put_path(folder, "cwd", submission->cwd)) == 0 &&
        (rc = files_write(path_format("%s/task.sh", folder).text, write_script, folder)) == 0 &&
        (rc = files_put(path_format("%s/.gitignore", folder).text, "*\n")) == 0)
        rc = write_plan(folder, submission, slurm_has_gpus);
    return rc;
}

int spool_create(struct spool *spool, const struct submission *submission, bool slurm_has_gpus)
{
    const char *parent = submission->slurm.folder ? submission->slurm.folder : submission->cwd;
    char *folder = files_make_folder(parent, ".gpugate-");

    if (!folder)
        return error_set(GPUGATE_ESYSTEM, "%s; --shared-dir names another that the nodes see",
                         error_message());

    int rc = fill(folder, submission, slurm_has_gpus);

    if (rc == 0 && (rc = spool_open(spool, folder)) == 0)
        rc = put_path(submission->folder, "spool", folder);
    if (rc < 0)
        files_remove_tree(folder);
    free(folder);
    return rc;
}

bool spool_exists(const struct submission *submission)
{
    char *folder = spool_of(submission);
    bool exists = folder;

    free(folder);
    return exists;
}

char *spool_of(const struct submission *submission)
{
    char *path = files_get_path(submission_path(submission, "spool").text);
    char *folder = path ? realpath(path, NULL) : NULL;

    free(path);
    return folder;
}

static bool read_shards(struct spool *spool, const json_t *shard_of)
{
    size_t counts[SHARDS_MAX + 1] = {0};

    spool->job_count = json_array_size(shard_of);
    spool->shard_of = xcalloc(spool->job_count + 1, sizeof *spool->shard_of);
    spool->place_of = xcalloc(spool->job_count + 1, sizeof *spool->place_of);
    for (size_t job = 0; job < spool->job_count; job++) {
        json_int_t shard = json_integer_value(json_array_get(shard_of, job));

        if (shard < 1 || shard > spool->shard_count)
            return false;
        spool->shard_of[job] = (int)shard;
        spool->place_of[job] = counts[shard]++;
    }
    return spool->job_count > 0;
}

int spool_open(struct spool *spool, const char *folder)
{
    spool->folder = xstrdup(folder);

    struct path path = spool_path(spool, "plan.json");
    json_error_t syntax;
    json_t *plan = json_load_file(path.text, 0, &syntax);
    int rc = 0;

    spool->project = xstrdup(json_get_text(plan, "project"));
    spool->shard_count = (int)clamp64(json_get_number(plan, "shards"), 0, SHARDS_MAX);
    spool->is_command = json_get_flag(plan, "is_command");
    spool->slurm_has_gpus = json_get_flag(plan, "slurm_has_gpus");
    if (!plan)
        rc = error_set(GPUGATE_ESTORE, "cannot read the plan: %s", syntax.text);
    else if (json_get_number(plan, "version") > FORMAT_VERSION)
        rc = error_set(GPUGATE_ESTORE, "%s was written by a newer gpugate", path.text);
    else if (!read_shards(spool, json_object_get(plan, "shard_of")))
        rc = error_set(GPUGATE_ESTORE, "%s is damaged", path.text);
    json_decref(plan);
    return rc;
}

void spool_close(struct spool *spool)
{
    free(spool->place_of);
    free(spool->shard_of);
    free(spool->project);
    free(spool->folder);
    *spool = (struct spool){0};
}

void spool_remove(const struct spool *spool, const struct submission *submission)
{
    unlink(submission_path(submission, "spool").text);
    files_remove_tree(spool->folder);
}

static int make_folder(const struct spool *spool, int shard, int attempt, const char *name)
{
    struct path path = spool_attempt_path(spool, shard, attempt, name);

    if (mkdir(path.text, 0700) == 0)
        return 0;
    return errno == EEXIST ? 1 : error_system("cannot create %s", path.text);
}

int spool_begin_attempt(const struct spool *spool, int shard)
{
    int attempt = 1;
    int rc;

    while ((rc = make_folder(spool, shard, attempt, "")) > 0)
        attempt++;
    if (rc == 0 && (rc = make_folder(spool, shard, attempt, "logs")) == 0)
        rc = make_folder(spool, shard, attempt, "reports");
    return rc < 0 ? rc : attempt;
}

int spool_cancel(const struct spool *spool, size_t job)
{
    struct path path = spool_path(spool, "cancelled");
    FILE *file = fopen(path.text, "ae");
    bool written = file && fprintf(file, "%zu\n", job + 1) > 0;
    return file && fclose(file) == 0 && written ? 0 : error_system("cannot write %s", path.text);
}

/* The file is opened anew each time, since only then must NFS show what others have written. */
void spool_read_lines(const char *path, int64_t *offset, void (*visit)(const char *, void *),
                      void *context)
{
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t size = 0;
    ssize_t length;

    if (!file)
        return;
    fseeko(file, *offset, SEEK_SET);
    /* A part that has not arrived yet reads as NULs. */
    while ((length = getline(&line, &size, file)) > 0 && line[length - 1] == '\n' &&
           strlen(line) == (size_t)length) {
        *offset += length;
        visit(line, context);
    }
    free(line);
    fclose(file);
}
