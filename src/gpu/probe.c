#include "gpu/probe.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/vendor.h"
#include "util/visible_devices.h"

#define PATTERN_WORDS ((size_t)PROBE_LEAST_BYTES / sizeof(uint32_t))

static const struct vendor *const vendors[] = {&vendor_hip, &vendor_cuda};

/* Runtimes differ in case, and in the width of the domain. */
static int parse_address(const char *address, char id[GPU_ID_SIZE])
{
    static const char ends[] = "::.";
    static const unsigned long limits[] = {UINT32_MAX, 0xff, 0x1f, 7};
    unsigned parts[COUNT_OF(limits)];
    const char *at = address;

    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        char *end;
        unsigned long part = strtoul(at, &end, 16);

        if (!isxdigit((unsigned char)*at) || *end != ends[i] || part > limits[i])
            return error_set(GPUGATE_EINVAL, "'%s' is not a PCI address such as 0000:03:00.0",
                             address);
        parts[i] = (unsigned)part;
        at = end + 1;
    }
    backend_format_id(id, parts[0], parts[1] << 8 | parts[2] << 3 | parts[3]);
    return 0;
}

static int check_runtime(const char *runtime)
{
    for (size_t i = 0; i < COUNT_OF(vendors); i++)
        if (!runtime || strcmp(runtime, vendors[i]->name) == 0)
            return 0;
    return error_set(GPUGATE_EINVAL, "unknown runtime '%s'; it is hip or cuda", runtime);
}

static bool load(const struct vendor *vendor, const char *runtime)
{
    return (!runtime || strcmp(runtime, vendor->name) == 0) && vendor->load() == 0;
}

static int no_runtime(const char *runtime)
{
    if (runtime)
        return GPUGATE_EDEVICE; /* with the loader's own message */
    return error_set(GPUGATE_EDEVICE, "no GPU runtime loads: neither libamdhip64 (set ROCM_PATH if "
                                      "it is installed) nor libcuda");
}

static int runtime_error(const struct vendor *vendor, const char *what, int status)
{
    return error_set(GPUGATE_EDEVICE, "%s: %s (%d)", what, vendor->status_name(status), status);
}

/* A runtime that cannot start sees no GPU. Versions disagree on the status that says so. */
static int enumerate(const struct vendor *vendor, struct probe_gpus *gpus)
{
    int count = 0;

    gpus->count = 0;
    if (vendor->init(0) != 0 || vendor->count(&count) != 0)
        return 0;
    for (; gpus->count < count && gpus->count < GPUS_MAX; gpus->count++) {
        char address[64] = "";
        int device;
        int status;

        if ((status = vendor->device(&device, gpus->count)) ||
            (status = vendor->address(address, sizeof address - 1, device)))
            return runtime_error(vendor, "asking for a GPU's address", status);
        if (parse_address(address, gpus->ids[gpus->count]) < 0)
            return GPUGATE_EDEVICE;
    }
    return 0;
}

int probe_list(const char *runtime, struct probe_gpus *gpus)
{
    bool loaded = false;
    int rc = check_runtime(runtime);

    gpus->count = 0;
    for (size_t i = 0; i < COUNT_OF(vendors) && rc == 0 && !gpus->count; i++) {
        if (load(vendors[i], runtime)) {
            loaded = true;
            rc = enumerate(vendors[i], gpus);
        }
    }
    return rc < 0 || loaded ? rc : no_runtime(runtime);
}

/* The result is inconclusive for a GPU that is full, or that another process has exclusively. */
static enum health_result judge(const struct vendor *vendor, const char *what, int status)
{
    runtime_error(vendor, what, status);
    return status == VENDOR_OUT_OF_MEMORY || status == VENDOR_DEVICE_UNAVAILABLE
               ? HEALTH_INCONCLUSIVE
               : HEALTH_FAILED;
}

/* No two words are equal, so that a fault of addressing shows as well as one of data. */
static uint32_t pattern(size_t index)
{
    return (uint32_t)(index + 1) * 0x9e3779b1u;
}

static enum health_result write_and_read_back(const struct vendor *vendor, void *memory)
{
    static uint32_t words[PATTERN_WORDS];
    int status;

    for (size_t i = 0; i < PATTERN_WORDS; i++)
        words[i] = pattern(i);
    if ((status = vendor->write(memory, words, sizeof words)))
        return judge(vendor, "writing", status);
    memset(words, 0, sizeof words);
    if ((status = vendor->read(words, memory, sizeof words)))
        return judge(vendor, "reading back", status);
    for (size_t i = 0; i < PATTERN_WORDS; i++)
        if (words[i] != pattern(i))
            return error_set(HEALTH_FAILED, "wrote %08x at offset %zu, and read back %08x",
                             pattern(i), i * sizeof *words, words[i]);
    return HEALTH_OK;
}

/* Nothing is freed: the process is about to end, and each further call could hang. */
static enum health_result use_memory(const struct vendor *vendor, int ordinal, int64_t bytes)
{
    void *memory = NULL;
    int device;
    int status;

    if ((status = vendor->device(&device, ordinal)) || (status = vendor->enter(device)))
        return judge(vendor, "creating a context", status);
    if ((status = vendor->allocate(&memory, (size_t)bytes)))
        return judge(vendor, "allocating", status);
    return write_and_read_back(vendor, memory);
}

void probe_show_every_gpu(void)
{
    for (const char **name = (const char *[]){ENV_GPU_FILTERS, NULL}; *name; name++)
        unsetenv(*name);
}

int probe_check(const char *runtime, const char *address, int64_t bytes)
{
    char id[GPU_ID_SIZE];
    struct probe_gpus gpus;
    bool loaded = false;
    bool saw_others = false;

    if (check_runtime(runtime) < 0 || parse_address(address, id) < 0)
        return GPUGATE_EINVAL;
    probe_show_every_gpu();
    for (size_t i = 0; i < COUNT_OF(vendors); i++) {
        if (!load(vendors[i], runtime))
            continue;

        int rc = enumerate(vendors[i], &gpus);

        for (int ordinal = 0; ordinal < gpus.count; ordinal++)
            if (strcmp(gpus.ids[ordinal], id) == 0)
                return (int)use_memory(vendors[i], ordinal, bytes);
        if (rc < 0)
            return HEALTH_FAILED;
        loaded = true;
        saw_others |= gpus.count > 0;
    }
    if (saw_others)
        return error_set(HEALTH_FAILED, "the runtime sees other GPUs, but not %s", id);
    /*
     * Seeing no GPU at all is inconclusive, because a failure would quarantine a good GPU for ever.
     * The system's runtime may be older than the GPU, or this user may not open the device.
     */
    if (loaded)
        return error_set(HEALTH_INCONCLUSIVE, "the runtime sees no GPU at all");
    no_runtime(runtime);
    return HEALTH_INCONCLUSIVE;
}
