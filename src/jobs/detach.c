#include "jobs/detach.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/descriptors.h"
#include "util/error.h"
#include "util/log.h"
#include "util/spawn.h"

#define LOG_RESERVE_BYTES 4096

/* The runner gives up the submitter's stderr, or whoever reads it would wait for the runner. */
static void open_log(const struct submission *submission)
{
    int log_fd = open(submission_path(submission, "runner.log").text,
                      O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, 0600);

    /* Space is reserved, because the log's likeliest message is that the disk is full. */
    fallocate(log_fd, FALLOC_FL_KEEP_SIZE, 0, LOG_RESERVE_BYTES);
    descriptors_replace(STDERR_FILENO, log_fd);
}

/* The runner opens the journal again, so that it shares no file offset with the submitter. */
static int reread_journal(struct submission *submission)
{
    close(fileno(submission->journal.file)); /* fclose() would seek in it */
    return submission_open_journal(submission);
}

static int await_start(int tie_fd, bool tied)
{
    char cause[ERROR_MESSAGE_MAX] = "the runner ended before it was under way";

    if (recv(tie_fd, cause, sizeof cause - 1, 0) <= 0 || *cause) {
        close(tie_fd);
        return error_set(GPUGATE_ESYSTEM, "%s", cause);
    }
    if (!tied) {
        send(tie_fd, "", 1, MSG_NOSIGNAL);
        close(tie_fd);
    }
    return 0;
}

int detach_runner(struct submission *submission, const struct detach_options *how)
{
    struct submission_lease lease;
    int tie[2] = {-1, -1};
    int rc = submission_lease(submission, &lease);

    if (rc < 0)
        return rc;

    bool paired = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, tie) == 0;
    const int kept[] = {lease.journal_fd, lease.control_fd, tie[1],
                        fileno(submission->journal.file)};
    pid_t pid = paired ? spawn_fork(SPAWN_DETACHED, kept, COUNT_OF(kept)) : -1;

    if (pid == 0) {
        open_log(submission);
        if (reread_journal(submission) < 0 || how->run(submission, &lease, tie[1]) < 0) {
            send(tie[1], error_message(), strlen(error_message()) + 1, MSG_NOSIGNAL);
            _exit(EXIT_FAILURE);
        }
        if (how->finish && how->finish(submission, how->argument) < 0)
            log_line("%s", error_message());
        _exit(EXIT_SUCCESS);
    }
    rc = pid < 0 ? error_system("cannot start the runner") : 0;
    close(lease.journal_fd);
    close(lease.control_fd);
    close(tie[1]);
    if (rc < 0)
        close(tie[0]);
    else if ((rc = await_start(tie[0], how->tied)) < 0)
        spawn_wait(pid, NULL); /* the failed runner holds the lease until it has exited */
    return rc;
}
