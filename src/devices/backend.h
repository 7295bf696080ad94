/* Ways of reading GPUs. They run in the sampler's child only: a vendor's library can hang or abort.
 */
#ifndef DEVICES_BACKEND_H
#define DEVICES_BACKEND_H

#include "config/config.h"
#include "util/error.h"

#define DEVICES_MAX 64
#define HEAP_COUNT 3

struct device {
    char id[32]; /* the PCI address, in lower case */
    char uuid[48];
    char model[96];
    char backend[16];
    int64_t total_bytes[HEAP_COUNT]; /* by enum gpugate_heap; 0 if the card has no such heap */
    uint32_t handle;                 /* the back end's own number for it */
};

struct device_list {
    struct device devices[DEVICES_MAX];
    int count;
    char trouble[ERROR_MESSAGE_MAX]; /* why a GPU that is there is not in the list */
};

struct backend {
    const char *name;

    /* True if the machine looks as if it had a GPU for this back end. */
    bool (*expects_gpu)(const struct config *config);

    /* Adds the cards that it can read, and fails if there are none. */
    int (*open)(const struct config *config, struct device_list *list);

    int (*read_used)(const struct device *device, enum gpugate_heap heap, int64_t *bytes);

    /* False if it cannot tell. Slower than read_used, and may wake a sleeping card. */
    bool (*is_busy)(const struct device *device);
};

extern const struct backend rocm_smi_backend, sysfs_backend, nvml_backend;

/* For the back ends. Returns NULL if the list is full. */
struct device *backend_add_device(struct device_list *list, const struct backend *backend,
                                  uint32_t handle);

struct backend_symbol {
    const char *name;
    void *slot; /* the address of a function pointer */
};

int backend_bind(void *library, const struct backend_symbol *symbols, size_t count);

/* Lists the machine's GPUs by PCI address. Without `try_rocm_smi`, "auto" goes straight to sysfs.
 */
void backend_discover(const struct config *config, bool try_rocm_smi, struct device_list *list);

const struct backend *backend_of(const struct device *device);

#endif
