#include "jobs/detach.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/descriptors.h"
#include "util/error.h"
#include "util/log.h"

#define LOG_RESERVE_BYTES 4096

/* A caller that reads the submitter's output, as $(...) does, must not be kept waiting by it. */
static void leave_caller(const struct submission *submission, const struct submission_lease *lease,
                         int tie_fd)
{
    const int kept[] = {lease->journal_fd, lease->control_fd, tie_fd,
                        fileno(submission->journal.file)};
    char *path = submission_path(submission, "runner.log");
    int log_fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, 0600);
    sigset_t none;

    free(path);
    /* Its likeliest message is that the disk has filled up. */
    fallocate(log_fd, FALLOC_FL_KEEP_SIZE, 0, LOG_RESERVE_BYTES);
    setsid();
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    descriptors_silence(STDIN_FILENO);
    descriptors_silence(STDOUT_FILENO);
    dup2(log_fd < 0 ? STDOUT_FILENO : log_fd, STDERR_FILENO);
    descriptors_close_others(STDERR_FILENO + 1, kept, COUNT_OF(kept));
}

/* The two processes must not share a place in the journal. */
static int reread_journal(struct submission *submission)
{
    char *path = submission_path(submission, "journal.jsonl");
    struct journal own;
    int rc = journal_open(&own, path, submission->graph.count);

    if (rc == 0) {
        close(fileno(submission->journal.file)); /* fclose() would seek in it */
        submission->journal = own;
    }
    free(path);
    return rc;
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

int detach_runner(struct submission *submission, const struct detachment *how)
{
    struct submission_lease lease;
    int tie[2] = {-1, -1};
    int rc = submission_lease(submission, &lease);

    if (rc < 0)
        return rc;

    pid_t pid = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, tie) < 0 ? -1 : fork();

    if (pid == 0) {
        leave_caller(submission, &lease, tie[1]);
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
        waitpid(pid, NULL, 0); /* until then it would pass for a runner */
    return rc;
}
