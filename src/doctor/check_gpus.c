/* The GPUs as this user and this config find them, whatever the daemon does. */
#include "doctor/checks.h"
#include "gpu/discovery.h"
#include "util/text.h"

struct search {
    const struct config *config;
    bool try_rocm_smi;
};

#define FIX_LOCKS "remove its stale locks with `sudo rm /dev/shm/rocm_smi_*` while nothing uses it"
#define FIX_SYSFS "or set \"backend\" to \"sysfs\" in the config"

static const struct fixes search_fixes = {FIX_REPORT, FIX_CRASH, FIX_HANG};

/* A stale lock makes ROCm SMI wait, or abort. */
static const struct fixes rocm_smi_fixes = {
    .error = FIX_REPORT,
    .crash = FIX_LOCKS ", " FIX_VERSION ", " FIX_SYSFS,
    .timeout = FIX_LOCKS ", " FIX_SYSFS,
};

/* The GPU's facts, less the UUID, which is a serial number. */
static json_t *facts_of(const struct gpu *gpu)
{
    return json_pack("{so so so ss sI sb sb si si}", "id", text_json(gpu->id), "model",
                     text_json(gpu->model), "architecture", text_json(gpu->architecture), "backend",
                     gpu->backend, "total_bytes", (json_int_t)gpu->total_bytes[GPUGATE_HEAP_VRAM],
                     "budgeted", gpu->budgeted, "has_uuid", gpu->uuid[0] != '\0', "backend_index",
                     (int)gpu->handle, "likely_ordinal", gpu->ordinal);
}

static json_t *discover(const void *data)
{
    static struct gpu_list list;
    const struct search *search = data;
    json_t *gpus = json_array();

    discovery_list(search->config, search->try_rocm_smi, &list);
    for (int i = 0; i < list.count; i++)
        json_array_append_new(gpus, facts_of(&list.gpus[i]));
    return json_pack("{so so}", "cards", gpus, "trouble", text_json(list.trouble));
}

/* If ROCm SMI hangs or aborts, the search is repeated without it, as in the daemon. */
static json_t *search_gpus(struct checks *checks)
{
    struct search search = {&checks->config, true};
    json_t *found = timed_child_run(discover, &search, checks->timeout_ms);
    enum child_failure failure = timed_child_failure();
    char cause[ERROR_MESSAGE_MAX];

    if (found || checks->config.backend != CONFIG_BACKEND_AUTO)
        return found;
    snprintf(cause, sizeof cause, "%s", error_message());
    search.try_rocm_smi = false;
    found = timed_child_run(discover, &search, checks->timeout_ms);
    if (found && sysfs_backend.expects_gpu(&checks->config))
        checks_report(checks, LEVEL_WARNING, fixes_choose(&rocm_smi_fixes, failure),
                      "ROCm SMI failed, so the cards are read through sysfs: %s", cause);
    return found;
}

static void check_one_gpu(struct checks *checks, const json_t *gpu)
{
    const char *architecture = json_get_text(gpu, "architecture");

    checks_report(checks, LEVEL_OK, NULL, "%s is %s%s%s with %s%s, read through %s",
                  json_get_text(gpu, "id"), json_get_text(gpu, "model"), *architecture ? " " : "",
                  architecture, json_get_flag(gpu, "budgeted") ? "a budget of " : "",
                  json_get_size(gpu, "total_bytes").text, json_get_text(gpu, "backend"));
    if (json_get_number(gpu, "likely_ordinal") < 0)
        checks_report(checks, LEVEL_WARNING,
                      "in a container, pass its render node in with --device; otherwise see what "
                      "`sudo dmesg | grep -i kfd` says",
                      "the compute driver (KFD) does not list %s, so HIP cannot use it",
                      json_get_text(gpu, "id"));
}

void check_gpus(struct checks *checks)
{
    json_t *found = search_gpus(checks);

    if (!found) {
        bool only_rocm_smi = checks->config.backend == CONFIG_BACKEND_ROCM_SMI;

        checks_report(
            checks, LEVEL_FAILURE,
            fixes_choose(only_rocm_smi ? &rocm_smi_fixes : &search_fixes, timed_child_failure()),
            "the vendor's library could not list the GPUs: %s", error_message());
        return;
    }
    json_array_extend(checks->gpus, json_object_get(found, "cards"));
    JSON_EACH (i, gpu, checks->gpus)
        check_one_gpu(checks, gpu);
    if (*json_get_text(found, "trouble"))
        checks_report(
            checks, json_array_size(checks->gpus) ? LEVEL_WARNING : LEVEL_FAILURE,
            "if you mean to use it, repair that, or choose another \"backend\" in the config",
            "a GPU is left out (%s)", json_get_text(found, "trouble"));
    else if (!json_array_size(checks->gpus))
        checks_report(checks, LEVEL_FAILURE,
                      "load the driver (`sudo modprobe amdgpu`), or start the container with "
                      "`--device /dev/kfd --device /dev/dri` (AMD) or `--gpus all` (NVIDIA)",
                      "no GPU found, so commands run ungated");
    json_decref(found);
}
