#include "jobs/submission.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "config/config.h"
#include "shard/shard.h"
#include "util/clock.h"
#include "util/descriptors.h"
#include "util/error.h"
#include "util/json_get.h"
#include "util/xalloc.h"

#define FORMAT_VERSION 2 /* version 1 had links in place of path files */
#define KEPT_SECONDS (30 * 24 * 3600)
#define ID_DIGITS_MAX 15
#define LOCK_RETRY_MS 20
#define LOCK_WAIT_MS 20000

struct path submission_path(const struct submission *submission, const char *name)
{
    return path_format("%s/%s", submission->folder, name);
}

struct path submission_log_path(const char *folder, size_t job)
{
    struct path logs = path_format("%s/logs", folder);
    struct stat status;
    bool is_path_file = stat(logs.text, &status) == 0 && S_ISREG(status.st_mode);
    char *elsewhere = is_path_file ? files_get_path(logs.text) : NULL;
    struct path path = path_format("%s/%zu.log", elsewhere ? elsewhere : logs.text, job + 1);

    free(elsewhere);
    return path;
}

static int find_submissions_folder(char **parent)
{
    char *state;
    int rc = config_state_folder(&state);

    if (rc < 0)
        return rc;
    *parent = xformat("%s/submissions", state);
    free(state);
    return 0;
}

/* 0 for anything but a positive number. */
static int64_t id_in(const char *text)
{
    return max64(0, digits_parse(text, ID_DIGITS_MAX));
}

static bool came_from(const char *parent, int64_t id, const char *cwd)
{
    char *origin = files_get_path(path_format("%s/%" PRId64 "/cwd", parent, id).text);
    bool same = origin && strcmp(origin, cwd) == 0;

    free(origin);
    return same;
}

/* The latest id among the submissions from `cwd`, or among all if that is NULL. */
static int64_t latest_id(const char *parent, const char *cwd)
{
    DIR *folder = opendir(parent);
    int64_t latest = 0;

    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        int64_t id = id_in(entry->d_name);

        if (id > latest && (!cwd || came_from(parent, id, cwd)))
            latest = id;
    }
    if (folder)
        closedir(folder);
    return latest;
}

static void name_folder(struct submission *submission, const char *parent, int64_t id)
{
    free(submission->folder);
    submission->id = id;
    submission->folder = xformat("%s/%" PRId64, parent, id);
}

static int make_folder(struct submission *submission, const char *parent)
{
    if (mkdir(parent, 0700) < 0 && errno != EEXIST)
        return error_system("cannot create %s", parent);
    for (int64_t id = latest_id(parent, NULL) + 1;; id++) {
        name_folder(submission, parent, id);
        if (mkdir(submission->folder, 0700) == 0)
            return 0;
        if (errno != EEXIST)
            return error_system("cannot create %s", submission->folder);
    }
}

static void write_jobs(FILE *out, const void *data)
{
    const struct submission *submission = data;

    for (size_t i = 0; i < submission->graph.count; i++)
        fprintf(out, "%s\n", submission->graph.nodes[i]->line);
}

static void write_header(FILE *out, const void *data)
{
    const struct submission *submission = data;
    const struct submission_slurm *slurm = &submission->slurm;
    json_t *header = json_pack("{si sb ss*}", "version", FORMAT_VERSION, "fail_fast",
                               submission->fail_fast, "shard", submission->shard);

    json_put_number(header, "jobs", (json_int_t)submission->graph.count);
    if (slurm->shard_count)
        json_object_set_new(header, "slurm",
                            json_pack("{si sb ss* ss*}", "shards", slurm->shard_count, "is_command",
                                      slurm->is_command, "sbatch", slurm->sbatch, "folder",
                                      slurm->folder));
    json_dumpf(header, out, 0);
    json_decref(header);
}

static int open_journal(struct submission *submission, size_t job_count)
{
    return journal_open(&submission->journal, submission_path(submission, "journal.jsonl").text,
                        job_count);
}

int submission_open_journal(struct submission *submission)
{
    return open_journal(submission, submission->graph.count);
}

/* Without the lock, the submission would only be listed as damaged or interrupted for a moment. */
static void lock_folder(struct submission *submission)
{
    if ((submission->creation_lock = opendir(submission->folder)))
        flock(dirfd(submission->creation_lock), LOCK_EX);
}

