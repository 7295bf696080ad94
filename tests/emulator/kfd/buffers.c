/* A buffer is a range of one sparse file in memory, so it costs the host only what is written. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kfd.h"
#include "link.h"

#define BUFFERS_MAX 65536
#define EXPORTS_MAX 4096
#define FILE_NAME "emulated-gpu-memory"
#define FILE_BYTES (1ll << 56)
#define FIRST_OFFSET (1 << 24) /* the doorbells come before it */
#define OFFSET_STEP (1 << 21)

struct buffer {
    uint64_t size; /* 0 if the slot is free */
    uint64_t offset, address;
    char *user_memory; /* if it is the program's own memory, and not in the file */
    int card;          /* -1 unless it is VRAM */
    int references;
};

static struct buffer buffers[BUFFERS_MAX];
static uint32_t exports[EXPORTS_MAX]; /* handles, by descriptor */

static struct buffers {
    int file; /* 0 until it is needed */
    uint32_t last_handle;
    uint64_t file_used;
    _Atomic int unreferenced; /* buffers that only a CPU mapping may still keep */
    bool has_opened[DEVICES_MAX];
} self;

void buffers_reset(void)
{
    memset(buffers, 0, (self.last_handle + 1) * sizeof *buffers);
    memset(exports, 0, sizeof exports);
    self = (struct buffers){0};
}

static int memory_file(void)
{
    if (!self.file) {
        self.file = memfd_create(FILE_NAME, MFD_CLOEXEC);
        if (ftruncate(self.file, FILE_BYTES) < 0)
            kfd_fail("cannot make the memory file: errno", (uint64_t)errno);
    }
    return self.file;
}

static bool ask(const char *verb, int card, size_t size)
{
    char answer[16];

    return link_ask(verb, card, size, answer, sizeof answer);
}

static bool take_vram(int card, size_t size)
{
    if (!self.has_opened[card])
        self.has_opened[card] = ask("open", card, 0);
    return ask("take", card, size);
}

static uint32_t free_handle(void)
{
    uint32_t handle = 1;

    while (buffers[handle].size)
        if (++handle == BUFFERS_MAX)
            kfd_fail("too many buffers:", handle);
    self.last_handle = handle > self.last_handle ? handle : self.last_handle;
    return handle;
}

int buffers_allocate(int card, struct kfd_ioctl_alloc_memory_of_gpu_args *request)
{
    bool is_vram = request->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM;
    bool is_users = request->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR;

    if (!request->size)
        return EINVAL;
    if (is_vram && !take_vram(card, request->size))
        return ENOMEM;
    request->handle = free_handle();
    buffers[request->handle] = (struct buffer){
        .size = request->size,
        .offset = FIRST_OFFSET + self.file_used,
        .address = request->va_addr,
        .user_memory = is_users ? (char *)request->mmap_offset : NULL,
        .card = is_vram ? card : -1,
        .references = 1,
    };
    request->mmap_offset = buffers[request->handle].offset;
    self.file_used += (request->size + OFFSET_STEP - 1) / OFFSET_STEP * OFFSET_STEP;
    return 0;
}

/* Even a mapping with no access keeps a buffer. */
static bool is_mapped(const struct buffer *buffer)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[512];
    bool found = false;

    while (maps && !found && fgets(line, sizeof line, maps)) {
        if (!strstr(line, FILE_NAME))
            continue;

        /* A line starts "7f00-7f10 rw-s 01000000". */
        uint64_t offset = strtoull(strchr(line, ' ') + strlen(" rw-s "), NULL, 16);

        found = offset >= buffer->offset && offset < buffer->offset + buffer->size;
    }
    if (maps)
        fclose(maps);
    return found;
}

static void destroy(struct buffer *buffer)
{
    fallocate(memory_file(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)buffer->offset,
              (off_t)buffer->size);
    if (buffer->card >= 0)
        ask("give", buffer->card, buffer->size);
    *buffer = (struct buffer){0};
    self.unreferenced--;
}

