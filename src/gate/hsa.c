#include "gate/hsa.h"

#include <stdio.h>

#include "gate/runtime.h"

#define AGENTS_MAX (2 * RUNTIME_GPUS_MAX)
#define STOP_ITERATING 1
#define DEVICE_GPU 1

enum {
    INFO_DEVICE = 17,
    INFO_PCI_LOCATION = 0xa006,
    INFO_PCI_DOMAIN = 0xa00f
};

typedef int visitor(uint64_t handle, void *data);

/* The handles are not kept, because they change when the program starts the runtime again. */
struct agents {
    uint64_t handles[AGENTS_MAX];
    int count;
};

static int add_agent(uint64_t agent, void *data)
{
    struct agents *agents = data;

    if (agents->count < AGENTS_MAX)
        agents->handles[agents->count++] = agent;
    return STATUS_SUCCESS;
}

static uint32_t agent_info(struct runtime runtime, uint64_t agent, int attribute)
{
    static struct runtime_function function = {.names[API_HSA] = "hsa_agent_get_info"};
    int (*get)(uint64_t, int, uint32_t *) = runtime_find(runtime, &function);
    uint32_t value = 0;

    if (get)
        get(agent, attribute, &value);
    return value;
}

static void list_gpus(struct runtime runtime, struct agents *gpus)
{
    static struct runtime_function function = {.names[API_HSA] = "hsa_iterate_agents"};
    int (*iterate)(visitor *, void *) = runtime_find(runtime, &function);
    struct agents all = {0};

    if (iterate)
        iterate(add_agent, &all);
    gpus->count = 0;
    for (int i = 0; i < all.count; i++)
        if (agent_info(runtime, all.handles[i], INFO_DEVICE) == DEVICE_GPU)
            add_agent(all.handles[i], gpus);
}

int hsa_ordinal_of_agent(struct runtime runtime, uint64_t agent)
{
    struct agents gpus;

    list_gpus(runtime, &gpus);
    for (int i = 0; i < gpus.count; i++)
        if (gpus.handles[i] == agent)
            return i;
    return -1;
}

static int match_pool(uint64_t pool, void *wanted)
{
    return pool == *(uint64_t *)wanted ? STOP_ITERATING : STATUS_SUCCESS;
}

/* In ROCr, a region has the same handle as the pool that it is. */
int hsa_ordinal_of_pool(struct runtime runtime, uint64_t pool)
{
    static struct runtime_function function = {.names[API_HSA] =
                                                   "hsa_amd_agent_iterate_memory_pools"};
    int (*iterate)(uint64_t, visitor *, void *) = runtime_find(runtime, &function);
    struct agents gpus;

    list_gpus(runtime, &gpus);
    for (int i = 0; iterate && i < gpus.count; i++)
        if (iterate(gpus.handles[i], match_pool, &pool) == STOP_ITERATING)
            return i;
    return -1;
}

bool hsa_pci_address(struct runtime runtime, int ordinal, char *address, int size)
{
    struct agents gpus;

    list_gpus(runtime, &gpus);
    if (ordinal < 0 || ordinal >= gpus.count)
        return false;

    uint32_t location = agent_info(runtime, gpus.handles[ordinal], INFO_PCI_LOCATION);

    snprintf(address, (size_t)size, "%04x:%02x:%02x.%x",
             agent_info(runtime, gpus.handles[ordinal], INFO_PCI_DOMAIN), location >> 8 & 0xff,
             location >> 3 & 0x1f, location & 7);
    return true;
}
