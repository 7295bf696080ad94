#include "doctor/timed_child.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/capture.h"
#include "util/clock.h"
#include "util/descriptors.h"
#include "util/error.h"
#include "util/spawn.h"
#include "util/units.h"

#define POLL_MS 2
#define REAP_WAIT_MS 2000 /* a process that is stuck in a driver does not die */
#define ANSWER_MAX_BYTES (256 * KIB)
#define ERROR_STATUS 125 /* of a child whose function failed; its last line is the cause */

static enum child_failure last_failure;
static const int ending_signals[] = {SIGINT, SIGTERM, SIGHUP};

void timed_child_hold_signals(bool hold)
{
    struct sigaction action;
    sigset_t signals;

    sigemptyset(&signals);
    for (size_t i = 0; i < COUNT_OF(ending_signals); i++)
        if (sigaction(ending_signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&signals, ending_signals[i]);
    sigprocmask(hold ? SIG_BLOCK : SIG_UNBLOCK, &signals, NULL);
}

bool timed_child_is_interrupted(void)
{
    bool interrupted = false;
    sigset_t pending;

    sigpending(&pending);
    for (size_t i = 0; i < COUNT_OF(ending_signals); i++)
        interrupted |= sigismember(&pending, ending_signals[i]) == 1;
    return interrupted;
}

static _Noreturn void serve(timed_child_function *function, const void *data, int answer_fd,
                            int output_fd)
{
    timed_child_hold_signals(false);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    descriptors_silence(STDIN_FILENO);
    dup2(output_fd, STDOUT_FILENO);
    dup2(output_fd, STDERR_FILENO);

    json_t *answer = function(data);

    if (!answer) {
        dprintf(output_fd, "\n%s\n", error_message());
        _exit(ERROR_STATUS);
    }
    json_dumpfd(answer, answer_fd, JSON_COMPACT);
    descriptors_write(answer_fd, "\n", 1);
    for (;;)
        pause();
}

int timed_child_start(struct timed_child *child, timed_child_function *function, const void *data)
{
    int output_fd = memfd_create("gpugate-doctor", MFD_CLOEXEC);
    int ends[2] = {-1, -1};
    pid_t pid = -1;

    *child = (struct timed_child){0};
    fflush(NULL);
    if (output_fd >= 0 && pipe2(ends, O_CLOEXEC) == 0)
        pid = spawn_fork(SPAWN_TIED, (int[]){ends[1], output_fd}, 2);
    if (pid == 0)
        serve(function, data, ends[1], output_fd);

    int rc = pid < 0 ? error_system("cannot start a child") : 0;

    close(ends[1]);
    if (rc < 0) {
        last_failure = CHILD_NOT_STARTED;
        close(ends[0]);
        close(output_fd);
        return rc;
    }
    *child = (struct timed_child){.pid = pid, .answer_fd = ends[0], .output_fd = output_fd};
    return 0;
}

static enum child_failure failure_of(int wait_status)
{
    static const int faults[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};

    if (WIFEXITED(wait_status))
        return WEXITSTATUS(wait_status) == ERROR_STATUS ? CHILD_GAVE_ERROR : CHILD_EXITED;
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        if (WTERMSIG(wait_status) == faults[i])
            return CHILD_CRASHED;
    return CHILD_KILLED;
}

enum child_failure timed_child_failure(void)
{
    return last_failure;
}

static void describe_end(const struct timed_child *child)
{
    char text[ERROR_MESSAGE_MAX];
    const char *line = capture_last_line(child->output_fd, text, sizeof text);
    int status = child->wait_status;

    last_failure = failure_of(status);
    if (WIFSIGNALED(status))
        error_describe("it %s (%s)%s%s", last_failure == CHILD_KILLED ? "was killed" : "crashed",
                       strsignal(WTERMSIG(status)), *line ? ": " : "", line);
    else if (*line)
        error_describe("%s", line);
    else
        error_describe("it exited with %d", WEXITSTATUS(status));
}

static bool reap(struct timed_child *child)
{
    if (child->pid && waitpid(child->pid, &child->wait_status, WNOHANG) != 0)
        child->pid = 0;
    return !child->pid;
}

bool timed_child_has_ended(struct timed_child *child, int64_t timeout_ms)
{
    for (int64_t end_ms = clock_now_ms() + timeout_ms; !reap(child); clock_sleep_ms(POLL_MS))
        if (clock_now_ms() >= end_ms || timed_child_is_interrupted())
            return false;
    describe_end(child);
    return true;
}

bool timed_child_exited_with(const struct timed_child *child, int status)
{
    return WIFEXITED(child->wait_status) && WEXITSTATUS(child->wait_status) == status;
}

static json_t *parse_answer(const char *text)
{
    json_t *answer = json_loads(text, 0, NULL);

    if (!answer) {
        last_failure = CHILD_CRASHED;
        error_describe("its answer is not JSON");
    }
    return answer;
}

json_t *timed_child_ask(struct timed_child *child, timed_child_function *function, const void *data,
                        int64_t timeout_ms)
{
    if (timed_child_start(child, function, data) < 0)
        return NULL;

    static char text[ANSWER_MAX_BYTES];
    struct pollfd source = {.fd = child->answer_fd, .events = POLLIN};
    int64_t end_ms = clock_now_ms() + timeout_ms;
    size_t length = 0;

    while (!length || text[length - 1] != '\n') {
        ssize_t got = poll(&source, 1, POLL_MS) > 0
                          ? read(source.fd, text + length, sizeof text - 1 - length)
                          : 0;

        length += (size_t)max64(got, 0);
        if (got <= 0 && timed_child_has_ended(child, POLL_MS))
            return NULL;
        if (got <= 0 && (clock_now_ms() >= end_ms || timed_child_is_interrupted())) {
            last_failure = CHILD_TIMED_OUT;
            error_describe("it did not answer within %s", duration_text(timeout_ms).text);
            return NULL;
        }
    }
    text[length] = '\0';
    return parse_answer(text);
}

void timed_child_end(struct timed_child *child)
{
    if (child->pid)
        kill(child->pid, SIGKILL);
    for (int64_t end_ms = clock_now_ms() + REAP_WAIT_MS; !reap(child) && clock_now_ms() < end_ms;)
        clock_sleep_ms(1);
    if (child->answer_fd) {
        close(child->answer_fd);
        close(child->output_fd);
    }
    *child = (struct timed_child){0};
}

json_t *timed_child_run(timed_child_function *function, const void *data, int64_t timeout_ms)
{
    struct timed_child child;
    json_t *answer = timed_child_ask(&child, function, data, timeout_ms);

    timed_child_end(&child);
    return answer;
}
