#include "gate/hsa.h"

#include <stdatomic.h>
#include <stdio.h>

#include "gate/runtime.h"

#define STOP_ITERATING 1
#define DEVICE_GPU 1

enum {
    INFO_DEVICE = 17,
    INFO_PCI_LOCATION = 0xa006,
    INFO_PCI_DOMAIN = 0xa00f
};

typedef int visitor(uint64_t handle, void *data);

/* By ordinal: the domain above the location, plus 1. */
static _Atomic uint64_t addresses[RUNTIME_GPUS_MAX];

static uint32_t agent_info(struct runtime runtime, uint64_t agent, int attribute)
{
    static struct runtime_function function = {.names[API_HSA] = "hsa_agent_get_info"};
    int (*get)(uint64_t, int, uint32_t *) = runtime_find(runtime, &function);
    uint32_t value = 0;

    if (get)
        get(agent, attribute, &value);
    return value;
}

int hsa_ordinal_of_agent(struct runtime runtime, uint64_t agent)
{
    if (agent_info(runtime, agent, INFO_DEVICE) != DEVICE_GPU)
        return -1;

    uint64_t domain = agent_info(runtime, agent, INFO_PCI_DOMAIN);
    uint64_t location = agent_info(runtime, agent, INFO_PCI_LOCATION) & 0xffff;
    uint64_t address = (domain << 16 | location) + 1;

    for (int ordinal = 0; ordinal < RUNTIME_GPUS_MAX; ordinal++) {
        uint64_t known = 0;

        if (atomic_compare_exchange_strong(&addresses[ordinal], &known, address) ||
            known == address)
            return ordinal;
    }
    return -1;
}

void hsa_pci_address(int ordinal, char *address, int size)
{
    uint64_t known = addresses[ordinal] - 1;
    unsigned location = known & 0xffff;

    snprintf(address, (size_t)size, "%04x:%02x:%02x.%x", (unsigned)(known >> 16), location >> 8,
             location >> 3 & 0x1f, location & 7);
}

struct search {
    struct runtime runtime;
    uint64_t pool, agent;
};

static int match_pool(uint64_t pool, void *search)
{
    return pool == ((struct search *)search)->pool ? STOP_ITERATING : STATUS_SUCCESS;
}

static int match_agent(uint64_t agent, void *data)
{
    static struct runtime_function function = {.names[API_HSA] =
                                                   "hsa_amd_agent_iterate_memory_pools"};
    struct search *search = data;
    int (*iterate)(uint64_t, visitor *, void *) = runtime_find(search->runtime, &function);

    search->agent = agent;
    return iterate ? iterate(agent, match_pool, search) : STATUS_SUCCESS;
}

/* In ROCr, a region has the same handle as the pool that it is. */
int hsa_ordinal_of_pool(struct runtime runtime, uint64_t pool)
{
    static struct runtime_function function = {.names[API_HSA] = "hsa_iterate_agents"};
    int (*iterate)(visitor *, void *) = runtime_find(runtime, &function);
    struct search search = {.runtime = runtime, .pool = pool};

    if (!iterate || iterate(match_agent, &search) != STOP_ITERATING)
        return -1;
    return hsa_ordinal_of_agent(runtime, search.agent);
}
