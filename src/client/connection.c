/*
 * Any number of threads may wait for replies. One of them reads for all, with the lock released, so
 * a lone caller makes its round trip with no thread switch, and a thread that frees memory never
 * waits behind one that is queued for some.
 *
 * A reply may take any time, but the daemon must show that it lives: a caller that hears nothing
 * sends a ping, and gives up once that has gone unanswered for too long. The silence is counted for
 * the whole process, so that later calls do not each sit it out again.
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
#include "util/descriptors.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/spawn.h"

#define PING_MS 1000 /* of silence before a ping; also the least that an answer is waited for */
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
    bool reading, watched, hurried;
    int64_t silent_since_ms; /* of the first ping or HELLO that has had no answer, or 0 */
    int64_t unanswered_ms;   /* when a HELLO was last given up */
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

/* How long a client waits for a daemon that is starting, restarting or silent. */
static int64_t daemon_wait_ms(void)
{
    static int64_t ms; /* read once, because another thread may be changing the environment */

    if (!ms)
        ms = TIMER_MS(DAEMON_RETURN, 30000);
    return ms;
}

static int64_t patience_ms(void)
{
    return self.hurried ? PING_MS : daemon_wait_ms();
}

static void begin_silence(void)
{
    if (!self.silent_since_ms)
        self.silent_since_ms = clock_now_ms();
}

static bool silence_is_too_long(void)
{
    return self.silent_since_ms && clock_now_ms() - self.silent_since_ms >= patience_ms();
}

static int silence_error(void)
{
    return error_set(GPUGATE_EDAEMON, "the daemon does not answer; is it stopped?");
}