static void destroy_unused(void)
{
    if (!self.unreferenced)
        return;
    kfd_lock();
    for (struct buffer *buffer = buffers; buffer <= buffers + self.last_handle; buffer++)
        if (buffer->size && !buffer->references && (buffer->user_memory || !is_mapped(buffer)))
            destroy(buffer);
    kfd_unlock();
}

void buffers_drop(uint32_t handle)
{
    self.unreferenced += --buffers[handle].references == 0;
    destroy_unused();
}

void buffers_free(uint32_t handle)
{
    buffers_place(handle, 0);
    buffers_drop(handle);
}

int buffers_export(uint32_t handle)
{
    int fd = fcntl(memory_file(), F_DUPFD_CLOEXEC, 3);

    if (fd >= EXPORTS_MAX)
        kfd_fail("too many descriptors:", (uint64_t)fd);
    if (fd >= 0) {
        exports[fd] = handle;
        buffers[handle].references++;
    }
    return fd;
}

uint32_t buffers_import(int fd)
{
    uint32_t handle = fd >= 0 && fd < EXPORTS_MAX ? exports[fd] : 0;

    if (handle)
        buffers[handle].references++;
    return handle;
}

uint64_t buffers_size(uint32_t handle)
{
    return buffers[handle].size;
}

uint64_t buffers_mmap_offset(uint32_t handle)
{
    return buffers[handle].offset;
}

void buffers_place(uint32_t handle, uint64_t address)
{
    buffers[handle].address = address;
}

/* Moves bytes to or from the buffer at `address`, and no further than its end. Says how many. */
static size_t transfer(uint64_t address, char *bytes, size_t size, bool writes)
{
    for (const struct buffer *buffer = buffers; buffer <= buffers + self.last_handle; buffer++) {
        uint64_t at = address - buffer->address;

        if (!buffer->address || at >= buffer->size)
            continue;
        size = size < buffer->size - at ? size : buffer->size - at;
        if (!buffer->user_memory)
            return (size_t)(writes ? pwrite(self.file, bytes, size, (off_t)(buffer->offset + at))
                                   : pread(self.file, bytes, size, (off_t)(buffer->offset + at)));
        if (writes)
            memcpy(buffer->user_memory + at, bytes, size);
        else
            memcpy(bytes, buffer->user_memory + at, size);
        return size;
    }
    kfd_fail("memory access fault at", address);
}

void buffers_copy(uint64_t to, uint64_t from, size_t size)
{
    static char part[1 << 16];

    memory_file();
    for (size_t done = 0; done < size;) {
        size_t wanted = size - done < sizeof part ? size - done : sizeof part;

        done += transfer(to + done, part, transfer(from + done, part, wanted, false), true);
    }
}

static bool is_gpu_file(int fd)
{
    char link[32];
    char path[32] = "";

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 &&
           (strcmp(path, "/dev/kfd") == 0 || strstr(path, "/dev/dri/") == path);
}

EXPORT void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    if (!(flags & MAP_ANONYMOUS) && is_gpu_file(fd)) {
        kfd_lock();
        fd = memory_file();
        kfd_unlock();
    }

    void *mapping = (void *)syscall(SYS_mmap, address, size, protection, flags, fd, offset);

    if (mapping != MAP_FAILED && (flags & MAP_FIXED))
        destroy_unused();
    return mapping;
}

EXPORT void *mmap64(void *address, size_t size, int protection, int flags, int fd, off64_t offset)
{
    return mmap(address, size, protection, flags, fd, offset);
}

EXPORT int munmap(void *address, size_t size)
{
    int rc = (int)syscall(SYS_munmap, address, size);

    if (rc == 0)
        destroy_unused();
    return rc;
}

EXPORT int close(int fd)
{
    if (fd >= 0 && fd < EXPORTS_MAX && exports[fd]) {
        uint32_t handle = exports[fd];

        kfd_lock();
        exports[fd] = 0;
        buffers_drop(handle);
        kfd_unlock();
    }
    return (int)syscall(SYS_close, fd);
}
