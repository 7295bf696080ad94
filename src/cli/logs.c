#include <fcntl.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/slurm.h"
#include "jobs/submission.h"
#include "util/text.h"
#include "util/xalloc.h"

#define POLL_MS 50
#define SHOWN_WHOLE (-1)

enum {
    FOLLOW,
    JSON,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [FOLLOW] = {"follow", NULL, "go on until the job, or the submission, has ended", 'f'},
    [JSON] = {"json", NULL, "print each piece as a line of JSON, with its job's name"},
};

struct viewer {
    const struct submission *submission;
    size_t first, end; /* the jobs to show */
    int64_t *shown_bytes;
    size_t latest; /* the job whose heading was written last */
    bool json, in_line;
};

static void write_json(const char *name, const char *piece, size_t length)
{
    json_t *line = json_pack("{ss so}", "job", name, "output", text_json_bytes(piece, length));

    json_dumpf(line, stdout, 0);
    putchar('\n');
    json_decref(line);
}

static void write_piece(struct viewer *viewer, size_t job, const char *piece, size_t length)
{
    const char *name = viewer->submission->graph.nodes[job]->name;

    if (viewer->json) {
        write_json(name, piece, length);
        return;
    }
    if (viewer->latest != job && viewer->end - viewer->first > 1) {
        char *printable = text_printable(name);

        printf("%s==> %s <==\n", viewer->in_line ? "\n" : "", printable);
        free(printable);
    }
    fwrite(piece, 1, length, stdout);
    viewer->latest = job;
    viewer->in_line = piece[length - 1] != '\n';
}

static void show_more(struct viewer *viewer, size_t job)
{
    static char piece[64 * KIB];
    int fd = open(submission_log_path(viewer->submission->folder, job).text, O_RDONLY | O_CLOEXEC);
    ssize_t length;

    if (fd < 0)
        return;
    while (!ferror(stdout) &&
           (length = pread(fd, piece, sizeof piece, viewer->shown_bytes[job])) > 0) {
        /* A piece of JSON must not end in the middle of a character. */
        for (int back = 0;
             back < 4 && length >= (ssize_t)sizeof piece - 3 && (piece[length - 1] & 0x80); back++)
            if ((piece[--length] & 0xc0) == 0xc0)
                break;
        write_piece(viewer, job, piece, (size_t)length);
        viewer->shown_bytes[job] += length;
    }
    close(fd);
}

/* False once every job to be shown has ended. */
static bool show_all(struct viewer *viewer)
{
    bool more_to_come = false;

    for (size_t job = viewer->first; job < viewer->end; job++) {
        enum job_state state = viewer->submission->journal.results[job].state;

        if (state != JOB_PENDING && viewer->shown_bytes[job] != SHOWN_WHOLE)
            show_more(viewer, job);
        if (job_has_ended(state))
            viewer->shown_bytes[job] = SHOWN_WHOLE;
        more_to_come |= !job_has_ended(state);
    }
    return fflush(stdout) == 0 && more_to_come;
}

static int view(struct submission *submission, const struct cli_arguments *arguments)
{
    struct viewer viewer = {.submission = submission,
                            .end = submission->graph.count,
                            .latest = SIZE_MAX,
                            .json = arguments->values[JSON]};

    if (arguments->operand_count == 2) {
        const struct graph_node *node = graph_find(&submission->graph, arguments->operands[1]);

        if (!node)
            return GPUGATE_EINVAL;
        viewer.first = node->index;
        viewer.end = node->index + 1;
    }

    int runner_fd = arguments->values[FOLLOW] ? submission_reach_runner(submission) : -1;
    bool last_poll;

    viewer.shown_bytes = xcalloc(viewer.end, sizeof *viewer.shown_bytes);
    do {
        last_poll = submission_await_runner(runner_fd, POLL_MS);
        journal_catch_up(&submission->journal);
    } while (show_all(&viewer) && !last_poll);
    if (runner_fd >= 0)
        close(runner_fd);
    free(viewer.shown_bytes);
    return 0;
}

static int run(const struct cli_arguments *arguments)
{
    struct submission submission = {0};
    int rc = submission_open(&submission, arguments->operands[0]);

    if (rc == 0 && (rc = cli_slurm_rejoin(&submission)) == 0)
        rc = view(&submission, arguments);
    submission_close(&submission);
    return rc;
}

const struct cli_command cli_logs = {
    .name = "logs",
    .operands = "[ID [JOB]]",
    .summary = "Show the output of a submission's jobs",
    .details = "Without an ID, it takes your latest from this folder.\n\n"
               "    gpugate logs -f 7 gemm",
    .options = options,
    .operands_max = 2,
    .run = run,
};
