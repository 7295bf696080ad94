#include "daemon/peer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "daemon/limits.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/xalloc.h"

#define READ_BYTES (16 * KIB)
#define SPARE_CONNECTIONS 256
#define SHARE_MS 2                    /* of one turn of the loop */
#define UNREAD_PAUSE_BYTES (64 * KIB) /* replies that a stopped client has not taken */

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

static uint64_t key_of(uid_t uid)
{
    return (uint64_t)uid + 1;
}

static void join_user(struct peer *peer)
{
    struct map *users = &peer->daemon->users;

    peer->user = map_get(users, key_of(peer->uid));
    if (!peer->user) {
        peer->user = xcalloc(1, sizeof *peer->user);
        xalloc_check(map_put(users, key_of(peer->uid), peer->user));
    }
    peer->user->connections++;
}

static void leave_user(struct peer *peer)
{
    peer->user->input_bytes -= (int64_t)peer->input.length;
    if (--peer->user->connections == 0)
        free(map_remove(&peer->daemon->users, key_of(peer->uid)));
}

void peer_close(struct peer *peer)
{
    if (peer->user)
        leave_user(peer);
    if (peer->client)
        core_client_close(peer->daemon->core, peer->client);
    peer->client = NULL;
    list_remove(&peer->link);
    peer->daemon->peer_count--;
    uv_close((uv_handle_t *)&peer->pipe, on_closed);
}

static void on_written(uv_write_t *request, int status)
{
    struct peer *peer = request->handle->data;

    peer->broken |= status < 0;
    free(request);
}

static void queue_write(struct peer *peer, const char *bytes, size_t length)
{
    uv_stream_t *stream = (uv_stream_t *)&peer->pipe;
    struct pending_write *write = xcalloc(1, sizeof *write + length);
    uv_buf_t buffer = uv_buf_init(memcpy(write->bytes, bytes, length), (unsigned)length);

    if (uv_write(&write->request, stream, &buffer, 1, on_written) < 0) {
        free(write);
        peer->broken = true;
    }
}

void peer_put_error(struct wire_buffer *reply, int code)
{
    wire_begin(reply, WIRE_REPLY);
    wire_put_number(reply, WIRE_TAG_ERROR, code);
    wire_put_text(reply, WIRE_TAG_TEXT, error_message());
}

void peer_reply(struct peer *peer, uint32_t id, struct wire_buffer *reply)
{
    if (id == 0 || peer->broken)
        return;
    if (wire_finish(reply, id) < 0) {
        peer_put_error(reply, GPUGATE_EPROTOCOL);
        xalloc_check(wire_finish(reply, id) == 0);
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
    xalloc_check(space);
    *buffer = uv_buf_init((char *)space, READ_BYTES);
}

static bool takes_replies(const struct peer *peer)
{
    return uv_stream_get_write_queue_size((const uv_stream_t *)&peer->pipe) < UNREAD_PAUSE_BYTES;
}

static void drop(struct peer *peer)
{
    log_line("dropping process %d of user %u: %s", (int)peer->pid, (unsigned)peer->uid,
             error_message());
    peer_close(peer);
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer);

/* Handles frames for one share of time. The peer may be closed afterwards. */
static void serve(struct peer *peer)
{
    struct wire_buffer *input = &peer->input;
    int64_t began_ms = clock_now_ms();
    struct wire_frame frame;
    size_t done = 0;
    int size = 0;

    core_advance(peer->daemon->core, began_ms);
    while (!peer->broken && input->length &&
           (size = wire_parse(input->data + done, input->length - done, &frame)) > 0 &&
           takes_replies(peer) && (!done || clock_now_ms() - began_ms < SHARE_MS)) {
        peer->on_frame(peer, &frame);
        done += (size_t)size;
    }
    peer->user->input_bytes -= (int64_t)done;
    wire_consume(input, done);
    if (!input->length)
        wire_free(input);
    if (size < 0)
        drop(peer);
    else if (peer->broken)
        peer_close(peer);
    else if (size > 0 && !peer->paused)
        uv_read_stop((uv_stream_t *)&peer->pipe);
    else if (size == 0 && peer->paused)
        uv_read_start((uv_stream_t *)&peer->pipe, on_allocate, on_read);
    peer->paused = size > 0;
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer)
{
    struct peer *peer = stream->data;

    (void)buffer;
    if (count < 0) {
        peer_close(peer);
        return;
    }
    peer->input.length += (size_t)count;
    peer->user->input_bytes += count;
    if (peer->user->input_bytes > LIMIT_INPUT_BYTES_PER_USER && peer->input.length > READ_BYTES) {
        error_describe("that user has over %s of unfinished messages",
                       size_text(LIMIT_INPUT_BYTES_PER_USER).text);
        drop(peer);
        return;
    }
    serve(peer);
    /* libuv would go on reading from a peer that keeps its socket full. */
    if (count == READ_BYTES && !peer->paused && !uv_is_closing((uv_handle_t *)stream)) {
        uv_read_stop(stream);
        peer->paused = true;
    }
}

bool peer_resume_all(struct daemon *daemon)
{
    bool more = false;

    LIST_EACH (struct peer, peer, &daemon->peers) {
        if (!peer->paused)
            continue;
        serve(peer);
        more |= peer->paused && takes_replies(peer);
    }
    return more;
}

struct peer *peer_accept(struct daemon *daemon, peer_frame_callback *on_frame)
{
    struct peer *peer = xcalloc(1, sizeof *peer);
    uv_stream_t *stream = (uv_stream_t *)&peer->pipe;
    struct ucred credentials;
    socklen_t size = sizeof credentials;
    int fd = -1;

    peer->daemon = daemon;
    peer->on_frame = on_frame;
    uv_pipe_init(&daemon->loop, &peer->pipe, 0);
    peer->pipe.data = peer;
    list_append(&daemon->peers, &peer->link);
    daemon->peer_count++;
    if (uv_accept((uv_stream_t *)&daemon->listener, stream) < 0 ||
        uv_fileno((uv_handle_t *)stream, &fd) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0 ||
        uv_read_start(stream, on_allocate, on_read) < 0) {
        peer_close(peer);
        return NULL;
    }
    peer->pid = credentials.pid;
    peer->uid = credentials.uid;

    join_user(peer);
    /* A few past the limit are let in, so that their HELLO can be answered with the reason. */
    if (peer->user->connections <= LIMIT_CONNECTIONS_PER_USER + SPARE_CONNECTIONS)
        return peer;
    peer_close(peer);
    return NULL;
}
