/* A thread does the work of the queues. It has to poll, since a doorbell is only a store. */
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "kfd.h"

#define QUEUES_MAX 256
#define DOORBELLS_OFFSET (1 << 20)
#define SHORTEST_PAUSE_US 100
#define LONGEST_PAUSE_US 10000
#define LONGEST_WAIT_MS 100 /* a process may store to a signal and raise no event */

static struct queues {
    struct queue queues[QUEUES_MAX];
    bool has_thread;
} self;

static _Atomic uint32_t event_count;

void queues_reset(void)
{
    self = (struct queues){0};
}

void queues_signal_event(void)
{
    event_count++;
    syscall(SYS_futex, &event_count, FUTEX_WAKE_PRIVATE, INT_MAX);
}

/* True if there was any work. */
static bool do_work(void)
{
    bool has_worked = false;

    kfd_lock();
    for (const struct queue *queue = self.queues; queue < self.queues + QUEUES_MAX; queue++)
        while (queue->ring && (queue->computes ? packets_take_compute : packets_take_copy)(queue))
            has_worked = true;
    kfd_unlock();
    if (has_worked)
        queues_signal_event();
    return has_worked;
}

void queues_wait_for_event(uint32_t timeout_ms)
{
    static _Thread_local uint32_t seen_count;
    long wait_ms = timeout_ms < LONGEST_WAIT_MS ? timeout_ms : LONGEST_WAIT_MS;

    do_work();
    syscall(SYS_futex, &event_count, FUTEX_WAIT_PRIVATE, seen_count,
            &(struct timespec){.tv_nsec = wait_ms * 1000000});
    seen_count = event_count;
}

static void *keep_working(void *unused)
{
    for (useconds_t pause_us = SHORTEST_PAUSE_US;; usleep(pause_us)) {
        if (do_work())
            pause_us = SHORTEST_PAUSE_US;
        else if (pause_us < LONGEST_PAUSE_US)
            pause_us *= 2;
    }
    return NULL;
}

/* A real GPU takes none of the process's signals. */
static void start_thread(void)
{
    sigset_t all;
    sigset_t before;
    pthread_t thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    self.has_thread = pthread_create(&thread, NULL, keep_working, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void queues_create(struct kfd_ioctl_create_queue_args *request)
{
    uint32_t id = 0;

    while (self.queues[id].ring)
        if (++id == QUEUES_MAX)
            kfd_fail("too many queues:", id);
    self.queues[id] = (struct queue){
        .ring = (char *)request->ring_base_address,
        .ring_bytes = request->ring_size,
        .read = (uint64_t *)request->read_pointer_address,
        .write = (uint64_t *)request->write_pointer_address,
        .computes = request->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
    };
    request->queue_id = id;
    request->doorbell_offset = DOORBELLS_OFFSET + id * sizeof(uint64_t);
    if (!self.has_thread)
        start_thread();
}

void queues_destroy(uint32_t id)
{
    self.queues[id] = (struct queue){0};
}