bool submission_has_creator(const struct submission *submission)
{
    int fd = open(submission->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool is_locked = fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;

    if (fd >= 0)
        close(fd);
    return is_locked;
}

/* The header is written last, so that its presence shows that the rest is complete. */
static int fill_folder(struct submission *submission)
{
    int fd = open(submission->folder, O_PATH | O_CLOEXEC);
    int rc = 0;

    lock_folder(submission);
    if (fd < 0 || mkdirat(fd, "logs", 0700) < 0 || mkfifoat(fd, "control", 0600) < 0)
        rc = error_system("cannot write in %s", submission->folder);
    if (fd >= 0)
        close(fd);
    if (rc < 0 || (rc = files_put_path(submission_path(submission, "cwd").text, submission->cwd)) ||
        (rc =
             files_write(submission_path(submission, "jobs.jsonl").text, write_jobs, submission)) ||
        (rc = files_put(submission_path(submission, "journal.jsonl").text, "")) ||
        (rc = files_write(submission_path(submission, "submission.json").text, write_header,
                          submission)))
        return rc;
    return submission_open_journal(submission);
}

int submission_create(struct submission *submission)
{
    char *parent = NULL;

    submission->cwd = getcwd(NULL, 0);

    int rc = submission->cwd ? find_submissions_folder(&parent)
                             : error_system("cannot find the working folder");

    if (rc == 0 && (rc = make_folder(submission, parent)) == 0 &&
        (rc = fill_folder(submission)) < 0)
        submission_remove(submission);
    free(parent);
    return rc;
}

static char *copy_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? xstrdup(text) : NULL;
}

static struct submission_slurm read_slurm(const json_t *object)
{
    return (struct submission_slurm){
        .shard_count = (int)clamp64(json_get_number(object, "shards"), 0, SHARDS_MAX),
        .is_command = json_get_flag(object, "is_command"),
        .sbatch = copy_text(object, "sbatch"),
        .folder = copy_text(object, "folder"),
    };
}

static int read_header(struct submission *submission, size_t *job_count)
{
    struct path path = submission_path(submission, "submission.json");
    json_t *header = json_load_file(path.text, 0, NULL);
    json_int_t version = json_get_number(header, "version");
    int rc = 0;

    *job_count = (size_t)json_get_number(header, "jobs");
    submission->fail_fast = json_get_flag(header, "fail_fast");
    submission->shard = copy_text(header, "shard");
    submission->slurm = read_slurm(json_object_get(header, "slurm"));
    if (version > FORMAT_VERSION)
        rc = error_set(GPUGATE_ESTORE, "%s was written by a newer gpugate", path.text);
    else if (version < 1)
        rc = error_set(GPUGATE_ESTORE, "%s is missing or damaged", path.text);
    json_decref(header);
    return rc;
}

/* Version 0.1.0 stored no count. Its journal still names each job that has begun or ended. */
static int check_job_count(const struct submission *submission, size_t found, size_t job_count)
{
    if (!job_count)
        job_count = journal_count_jobs(submission_path(submission, "journal.jsonl").text);
    if (found >= job_count)
        return 0;
    return error_set(GPUGATE_ESTORE, "%s was cut short: it has %zu of the %zu jobs submitted",
                     submission_path(submission, "jobs.jsonl").text, found, job_count);
}

static int load_jobs(struct submission *submission, const char *path, size_t *count)
{
    submission->graph.may_be_empty = submission->shard;

    int rc = graph_load(&submission->graph, path, NULL);

    *count = submission->graph.count;
    return rc;
}

static int count_jobs(struct submission *submission, const char *path, size_t *count)
{
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t size = 0;
    ssize_t length;

    if (!file)
        return error_system("cannot read %s", path);
    while ((length = getline(&line, &size, file)) > 0)
        *count += line[0] == '{' && line[length - 1] == '\n';
    free(line);
    fclose(file);
    return *count || submission->shard ? 0 : error_set(GPUGATE_ESTORE, "%s has no jobs", path);
}

static int read_folder(struct submission *submission,
                       int (*read_jobs)(struct submission *, const char *path, size_t *count))
{
    size_t job_count;
    size_t found = 0;

    submission->junit = files_get_path(submission_path(submission, "junit").text);

    int rc = read_header(submission, &job_count);

    if (rc == 0 && !(submission->cwd = files_get_path(submission_path(submission, "cwd").text)))
        rc = GPUGATE_ESTORE;
    if (rc == 0)
        rc = read_jobs(submission, submission_path(submission, "jobs.jsonl").text, &found);
    if (rc == 0)
        rc = check_job_count(submission, found, job_count);
    return rc < 0 ? rc : open_journal(submission, found);
}

int submission_read_outline(struct submission *submission)
{
    return read_folder(submission, count_jobs);
}

/* The default is the latest from this folder, so that pipelines that share a user stay apart. */
static int64_t latest_id_from_here(const char *parent)
{
    char *cwd = getcwd(NULL, 0);
    int64_t id = cwd ? latest_id(parent, cwd) : 0;

    free(cwd);
    return id;
}

int submission_open(struct submission *submission, const char *id)
{
    char *parent;
    int rc = find_submissions_folder(&parent);

    if (rc < 0)
        return rc;
    name_folder(submission, parent, id ? id_in(id) : latest_id_from_here(parent));
    if (access(submission->folder, F_OK) == 0)
        rc = read_folder(submission, load_jobs);
    else if (id)
        rc = error_set(GPUGATE_EINVAL, "you have no submission '%.40s' in %s", id, parent);
    else
        rc = error_set(GPUGATE_EINVAL,
                       "you have no submission from this folder in %s; name one by its id", parent);
    free(parent);
    return rc;
}

int submission_keep_junit(struct submission *submission, const char *path)
{
    if (submission_has_runner(submission))
        return 0;

    free(submission->junit);
    submission->junit = files_absolute(path);
    return files_put_path(submission_path(submission, "junit").text, submission->junit);
}

