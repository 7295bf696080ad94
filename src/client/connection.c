/*
 * Any number of threads may wait for replies. One of them reads for all, with the lock released, so
 * a lone caller makes its round trip with no thread switch, and a thread that frees memory never
 * waits behind one that is queued for some.
 */
#include "client/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/address.h"
#include "client/start_daemon.h"
#include "util/clock.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/spawn.h"

/* How long a client waits for a daemon that is starting or restarting. */
#define DAEMON_WAIT_MS TIMER_MS(DAEMON_RETURN, 30000)
#define RETRY_MS 20
#define READ_BYTES 4096

struct waiter {
    struct waiter *next;
    uint32_t id;
    struct call *call;
    bool answered;
};

static struct connection {
    int fd; /* keeps its number across reconnections, so no thread can use a recycled one */
    bool open;
    unsigned generation; /* counts the connections made */
    bool reading, watched;
    uint32_t last_id;
    struct waiter *waiters;
    struct wire_buffer input; /* belongs to the thread that is reading */
} self = {.fd = -1};

static void forget_in_child(void)
{
    if (self.fd >= 0)
        close(self.fd);
    self = (struct connection){.fd = -1};
}

static bool send_all(int fd, const struct wire_buffer *frame)
{
    for (size_t sent = 0; sent < frame->length;) {
        ssize_t count = send(fd, frame->data + sent, frame->length - sent, MSG_NOSIGNAL);

        if (count < 0 && errno != EINTR)
            return false;
        sent += (size_t)max64(count, 0);
    }
    return true;
}

static bool receive_some(int fd, struct wire_buffer *input)
{
    size_t wanted = READ_BYTES + input->length;
    unsigned char *space = wire_reserve(input, wanted);
    ssize_t count = 0;

    while (space && (count = recv(fd, space, wanted, 0)) < 0 && errno == EINTR)
        continue;
    input->length += (size_t)max64(count, 0);
    return count > 0;
}

static int error_in(struct wire_view reply)
{
    int64_t code = wire_number(reply, WIRE_TAG_ERROR);

    return code < 0 ? error_set((int)code, "%s", wire_text(reply, WIRE_TAG_TEXT)) : 0;
}

/* GPUGATE_EDAEMON means that another try may succeed. */
static int send_hello(struct state *state, int fd)
{
    struct call call = call_begin(WIRE_HELLO);
    struct wire_frame reply = {0};

    wire_put_number(&call.frame, WIRE_TAG_VERSION, WIRE_VERSION);
    wire_put_number(&call.frame, WIRE_TAG_OLDEST_VERSION, WIRE_OLDEST_VERSION);
    state_put_identity(state, &call.frame);
    state_put_holdings(state, &call.frame);

    int rc = wire_finish(&call.frame, 1);
    bool sent = rc == 0 && send_all(fd, &call.frame);

    while (rc == 0 && sent && receive_some(fd, &call.storage))
        rc = wire_parse(call.storage.data, call.storage.length, &reply);
    if (rc == 0)
        rc = error_set(GPUGATE_EDAEMON, "the daemon closed the connection or did not answer");
    if (rc > 0)
        rc = error_in(reply.fields);
    if (rc == 0 && wire_number(reply.fields, WIRE_TAG_VERSION) < WIRE_OLDEST_VERSION)
        rc = error_set(GPUGATE_EPROTOCOL, "the daemon is too old for this client; restart it");
    if (rc == 0) {
        state_take_lane(state, reply.fields);
        state_take_gpus(state, reply.fields);
    }
    call_free(&call);
    return rc;
}

static void set_receive_timeout(int fd, int64_t ms)
{
    struct timeval timeout = {.tv_sec = ms / 1000};

    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
}

/* Makes `fd` the connection, or closes it on failure. */
static int adopt_socket(struct state *state, const struct address *address, int fd)
{
    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    int rc = 0;

    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    if (address->private && peer.uid != geteuid())
        rc = error_set(GPUGATE_EINVAL,
                       "the daemon at %s is another user's; give each user a "
                       "state folder of their own",
                       address->path);
    set_receive_timeout(fd, DAEMON_WAIT_MS);
    if (rc == 0)
        rc = send_hello(state, fd);
    set_receive_timeout(fd, 0);
    if (rc == 0 && self.fd >= 0 && dup3(fd, self.fd, O_CLOEXEC) < 0)
        rc = error_system("cannot keep the connection to the daemon");
    if (rc < 0 || self.fd >= 0)
        close(fd);
    else
        self.fd = fd;
    if (rc < 0)
        return rc;
    wire_free(&self.input);
    self.open = true;
    self.generation++;
    return 0;
}

