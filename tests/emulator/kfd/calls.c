/* The ioctls of /dev/kfd. */
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kfd.h"
#include "link.h"

#define EVENTS_MAX 4096

/* Calls that are newer than some distributions' kernel headers. */
enum {
    AVAILABLE_MEMORY = 0x23,
    EXPORT_DMABUF = 0x24,
    RUNTIME_ENABLE = 0x25
};

struct available_memory {
    uint64_t available;
    uint32_t gpu_id, pad;
};

struct export_dmabuf {
    uint64_t handle;
    uint32_t flags, fd;
};

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static pid_t owner; /* the process that opened the driver */
static uint32_t gpu_ids[DEVICES_MAX];
static uint32_t card_count, event_count;

void kfd_lock(void)
{
    pthread_mutex_lock(&lock);
}

void kfd_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static void reset_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    buffers_reset();
    queues_reset();
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, reset_in_child);
}

void kfd_fail(const char *what, uint64_t number)
{
    fprintf(stderr, "emulated KFD: %s %#llx\n", what, (unsigned long long)number);
    link_abort();
}

/* The runtime's first call after it has opened the file. */
static int open_driver(struct kfd_ioctl_get_version_args *version)
{
    char answer[16];

    owner = getpid();
    for (card_count = 0; link_ask("gpu-id", (int)card_count, 0, answer, sizeof answer);)
        gpu_ids[card_count++] = (uint32_t)strtoul(answer, NULL, 10);
    *version = (struct kfd_ioctl_get_version_args){1, 17};
    return 0;
}

static int card_of(uint32_t gpu_id)
{
    for (uint32_t card = 0; card < card_count; card++)
        if (gpu_ids[card] == gpu_id)
            return (int)card;
    kfd_fail("no GPU has the id", gpu_id);
}

static int list_apertures(struct kfd_ioctl_get_process_apertures_new_args *request)
{
    struct kfd_process_device_apertures *list = (void *)request->kfd_process_device_apertures_ptr;

    if (!list || request->num_of_nodes > card_count)
        request->num_of_nodes = card_count;
    for (uint32_t card = 0; list && card < request->num_of_nodes; card++)
        list[card] = (struct kfd_process_device_apertures){
            .lds_base = 1ull << 48,
            .lds_limit = (1ull << 48) + UINT32_MAX,
            .scratch_base = 2ull << 48,
            .scratch_limit = (2ull << 48) + UINT32_MAX,
            .gpuvm_base = 0x10000,
            .gpuvm_limit = (1ull << 47) - 1,
            .gpu_id = gpu_ids[card],
        };
    return 0;
}

static int read_clocks(struct kfd_ioctl_get_clock_counters_args *clocks)
{
    clocks->gpu_clock_counter = packets_clock_ns();
    clocks->cpu_clock_counter = clocks->system_clock_counter = clocks->gpu_clock_counter;
    clocks->system_clock_freq = 1000000000;
    return 0;
}

static int create_event(struct kfd_ioctl_create_event_args *event)
{
    event->event_id = event->event_trigger_data = ++event_count;
    event->event_slot_index = event->event_id % EVENTS_MAX;
    return 0;
}

static int read_available(struct available_memory *request)
{
    struct description card;

    if (!link_describe(card_of(request->gpu_id), &card))
        return EIO;
    request->available = card.total - card.used;
    return 0;
}

static int export_buffer(struct export_dmabuf *request)
{
    int fd = buffers_export((uint32_t)request->handle);

    request->fd = (uint32_t)fd;
    return fd < 0 ? errno : 0;
}

/* Returns 0 or an errno. */
static int answer_call(unsigned number, void *argument)
{
    switch (number) {
    case _IOC_NR(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW):
        return list_apertures(argument);
    case _IOC_NR(AMDKFD_IOC_GET_CLOCK_COUNTERS):
        return read_clocks(argument);
    case _IOC_NR(AMDKFD_IOC_SET_XNACK_MODE):
        ((struct kfd_ioctl_set_xnack_mode_args *)argument)->xnack_enabled = 0;
        return 0;
    case _IOC_NR(AMDKFD_IOC_CREATE_QUEUE):
        queues_create(argument);
        return 0;
    case _IOC_NR(AMDKFD_IOC_DESTROY_QUEUE):
        queues_destroy(((struct kfd_ioctl_destroy_queue_args *)argument)->queue_id);
        return 0;
    case _IOC_NR(AMDKFD_IOC_CREATE_EVENT):
        return create_event(argument);
    case _IOC_NR(AMDKFD_IOC_SET_EVENT):
        queues_signal_event();
        return 0;
    case _IOC_NR(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU):
        return buffers_allocate(
            card_of(((struct kfd_ioctl_alloc_memory_of_gpu_args *)argument)->gpu_id), argument);
    case _IOC_NR(AMDKFD_IOC_FREE_MEMORY_OF_GPU):
        buffers_free((uint32_t)((struct kfd_ioctl_free_memory_of_gpu_args *)argument)->handle);
        return 0;
    case _IOC_NR(AMDKFD_IOC_MAP_MEMORY_TO_GPU):
    case _IOC_NR(AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU): {
        struct kfd_ioctl_map_memory_to_gpu_args *request = argument;

        request->n_success = request->n_devices;
        return 0;
    }
    case AVAILABLE_MEMORY:
        return read_available(argument);
    case RUNTIME_ENABLE:
        kernels_set_debug_list(*(uint64_t *)argument);
        return 0;
    case EXPORT_DMABUF:
        return export_buffer(argument);
    case _IOC_NR(AMDKFD_IOC_ACQUIRE_VM):
    case _IOC_NR(AMDKFD_IOC_DESTROY_EVENT):
    case _IOC_NR(AMDKFD_IOC_GET_TILE_CONFIG):
    case _IOC_NR(AMDKFD_IOC_RESET_EVENT):
    case _IOC_NR(AMDKFD_IOC_SET_CU_MASK):
    case _IOC_NR(AMDKFD_IOC_SET_MEMORY_POLICY):
    case _IOC_NR(AMDKFD_IOC_SET_SCRATCH_BACKING_VA):
    case _IOC_NR(AMDKFD_IOC_SET_TRAP_HANDLER):
    case _IOC_NR(AMDKFD_IOC_UPDATE_QUEUE):
        return 0;
    default:
        return EINVAL;
    }
}

static int call_driver(unsigned number, void *argument)
{
    int error;

    /* The driver refuses a child that uses its parent's descriptor. */
    if (number != _IOC_NR(AMDKFD_IOC_GET_VERSION) && owner != getpid())
        return EBADF;
    if (number == _IOC_NR(AMDKFD_IOC_WAIT_EVENTS)) {
        struct kfd_ioctl_wait_events_args *request = argument;

        queues_wait_for_event(request->timeout);
        request->wait_result = KFD_IOC_WAIT_RESULT_TIMEOUT;
        return 0;
    }
    kfd_lock();
    error = number == _IOC_NR(AMDKFD_IOC_GET_VERSION) ? open_driver(argument)
                                                      : answer_call(number, argument);
    kfd_unlock();
    return error;
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;

    va_start(rest, request);

    void *argument = va_arg(rest, void *);

    va_end(rest);
    if (_IOC_TYPE(request) != AMDKFD_IOCTL_BASE)
        return (int)syscall(SYS_ioctl, fd, request, argument);

    int error = call_driver(_IOC_NR(request), argument);

    if (error)
        errno = error;
    return error ? -1 : 0;
}
