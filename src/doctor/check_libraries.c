/* The gate, and the vendors' libraries, found as the rest of gpugate finds them. */
#include <dlfcn.h>

#include "doctor/checks.h"
#include "gpu/backend.h"
#include "gpu/rocm.h"
#include "supervise/child_env.h"
#include "util/environment.h"
#include "util/text.h"

#define VERSION_SIZE 96

struct library {
    const char *name;
    const char *symbol; /* a function of the library, by which to find its file */
    const struct vendor_info *vendor;
    void (*read_version)(void *handle, char version[VERSION_SIZE]);
    enum level level; /* of its absence */
    const char *consequence, *fix;
};

static bool find(void *handle, const char *name, void *slot)
{
    return backend_bind(handle, &(struct backend_symbol){name, slot}, 1) == 0;
}

static void read_rocm_smi_version(void *handle, char version[VERSION_SIZE])
{
    struct {
        uint32_t major, minor, patch;
        const char *build;
    } parts = {0};
    int (*get)(void *parts);

    if (find(handle, "rsmi_version_get", &get) && get(&parts) == 0)
        snprintf(version, VERSION_SIZE, "%u.%u.%u", parts.major, parts.minor, parts.patch);
}

static void read_hip_version(void *handle, char version[VERSION_SIZE])
{
    int (*get)(int *number);
    int number = 0;

    if (find(handle, "hipRuntimeGetVersion", &get) && get(&number) == 0)
        snprintf(version, VERSION_SIZE, "%d.%d.%d", number / 10000000, number / 100000 % 100,
                 number % 100000);
}

static void read_nvml_version(void *handle, char version[VERSION_SIZE])
{
    int (*init)(void);
    int (*get)(char *text, unsigned size);

    if (find(handle, "nvmlInit_v2", &init) && find(handle, "nvmlSystemGetDriverVersion", &get) &&
        init() == 0)
        get(version, VERSION_SIZE - 1);
}

static void read_cuda_version(void *handle, char version[VERSION_SIZE])
{
    int (*get)(int *number);
    int number = 0;

    if (find(handle, "cuDriverGetVersion", &get) && get(&number) == 0)
        snprintf(version, VERSION_SIZE, "%d.%d", number / 1000, number / 10 % 100);
}

#define FIX_NVIDIA \
    "install NVIDIA's driver; in a container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility"

static const struct library libraries[] = {
    {"librocm_smi64", "rsmi_init", &amd_vendor, read_rocm_smi_version, LEVEL_NOTE,
     "sysfs gives the same figures", "none is needed; to use it, install rocm-smi-lib"},
    {"libamdhip64", "hipGetDeviceCount", &amd_vendor, read_hip_version, LEVEL_WARNING,
     "tests that bring their own are still gated, but gpugate cannot check a card",
     "install ROCm, set ROCM_PATH, or activate the Python environment that has it"},
    {"libnvidia-ml", "nvmlInit_v2", &nvidia_vendor, read_nvml_version, LEVEL_FAILURE,
     "no card can be read", FIX_NVIDIA},
    {"libcuda", "cuDeviceGetCount", &nvidia_vendor, read_cuda_version, LEVEL_FAILURE,
     "no program can use the card", FIX_NVIDIA},
};

static const struct fixes library_fixes = {
    .error = "repair or remove that file; `ldd` shows what it needs",
    .crash = FIX_CRASH,
    .timeout = FIX_HANG,
};

static const struct fixes gate_fixes = {
    FIX_INSTALL, FIX_INSTALL, "see whether the file system that has gpugate answers; " FIX_SLOW};

static int load(const struct library *library, void **handle)
{
    char file[64];

    if (library->vendor == &amd_vendor)
        return rocm_load(library->name, handle);
    snprintf(file, sizeof file, "%s.so.1", library->name);
    *handle = dlopen(file, RTLD_NOW);
    return *handle ? 0 : error_set(GPUGATE_EDEVICE, "%s", dlerror());
}

/* Only the message of load() tells a library that is absent from one that does not load. */
static bool is_absent(const struct library *library)
{
    char start[96];
    int length =
        snprintf(start, sizeof start,
                 library->vendor == &amd_vendor ? "%s is not installed" : "%s.so.1: cannot open",
                 library->name);

    return strncmp(error_message(), start, (size_t)length) == 0;
}

static json_t *inspect(const void *data)
{
    const struct library *library = data;
    char version[VERSION_SIZE] = "";
    char path[PATH_MAX];
    Dl_info origin;
    void *handle;

    if (load(library, &handle) < 0)
        return is_absent(library) ? json_pack("{so}", "absent", text_json(error_message())) : NULL;
    if (!dladdr(dlsym(handle, library->symbol), &origin) || !realpath(origin.dli_fname, path))
        *path = '\0';
    library->read_version(handle, version);
    return json_pack("{so so}", "path", text_json(path), "version", text_json(version));
}

static void check_library(struct checks *checks, const struct library *library)
{
    bool needed = checks_count_gpus(checks, library->vendor) > 0;

    /* An unneeded library is reported only if no GPU was found, when it is a clue to why. */
    if (!needed && json_array_size(checks->gpus))
        return;

    json_t *facts = timed_child_run(inspect, library, checks->timeout_ms);
    const char *version = json_get_text(facts, "version");

    if (!facts) {
        checks_report(checks, needed ? library->level : LEVEL_NOTE,
                      fixes_choose(&library_fixes, timed_child_failure()), "%s does not work: %s",
                      library->name, error_message());
    } else if (json_object_get(facts, "path")) {
        checks_report(checks, LEVEL_OK, NULL, "%s%s%s at %s", library->name, *version ? " " : "",
                      version, json_get_text(facts, "path"));
        json_object_set(checks->libraries, library->name, facts);
    } else if (needed) {
        checks_report(checks, library->level, library->fix, "%s; %s",
                      json_get_text(facts, "absent"), library->consequence);
    }
    json_decref(facts);
}

static json_t *load_gate(const void *unused)
{
    (void)unused;
    unsetenv(ENV_LIBRARY); /* if set, loading would be skipped */
    return child_env_add_gate() == 0 ? json_object() : NULL;
}

void check_libraries(struct checks *checks)
{
    json_t *loaded = timed_child_run(load_gate, NULL, checks->timeout_ms);

    checks->gate_loads = loaded != NULL;
    if (loaded)
        checks_report(checks, LEVEL_OK, NULL, "the gate of gpugate " GPUGATE_VERSION " loads");
    else
        checks_report(checks, LEVEL_FAILURE, fixes_choose(&gate_fixes, timed_child_failure()), "%s",
                      error_message());
    json_decref(loaded);
    for (size_t i = 0; i < COUNT_OF(libraries); i++)
        check_library(checks, &libraries[i]);
}
