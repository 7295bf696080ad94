#include "daemon/peer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "daemon/messages.h"
#include "daemon/readings.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/must.h"

#define READ_BYTES (16 * KIB)
#define UNREAD_MAX_BYTES (2 * WIRE_FRAME_MAX) /* replies that a stopped client has not taken */

struct pending_write {
    uv_write_t request;
    char bytes[];
};

static void on_closed(uv_handle_t *handle)
{
    struct peer *peer = handle->data;

    wire_free(&peer->input);
    free(peer);
}

void peer_close(struct peer *peer)
{
    if (peer->client)
        core_client_close(peer->daemon->core, peer->client);
    peer->client = NULL;
    list_remove(&peer->link);
    uv_close((uv_handle_t *)&peer->pipe, on_closed);
}

static void on_written(uv_write_t *request, int status)
{
    (void)status; /* a connection that has failed shows that on its next read */
    free(request);
}

static void queue_write(struct peer *peer, const char *bytes, size_t length)
{
    uv_stream_t *stream = (uv_stream_t *)&peer->pipe;
    struct pending_write *write = must_calloc(1, sizeof *write + length);
    uv_buf_t buffer = uv_buf_init(memcpy(write->bytes, bytes, length), (unsigned)length);

    if (uv_stream_get_write_queue_size(stream) > (size_t)UNREAD_MAX_BYTES ||
        uv_write(&write->request, stream, &buffer, 1, on_written) < 0) {
        free(write);
        peer->broken = true;
    }
}

void peer_reply(struct peer *peer, uint32_t id, struct wire_buffer *reply)
{
    if (id == 0 || peer->broken)
        return;
    if (wire_finish(reply, id) < 0) {
        messages_put_error(reply, GPUGATE_EPROTOCOL);
        must_succeed(wire_finish(reply, id) == 0);
    }

    uv_buf_t buffer = uv_buf_init((char *)reply->data, (unsigned)reply->length);
    int status = uv_try_write((uv_stream_t *)&peer->pipe, &buffer, 1);
    size_t sent = (size_t)max64(status, 0);

    if (status < 0 && status != UV_EAGAIN)
        peer->broken = true;
    else if (sent < reply->length)
        queue_write(peer, buffer.base + sent, reply->length - sent);
}

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer)
{
    struct peer *peer = handle->data;
    unsigned char *space = wire_reserve(&peer->input, READ_BYTES);

    (void)suggested;
    must_succeed(space);
    *buffer = uv_buf_init((char *)space, READ_BYTES);
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer)
{
    struct peer *peer = stream->data;
    struct wire_buffer *input = &peer->input;
    struct wire_frame frame;
    size_t done = 0;
    int size = 0;

    (void)buffer;
    core_advance(peer->daemon->core, clock_now_ms());
    input->length += (size_t)max64(count, 0);
    while (count > 0 && !peer->broken &&
           (size = wire_parse(input->data + done, input->length - done, &frame)) > 0) {
        messages_handle(peer, &frame);
        done += (size_t)size;
    }
    wire_consume(input, done);
    if (!input->length)
        wire_free(input);
    if (size < 0)
        log_line("dropping process %d: %s", (int)peer->pid, error_message());
    if (count < 0 || size < 0 || peer->broken)
        peer_close(peer);
}

void peer_accept(struct daemon *daemon)
{
    struct peer *peer = must_calloc(1, sizeof *peer);
    uv_stream_t *stream = (uv_stream_t *)&peer->pipe;
    struct ucred credentials;
    socklen_t size = sizeof credentials;
    int fd = -1;

    peer->daemon = daemon;
    uv_pipe_init(&daemon->loop, &peer->pipe, 0);
    peer->pipe.data = peer;
    list_append(&daemon->peers, &peer->link);
    if (uv_accept((uv_stream_t *)&daemon->listener, stream) < 0 ||
        uv_fileno((uv_handle_t *)stream, &fd) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0 ||
        uv_read_start(stream, on_allocate, on_read) < 0) {
        peer_close(peer);
        return;
    }
    peer->pid = credentials.pid;
    peer->uid = credentials.uid;
    readings_vet(daemon, peer);
}
