/*
 * An actor for raw HSA, linked to it or, with BY_DLSYM, loading it as IREE's amdgpu driver does.
 * Its steps: "pool MIB", "region MIB", "virtual MIB", "host MIB", "queue", "device N", "free", and
 * "restart N", which starts the runtime again with only that GPU visible.
 */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef int visitor(uint64_t handle, void *data);

int hsa_init(void);
int hsa_shut_down(void);
int hsa_iterate_agents(visitor *visit, void *data);
int hsa_agent_iterate_regions(uint64_t agent, visitor *visit, void *data);
int hsa_amd_agent_iterate_memory_pools(uint64_t agent, visitor *visit, void *data);
int hsa_amd_memory_pool_allocate(uint64_t pool, size_t size, uint32_t flags, void **out);
int hsa_amd_memory_pool_free(void *block);
int hsa_memory_allocate(uint64_t region, size_t size, void **out);
int hsa_memory_free(void *block);
int hsa_amd_vmem_handle_create(uint64_t pool, size_t size, int type, uint64_t flags, void **out);
int hsa_amd_vmem_handle_release(void *handle);
int hsa_queue_create(uint64_t agent, uint32_t size, uint32_t type, void *callback, void *data,
                     uint32_t private_size, uint32_t group_size, void **out);

#ifdef BY_DLSYM
#define CALL(name) ((__typeof__(&(name)))dlsym(dlopen("libhsa-runtime64.so.1", RTLD_NOW), #name))
#else
#define CALL(name) (&(name))
#endif

#define HANDLES_MAX 16

struct handles {
    uint64_t items[HANDLES_MAX];
    int count;
};

static struct handles agents; /* the CPU, and then the GPUs */
static uint64_t agent;
static void *block;
static int (*release)(void *block);

static int add(uint64_t handle, void *data)
{
    struct handles *handles = data;

    if (handles->count < HANDLES_MAX)
        handles->items[handles->count++] = handle;
    return 0;
}

static uint64_t first_of(int (*iterate)(uint64_t, visitor *, void *), uint64_t owner)
{
    struct handles handles = {0};

    iterate(owner, add, &handles);
    return handles.items[0];
}

static int start(void)
{
    int status = CALL(hsa_init)();

    agents.count = 0;
    CALL(hsa_iterate_agents)(add, &agents);
    agent = agents.items[1];
    return status;
}

static int restart(size_t number)
{
    CALL(hsa_shut_down)();
    setenv("ROCR_VISIBLE_DEVICES", (char[]){(char)('0' + number), '\0'}, 1);
    return start();
}

static int perform(const char *word, size_t number)
{
    uint64_t owner = strcmp(word, "host") == 0 ? agents.items[0] : agent;
    uint64_t pool = first_of(CALL(hsa_amd_agent_iterate_memory_pools), owner);
    size_t size = number << 20;
    void *queue;

    if (strcmp(word, "device") == 0) {
        agent = agents.items[1 + number];
        return 0;
    }
    if (strcmp(word, "restart") == 0)
        return restart(number);
    if (strcmp(word, "queue") == 0)
        return CALL(hsa_queue_create)(agent, 64, 0, NULL, NULL, UINT32_MAX, UINT32_MAX, &queue);
    if (strcmp(word, "free") == 0)
        return release ? release(block) : -1;
    if (strcmp(word, "region") == 0) {
        release = CALL(hsa_memory_free);
        return CALL(hsa_memory_allocate)(first_of(CALL(hsa_agent_iterate_regions), agent), size,
                                         &block);
    }
    if (strcmp(word, "virtual") == 0) {
        release = CALL(hsa_amd_vmem_handle_release);
        return CALL(hsa_amd_vmem_handle_create)(pool, size, 0, 0, &block);
    }
    release = CALL(hsa_amd_memory_pool_free);
    return CALL(hsa_amd_memory_pool_allocate)(pool, size, 0, &block);
}

int main(void)
{
    char line[64];

    if (start() != 0)
        return 1;
    setvbuf(stdout, NULL, _IOLBF, 0);
    while (fgets(line, sizeof line, stdin)) {
        size_t length = strcspn(line, " \n");
        size_t number = strtoull(line + length, NULL, 10);

        line[length] = '\0';
        printf("%d\n", perform(line, number));
    }
    return 0;
}
