#include "supervise/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/descriptors.h"
#include "util/error.h"
#include "util/files.h"
#include "util/log.h"
#include "util/spawn.h"
#include "util/xalloc.h"

#define PIECE_BYTES (64 * KIB)

void output_open(struct output *output, enum output_kind kind, const char *path)
{
    output->kind = kind;
    output->path = path;
    output->fd = kind == OUTPUT_RELAYED ? STDERR_FILENO : -1;
    output->overflow_fd = -1;
    output->pipe_fd = -1;
    output->error = 0;
    output->attempt_bytes = 0;
    output->retime_ms = NULL;
}

static void close_pipe(struct output *output)
{
    if (output->pipe_fd >= 0)
        close(output->pipe_fd);
    output->pipe_fd = -1;
}

static void close_file(struct output *output)
{
    if (output->overflow_fd >= 0)
        close(output->overflow_fd);
    output->overflow_fd = -1;
    if (output->kind == OUTPUT_RELAYED || output->fd < 0)
        return;
    close(output->fd);
    output->fd = -1;
}

static int open_spool_in(const char *folder)
{
    struct path path = path_format("%s/gpugate-output-XXXXXX", folder);
    int fd = mkostemp(path.text, O_CLOEXEC);

    if (fd >= 0)
        unlink(path.text);
    return fd;
}

/* /tmp is the fallback, because TMPDIR is the test's own and need not exist. */
static int open_spool(void)
{
    int fd = open_spool_in(files_temporary_parent());

    return fd >= 0 ? fd : open_spool_in("/tmp");
}

/* On a full disk the rest is kept in memory, because ctest's patterns may match any part. */
static bool withhold(struct output *output, const char *bytes, size_t length)
{
    if (output->overflow_fd < 0) {
        if (output->fd < 0)
            output->fd = open_spool();
        if (output->fd >= 0 && descriptors_write(output->fd, bytes, length))
            return true;
        if (output->fd >= 0 && ftruncate(output->fd, output->attempt_bytes - (int64_t)length) < 0)
            return false;
        output->overflow_fd = memfd_create("gpugate-output", MFD_CLOEXEC);
    }
    return output->overflow_fd >= 0 && descriptors_write(output->overflow_fd, bytes, length);
}