static bool send_all(int fd, const struct wire_buffer *frame)
{
    for (size_t sent = 0; sent < frame->length;) {
        ssize_t count =
            send(fd, frame->data + sent, frame->length - sent, MSG_NOSIGNAL | MSG_DONTWAIT);

        if (count < 0 && errno != EAGAIN)
            return false;
        if (count < 0 && !descriptors_await(fd, POLLOUT, clock_now_ms() + patience_ms())) {
            self.silent_since_ms = clock_now_ms() - patience_ms();
            return false;
        }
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
static int send_hello(struct state *state, int fd, int64_t deadline_ms)
{
    struct call call = call_begin(WIRE_HELLO);
    struct wire_frame reply = {0};

    wire_put_number(&call.frame, WIRE_TAG_VERSION, WIRE_VERSION);
    wire_put_number(&call.frame, WIRE_TAG_OLDEST_VERSION, WIRE_OLDEST_VERSION);
    state_put_identity(state, &call.frame);
    state_put_holdings(state, &call.frame);

    int rc = wire_finish(&call.frame, 1);
    bool sent = rc == 0 && send_all(fd, &call.frame);

    /* After the deadline each try still gets a moment, unless another has only just had one. */
    if (clock_now_ms() - self.unanswered_ms >= PING_MS)
        deadline_ms = max64(deadline_ms, clock_now_ms() + PING_MS);
    while (rc == 0 && sent && descriptors_await(fd, POLLIN, deadline_ms) &&
           receive_some(fd, &call.storage))
        rc = wire_parse(call.storage.data, call.storage.length, &reply);
    if (rc == 0 && clock_now_ms() >= deadline_ms)
        self.unanswered_ms = clock_now_ms();
    if (rc == 0)
        rc = error_set(GPUGATE_EDAEMON,
                       "the daemon closed the connection or did not answer; is it stopped?");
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

/* Makes `fd` the connection, or closes it on failure. */
static int adopt_socket(struct state *state, const struct address *address, int fd,
                        int64_t deadline_ms)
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
    if (rc == 0)
        rc = send_hello(state, fd, deadline_ms);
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
    self.silent_since_ms = 0;
    self.generation++;
    return 0;
}

static int try_to_open(struct state *state, const struct address *address, int64_t deadline_ms)
{
    int fd = address_connect(address);

    if (fd < 0 && address->private) {
        state_unlock();

        int rc = start_daemon(max64(deadline_ms, clock_now_ms() + PING_MS));

        state_lock();
        if (rc < 0 || self.open || self.reading)
            return rc < 0 || self.open ? rc : GPUGATE_EDAEMON;
        fd = address_connect(address);
    }
    return fd < 0 ? fd : adopt_socket(state, address, fd, deadline_ms);
}

static int open_within(struct state *state, int64_t wait_ms)
{
    struct address address;

    if (self.open)
        return 0;
    state_on_fork(forget_in_child);
    begin_silence();

    int64_t deadline_ms = self.silent_since_ms + wait_ms;
    int rc = address_find(&address);

    while (rc == 0 && !self.open) {
        if (self.reading) {
            state_wait(PING_MS); /* the reader is about to see the end of the old connection */
            continue;
        }
        rc = try_to_open(state, &address, deadline_ms);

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

int connection_open(struct state *state)
{
    return open_within(state, patience_ms());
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

static void read_for_all(int64_t deadline_ms)
{
    struct wire_frame frame;
    int size = 0;

    self.reading = true;
    state_unlock();

    bool is_readable = descriptors_await(self.fd, POLLIN, deadline_ms);
    bool alive = !is_readable || receive_some(self.fd, &self.input);

    state_lock();
    self.reading = false;
    if (is_readable && alive)
        self.silent_since_ms = 0;
    while (is_readable && alive &&
           (size = wire_parse(self.input.data, self.input.length, &frame)) > 0) {
        deliver(&frame);
        wire_consume(&self.input, (size_t)size);
    }
    if (!alive || size < 0)
        lose_connection();
    state_wake_all();
}

static uint32_t next_id(void)
{
    self.last_id = self.last_id % INT32_MAX + 1;
    return self.last_id;
}

static void ping(void)
{
    struct wire_buffer frame = {0};

    begin_silence();
    wire_begin(&frame, WIRE_NOTE);
    if (wire_finish(&frame, next_id()) < 0 || !send_all(self.fd, &frame))
        lose_connection();
    wire_free(&frame);
}

static void await_news(int64_t deadline_ms)
{
    if (self.reading)
        state_wait(deadline_ms - clock_now_ms());
    else
        read_for_all(deadline_ms);
}

/* False if the daemon has been silent for too long. */
static bool await_reply(const struct waiter *waiter)
{
    unsigned generation = self.generation;
    int64_t ping_ms = clock_now_ms() + PING_MS;

    while (!waiter->answered && self.open && self.generation == generation) {
        if (waiter->call->has_no_deadline) {
            await_news(clock_now_ms() + daemon_wait_ms());
        } else if (clock_now_ms() < ping_ms) {
            await_news(ping_ms);
        } else if (silence_is_too_long()) {
            return false;
        } else {
            if (!self.silent_since_ms)
                ping();
            ping_ms = clock_now_ms() + PING_MS;
            await_news(ping_ms);
        }
    }
    return true;
}

/* Returns 1 with a reply, 0 if the connection was lost first, or an error. */
static int exchange(struct call *call)
{
    /* The answer to an old ping may have come since anyone last read. */
    if (silence_is_too_long())
        await_news(clock_now_ms());
    if (!self.open)
        return 0;
    if (silence_is_too_long() && !call->has_no_deadline)
        return silence_error();

    struct waiter waiter = {self.waiters, next_id(), call, false};
    int rc = wire_finish(&call->frame, waiter.id);

    if (rc < 0)
        return rc;
    if (!send_all(self.fd, &call->frame)) {
        lose_connection();
        return 0;
    }
    self.waiters = &waiter;

    bool daemon_lives = await_reply(&waiter);
    struct waiter **link = &self.waiters;

    while (*link != &waiter)
        link = &(*link)->next;
    *link = waiter.next;
    if (daemon_lives)
        return waiter.answered;
    /* The daemon may yet grant what nobody waits for. The next HELLO says what is really held. */
    if (!self.hurried)
        lose_connection();
    return silence_error();
}

int connection_call(struct state *state, struct call *call)
{
    const int attempts_max = 20; /* a request that kills every daemon must not do so for ever */
    int cancel_state;
    int rc = 0;

    /* Cancellation is off, because it would leave the waiter linked on a stack that is gone. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    for (int i = 0; i < attempts_max && rc == 0; i++) {
        rc = open_within(state, call->has_no_deadline ? daemon_wait_ms() : patience_ms());
        if (rc == 0)
            rc = exchange(call);
    }
    pthread_setcancelstate(cancel_state, NULL);
    if (rc < 0)
        return rc;
    if (rc == 0)
        return error_set(GPUGATE_EDAEMON, "the daemon keeps closing the connection; see its log");
    return call->reply.data ? error_in(call->reply)
                            : error_set(GPUGATE_ESYSTEM, "out of host memory");
}

void connection_hurry(bool hurries)
{
    self.hurried = hurries;
}

void connection_post(struct wire_buffer *frame)
{
    if (self.open && (wire_finish(frame, 0) < 0 || !send_all(self.fd, frame)))
        lose_connection();
}

static void *watch(void *unused)
{
    struct state *state = state_lock();

    while (open_within(state, daemon_wait_ms()) == 0) {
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

int64_t connection_silent_ms(void)
{
    return self.silent_since_ms ? clock_now_ms() - self.silent_since_ms : 0;
}

bool connection_is_given_up(void)
{
    return connection_silent_ms() >= daemon_wait_ms();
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
