/* The gate, and the vendors' libraries, found as the rest of gpugate finds them. */
#include <dlfcn.h>

#include "config/text.h"
#include "devices/backend.h"
#include "devices/rocm.h"
#include "doctor/exam.h"
#include "supervise/setting.h"
#include "util/environment.h"

#define VERSION_SIZE 96

struct library {
    const char *name;
    const char *landmark; /* a function of its own, by which to find its file */
    const struct stack *stack;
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
    {"librocm_smi64", "rsmi_init", &stack_amd, read_rocm_smi_version, LEVEL_NOTE,
     "sysfs gives the same figures", "none is needed; to use it, install rocm-smi-lib"},
    {"libamdhip64", "hipGetDeviceCount", &stack_amd, read_hip_version, LEVEL_WARNING,
     "tests that bring their own are still gated, but gpugate cannot check a card",
     "install ROCm, set ROCM_PATH, or activate the Python environment that has it"},
    {"libnvidia-ml", "nvmlInit_v2", &stack_nvidia, read_nvml_version, LEVEL_FAILURE,
     "no card can be read", FIX_NVIDIA},
    {"libcuda", "cuDeviceGetCount", &stack_nvidia, read_cuda_version, LEVEL_FAILURE,
     "no program can use the card", FIX_NVIDIA},
};

static int load(const struct library *library, void **handle)
{
    char file[64];

    if (library->stack == &stack_amd)
        return rocm_load(library->name, handle);
    snprintf(file, sizeof file, "%s.so.1", library->name);
    *handle = dlopen(file, RTLD_NOW);
    return *handle ? 0 : error_set(GPUGATE_EDEVICE, "%s", dlerror());
}

static json_t *inspect(const void *data)
{
    const struct library *library = data;
    char version[VERSION_SIZE] = "";
    char path[PATH_MAX];
    Dl_info origin;
    void *handle;

    if (load(library, &handle) < 0)
        return json_pack("{so}", "absent", text_json(error_message()));
    if (!dladdr(dlsym(handle, library->landmark), &origin) || !realpath(origin.dli_fname, path))
        *path = '\0';
    library->read_version(handle, version);
    return json_pack("{so so}", "path", text_json(path), "version", text_json(version));
}

static void check_library(struct exam *exam, const struct library *library)
{
    bool needed = exam_count_cards(exam, library->stack) > 0;

    /* With no card at all, what is installed is a clue to why. */
    if (!needed && json_array_size(exam->cards))
        return;

    json_t *facts = errand_run(inspect, library, exam->patience_ms);
    const char *version = document_text(facts, "version");

    if (!facts) {
        exam_find(exam, needed ? library->level : LEVEL_NOTE,
                  "install the version that goes with the driver, and see what `sudo dmesg` says",
                  "%s does not work: %s", library->name, error_message());
    } else if (json_object_get(facts, "path")) {
        exam_find(exam, LEVEL_OK, NULL, "%s%s%s at %s", library->name, *version ? " " : "", version,
                  document_text(facts, "path"));
        json_object_set(exam->libraries, library->name, facts);
    } else if (needed) {
        exam_find(exam, library->level, library->fix, "%s; %s", document_text(facts, "absent"),
                  library->consequence);
    }
    json_decref(facts);
}

static json_t *load_gate(const void *unused)
{
    (void)unused;
    unsetenv(ENV_LIBRARY); /* which would say that it has been tried */
    return setting_add_gate() == 0 ? json_object() : NULL;
}

void libraries_check(struct exam *exam)
{
    json_t *loaded = errand_run(load_gate, NULL, exam->patience_ms);

    exam->gate_loads = loaded != NULL;
    if (loaded)
        exam_find(exam, LEVEL_OK, NULL, "the gate of gpugate " GPUGATE_VERSION " loads");
    else
        exam_find(exam, LEVEL_FAILURE, "install gpugate again, with its bin and lib side by side",
                  "%s", error_message());
    json_decref(loaded);
    for (size_t i = 0; i < COUNT_OF(libraries); i++)
        check_library(exam, &libraries[i]);
}