static int try_to_open(struct state *state, const struct address *address)
{
    int fd = address_connect(address);

    if (fd < 0 && address->private) {
        state_unlock();

        int rc = start_daemon();

        state_lock();
        if (rc < 0 || self.open || self.reading)
            return rc < 0 || self.open ? rc : GPUGATE_EDAEMON;
        fd = address_connect(address);
    }
    return fd < 0 ? fd : adopt_socket(state, address, fd);
}

int connection_open(struct state *state)
{
    struct address address;

    if (self.open)
        return 0;
    state_on_fork(forget_in_child);

    int64_t deadline_ms = clock_now_ms() + DAEMON_WAIT_MS;
    int rc = address_find(&address);

    while (rc == 0 && !self.open) {
        if (self.reading) {
            state_wait(); /* the reader is about to see the end of the old connection */
            continue;
        }
        rc = try_to_open(state, &address);

        /* Inside a run there has been a daemon, even if this process never reached it. */
        bool expected_back = address.private || self.generation > 0 || environment_text(ENV_RUN);

        if (rc == GPUGATE_EDAEMON && expected_back && clock_now_ms() < deadline_ms) {
            state_unlock();
            clock_sleep_ms(RETRY_MS);
            state_lock();
            rc = 0;
        }
    }
    return rc;
}

static void lose_connection(void)
{
    shutdown(self.fd, SHUT_RDWR);
    self.open = false;
    state_wake_all();
}

static void deliver(const struct wire_frame *frame)
{
    for (struct waiter *waiter = self.waiters; waiter; waiter = waiter->next) {
        if (waiter->id != frame->id)
            continue;

        unsigned char *copy = wire_reserve(&waiter->call->storage, frame->fields.length);

        if (copy)
            memcpy(copy, frame->fields.data, frame->fields.length);
        waiter->call->reply = (struct wire_view){copy, copy ? frame->fields.length : 0};
        waiter->answered = true;
    }
}

static void read_for_all(void)
{
    struct wire_frame frame;
    int size = 0;

    self.reading = true;
    state_unlock();

    bool alive = receive_some(self.fd, &self.input);

    state_lock();
    self.reading = false;
    while (alive && (size = wire_parse(self.input.data, self.input.length, &frame)) > 0) {
        deliver(&frame);
        wire_consume(&self.input, (size_t)size);
    }
    if (!alive || size < 0)
        lose_connection();
    state_wake_all();
}

/* False if the connection was lost first. */
static bool exchange(struct call *call, uint32_t id)
{
    struct waiter waiter = {self.waiters, id, call, false};
    unsigned generation = self.generation;

    if (!send_all(self.fd, &call->frame)) {
        lose_connection();
        return false;
    }
    self.waiters = &waiter;
    while (!waiter.answered && self.open && self.generation == generation) {
        if (self.reading)
            state_wait();
        else
            read_for_all();
    }

    struct waiter **link = &self.waiters;

    while (*link != &waiter)
        link = &(*link)->next;
    *link = waiter.next;
    return waiter.answered;
}

int connection_call(struct state *state, struct call *call)
{
    const int attempts_max = 20; /* a request that kills every daemon must not do so for ever */
    int cancel_state;
    int rc = 0;
    bool answered = false;

    /* Cancellation is off, because it would leave the waiter linked on a stack that is gone. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    for (int i = 0; i < attempts_max && rc == 0 && !answered; i++) {
        rc = connection_open(state);
        self.last_id = self.last_id % INT32_MAX + 1;
        if (rc == 0)
            rc = wire_finish(&call->frame, self.last_id);
        answered = rc == 0 && exchange(call, self.last_id);
    }
    pthread_setcancelstate(cancel_state, NULL);
    if (rc < 0)
        return rc;
    if (!answered)
        return error_set(GPUGATE_EDAEMON, "the daemon keeps closing the connection; see its log");
    return call->reply.data ? error_in(call->reply)
                            : error_set(GPUGATE_ESYSTEM, "out of host memory");
}

void connection_post(struct wire_buffer *frame)
{
    if (self.open && (wire_finish(frame, 0) < 0 || !send_all(self.fd, frame)))
        lose_connection();
}

static void *watch(void *unused)
{
    struct state *state = state_lock();

    while (connection_open(state) == 0) {
        struct pollfd end = {.fd = self.fd, .events = POLLRDHUP};
        unsigned generation = self.generation;

        state_unlock();
        while (poll(&end, 1, -1) < 0 && errno == EINTR)
            continue;
        state_lock();
        if (end.revents & POLLNVAL)
            break; /* the host program has closed every descriptor */
        if (self.generation == generation)
            lose_connection();
    }
    self.watched = false;
    state_unlock();
    return unused;
}

void connection_watch(void)
{
    if (!self.watched)
        self.watched = spawn_thread(watch);
}

bool connection_is_open(void)
{
    return self.open;
}

bool connection_was_restored(void)
{
    return self.generation > 1;
}

void call_free(struct call *call)
{
    wire_free(&call->frame);
    wire_free(&call->storage);
}
