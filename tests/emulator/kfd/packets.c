/* The packets of compute queues (HSA's AQL) and of copy queues (SDMA, from gfx9 on). */
#include <time.h>

#include "kfd.h"

enum {
    AQL_INVALID = 1,
    AQL_DISPATCH = 2,
    AQL_BARRIER_AND = 3,
    AQL_BARRIER_OR = 5
};

struct signal {
    int64_t kind;
    _Atomic int64_t value;
    uint64_t mailbox, event, start_ns, end_ns;
};

struct aql_packet {
    _Atomic uint16_t header; /* its low byte is the type */
    union {
        struct signal *dependencies[5]; /* of a barrier */
        struct {
            uint64_t sizes[3], kernel;
            const void *arguments;
        };
    };
    uint64_t unused;
    struct signal *completion;
};

enum {
    SDMA_NOP = 0,
    SDMA_COPY_LINEAR = 1,
    SDMA_FENCE = 5,
    SDMA_TRAP = 6,
    SDMA_POLL = 8,
    SDMA_ATOMIC_ADD = 10,
    SDMA_TIMESTAMP = 0x20d,
    SDMA_FLUSH_CACHES = 0x111,
};

#define SDMA_POLLS_MEMORY (1u << 31)
#define SDMA_COUNT_MASK ((1u << 30) - 1)

uint64_t packets_clock_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static bool is_held_back(const struct aql_packet *packet, int type)
{
    int met = 0;
    int unmet = 0;

    if (type != AQL_BARRIER_AND && type != AQL_BARRIER_OR)
        return false;
    for (int i = 0; i < 5; i++) {
        if (packet->dependencies[i] && packet->dependencies[i]->value)
            unmet++;
        else if (packet->dependencies[i])
            met++;
    }
    return unmet && (type == AQL_BARRIER_AND || !met);
}

bool packets_take_compute(const struct queue *queue)
{
    struct aql_packet *packet = (struct aql_packet *)queue->ring +
                                *queue->read % (queue->ring_bytes / sizeof(struct aql_packet));
    int type = packet->header & 0xff;

    if (type == AQL_INVALID || is_held_back(packet, type))
        return false;

    struct signal *completion = packet->completion;

    if (type == AQL_DISPATCH)
        kernels_run(packet->kernel, packet->arguments);
    packet->header = AQL_INVALID;
    __atomic_add_fetch(queue->read, 1, __ATOMIC_RELEASE);
    if (completion) {
        completion->start_ns = completion->end_ns = packets_clock_ns();
        completion->value--;
    }
    return true;
}

static uint64_t wide(const uint32_t *words)
{
    return words[0] | (uint64_t)words[1] << 32;
}

/* Returns the packet's length in words, or 0 if it has to wait. Signals are in host memory. */
static int run_sdma(const uint32_t *words)
{
    switch (words[0] & 0xffff) {
    case SDMA_NOP:
        return 1 + (int)(words[0] >> 16 & 0x3fff);
    case SDMA_COPY_LINEAR:
        buffers_copy(wide(words + 5), wide(words + 3), (words[1] & SDMA_COUNT_MASK) + 1);
        return 7;
    case SDMA_FENCE:
        *(_Atomic uint32_t *)wide(words + 1) = words[3];
        return 4;
    case SDMA_TRAP:
        return 2;
    case SDMA_POLL:
        if ((words[0] & SDMA_POLLS_MEMORY) && *(_Atomic uint32_t *)wide(words + 1) != words[3])
            return 0;
        return 6;
    case SDMA_ATOMIC_ADD:
        *(_Atomic uint64_t *)wide(words + 1) += wide(words + 3);
        return 8;
    case SDMA_TIMESTAMP:
        *(uint64_t *)wide(words + 1) = packets_clock_ns();
        return 3;
    case SDMA_FLUSH_CACHES:
        return 5;
    default:
        kfd_fail("this copy packet is not emulated:", words[0]);
    }
}

bool packets_take_copy(const struct queue *queue)
{
    if (*queue->read == __atomic_load_n(queue->write, __ATOMIC_ACQUIRE))
        return false;

    int length = run_sdma((const uint32_t *)(queue->ring + *queue->read % queue->ring_bytes));

    __atomic_add_fetch(queue->read, (uint64_t)length * sizeof(uint32_t), __ATOMIC_RELEASE);
    return length > 0;
}