static void forward(struct output *output, const char *bytes, size_t length)
{
    if (output->fd < 0 && output->kind == OUTPUT_LOGGED)
        output->fd = open(output->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (output->kind == OUTPUT_WITHHELD
            ? withhold(output, bytes, length)
            : output->fd >= 0 && descriptors_write(output->fd, bytes, length))
        return;
    output->error = errno;
    /* The command's pipe is closed too, so that it gets the EPIPE that it would have got alone. */
    if (errno == EPIPE)
        close_pipe(output);
}

static void keep_ends(struct output *output, const char *bytes, size_t length)
{
    while (length) {
        bool early = output->attempt_bytes < OUTPUT_END_BYTES;
        int64_t at = output->attempt_bytes % OUTPUT_END_BYTES;
        size_t count = (size_t)min64((int64_t)length, OUTPUT_END_BYTES - at);

        memcpy((early ? output->start : output->end) + at, bytes, count);
        output->attempt_bytes += (int64_t)count;
        bytes += count;
        length -= count;
    }
}

/* Returns the number of bytes moved. */
static int64_t move(struct output *output, int64_t most_bytes, int64_t *timeout_ms)
{
    static char piece[PIECE_BYTES];
    ssize_t length = read(output->pipe_fd, piece, (size_t)min64(most_bytes, sizeof piece));

    if (length == 0)
        close_pipe(output);
    if (length <= 0)
        return 0;
    keep_ends(output, piece, (size_t)length);
    forward(output, piece, (size_t)length);
    if (output->retime_ms)
        *timeout_ms = output->retime_ms(piece, (size_t)length);
    return length;
}

static bool is_reader_blocked(const struct output *output)
{
    struct pollfd writable = {.fd = output->fd, .events = POLLOUT};

    return output->kind == OUTPUT_RELAYED && poll(&writable, 1, 0) == 0;
}

/* While the reader is blocked, the command blocks too, but the supervisor's clock runs on. */
struct pollfd output_awaits(const struct output *output)
{
    if (output->pipe_fd >= 0 && is_reader_blocked(output))
        return (struct pollfd){.fd = output->fd, .events = POLLOUT};
    return (struct pollfd){.fd = output->pipe_fd, .events = POLLIN};
}

int64_t output_pump(struct output *output)
{
    int64_t timeout_ms = 0;

    if (output->pipe_fd >= 0 && !is_reader_blocked(output))
        move(output, output->kind == OUTPUT_RELAYED ? PIPE_BUF : PIECE_BYTES, &timeout_ms);
    return timeout_ms;
}

void output_drain(struct output *output)
{
    int64_t ignored_ms;
    int64_t moved_bytes = 1;
    int waiting_bytes = 0;

    if (output->pipe_fd >= 0)
        ioctl(output->pipe_fd, FIONREAD, &waiting_bytes);
    /* One more read finds the end, if every writer has gone. */
    for (int64_t left_bytes = waiting_bytes + 1; output->pipe_fd >= 0 && left_bytes && moved_bytes;
         left_bytes -= moved_bytes)
        moved_bytes = move(output, left_bytes, &ignored_ms);
}

int output_begin(struct output *output)
{
    int ends[2];

    close_pipe(output);
    if (output->kind == OUTPUT_WITHHELD)
        close_file(output);
    output->attempt_bytes = 0;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system("cannot make a pipe for the command's output");
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    output->pipe_fd = ends[0];
    return ends[1];
}

bool output_takes_stdout(const struct output *output)
{
    struct stat out;
    struct stat err;

    /* If stdout and stderr are one file, both take the pipe, which keeps their order. */
    return output->kind != OUTPUT_RELAYED ||
           (fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 &&
            out.st_dev == err.st_dev && out.st_ino == err.st_ino);
}

/* A child relays the output of the command's background processes after gpugate has exited. */
static void start_background_relay(struct output *output)
{
    int64_t ignored_ms;

    if (spawn_fork(0, &output->pipe_fd, 1) != 0)
        return;
    descriptors_replace(STDIN_FILENO, output->pipe_fd);
    descriptors_silence(STDOUT_FILENO);
    output->pipe_fd = STDIN_FILENO;
    fcntl(STDIN_FILENO, F_SETFL, 0);
    while (output->pipe_fd >= 0)
        move(output, PIECE_BYTES, &ignored_ms);
    _exit(0);
}

void output_close(struct output *output)
{
    if (output->kind == OUTPUT_RELAYED && output->pipe_fd >= 0)
        start_background_relay(output);
    close_pipe(output);
    close_file(output);
}

void output_note(struct output *output, const char *format, ...)
{
    char text[ERROR_MESSAGE_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!output || output->kind == OUTPUT_RELAYED) {
        log_line("%s", text);
    } else if (output->kind == OUTPUT_LOGGED) {
        char *line = xformat("gpugate: %s\n", text);

        forward(output, line, strlen(line));
        free(line);
    }
}

char *output_text(const struct output *output)
{
    int64_t total_bytes = output->attempt_bytes;
    int64_t start_bytes = min64(total_bytes, OUTPUT_END_BYTES);
    int64_t length = min64(total_bytes, 2 * OUTPUT_END_BYTES);
    char *text = xcalloc((size_t)length + 1, 1);

    for (int64_t i = 0; i < length; i++) {
        const char *byte = i < start_bytes
                               ? &output->start[i]
                               : &output->end[(total_bytes - length + i) % OUTPUT_END_BYTES];

        text[i] = *(*byte ? byte : " ");
    }
    return text;
}

static bool copy_whole(int from_fd, int to_fd)
{
    return from_fd < 0 || (lseek(from_fd, 0, SEEK_SET) == 0 && descriptors_copy(from_fd, to_fd));
}

int output_release(struct output *output, int fd)
{
    errno = output->error;
    if (output->error || !copy_whole(output->fd, fd) || !copy_whole(output->overflow_fd, fd))
        return error_system("cannot pass on the command's output");
    return 0;
}