void submission_close(struct submission *submission)
{
    if (submission->creation_lock)
        closedir(submission->creation_lock);
    journal_close(&submission->journal);
    graph_free(&submission->graph);
    free(submission->shard);
    free(submission->slurm.sbatch);
    free(submission->slurm.folder);
    free(submission->cwd);
    free(submission->junit);
    free(submission->folder);
    *submission = (struct submission){0};
}

void submission_remove(const struct submission *submission)
{
    files_remove_tree(submission->folder);
}

bool submission_has_runner(const struct submission *submission)
{
    int runner_fd = submission_reach_runner(submission);

    if (runner_fd >= 0)
        close(runner_fd);
    return runner_fd >= 0;
}

static bool is_expired(const struct submission *submission)
{
    struct stat status;
    bool old = (stat(submission_path(submission, "journal.jsonl").text, &status) == 0 ||
                stat(submission->folder, &status) == 0) &&
               time(NULL) - status.st_mtime > KEPT_SECONDS;

    return old && !submission_has_runner(submission);
}

static void replace_link(const struct submission *submission, const char *name)
{
    struct path file = submission_path(submission, name);
    struct stat status;
    bool is_link = lstat(file.text, &status) == 0 && S_ISLNK(status.st_mode);
    char *path = is_link ? files_get_path(file.text) : NULL;

    if (path)
        files_put_path(file.text, path);
    free(path);
}

static int names_submission(const struct dirent *entry)
{
    return entry->d_name[0] != '0' && id_in(entry->d_name);
}

int submission_each(void (*visit)(struct submission *, void *), void *context)
{
    char *parent;
    struct dirent **entries = NULL;
    int rc = find_submissions_folder(&parent);

    if (rc < 0)
        return rc;

    int count = scandir(parent, &entries, names_submission, versionsort);

    if (count < 0 && errno != ENOENT)
        rc = error_system("cannot read %s", parent);
    for (int i = 0; i < count; i++) {
        struct submission submission = {0};

        name_folder(&submission, parent, id_in(entries[i]->d_name));
        visit(&submission, context);
        submission_close(&submission);
        free(entries[i]);
    }
    free(entries);
    free(parent);
    return rc;
}

static void prune(struct submission *submission, void *unused)
{
    (void)unused;
    if (is_expired(submission)) {
        submission_remove(submission);
    } else {
        replace_link(submission, "cwd");
        replace_link(submission, "junit");
        replace_link(submission, "spool");
    }
}

void submission_prune(void)
{
    submission_each(prune, NULL);
}

static int open_inside(const struct submission *submission, const char *name, int flags)
{
    return open(submission_path(submission, name).text, flags | O_CLOEXEC);
}

/* With no runner, this waits for the lock: its holders are supervisors that are ending steps. */
static bool take_lock(const struct submission *submission, int fd)
{
    for (int64_t waited_ms = 0; flock(fd, LOCK_EX | LOCK_NB) < 0; waited_ms += LOCK_RETRY_MS) {
        if (errno != EWOULDBLOCK)
            return false;
        if (submission_has_runner(submission) || waited_ms >= LOCK_WAIT_MS) {
            errno = EWOULDBLOCK;
            return false;
        }
        clock_sleep_ms(LOCK_RETRY_MS);
    }
    return true;
}

int submission_lease(const struct submission *submission, struct submission_lease *lease)
{
    int fd = open_inside(submission, "journal.jsonl", O_WRONLY | O_APPEND);
    bool locked = fd >= 0 && take_lock(submission, fd);

    /* The FIFO is opened for writing too, or a read would give EOF while no client has it open. */
    *lease = (struct submission_lease){
        fd, locked ? open_inside(submission, "control", O_RDWR | O_NONBLOCK) : -1};
    if (lease->control_fd >= 0)
        return 0;

    int rc = errno == EWOULDBLOCK ? error_set(GPUGATE_EINVAL,
                                              "submission %" PRId64
                                              " is still running; see `gpugate wait %" PRId64 "`",
                                              submission->id, submission->id)
                                  : error_system("cannot take over %s", submission->folder);

    if (fd >= 0)
        close(fd);
    return rc;
}

int submission_reach_runner(const struct submission *submission)
{
    int fd = open_inside(submission, "control", O_WRONLY | O_NONBLOCK);
    struct stat status;

    /* A copy of the folder may have a plain file here, which anyone can open. */
    if (fd < 0 || (fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode)))
        return fd;
    close(fd);
    return -1;
}

bool submission_await_runner(int runner_fd, int ms)
{
    return runner_fd < 0 || poll(&(struct pollfd){.fd = runner_fd}, 1, ms) > 0;
}

void submission_cancel(int runner_fd, size_t job)
{
    uint64_t request = job == SUBMISSION_ALL_JOBS ? UINT64_MAX : job;
    sighandler_t before = signal(SIGPIPE, SIG_IGN); /* the runner may have just ended */

    descriptors_write(runner_fd, &request, sizeof request);
    signal(SIGPIPE, before);
}
