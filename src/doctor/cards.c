/* The cards as this user and this config find them, whatever the daemon does. */
#include "config/text.h"
#include "devices/backend.h"
#include "doctor/exam.h"

struct search {
    const struct config *config;
    bool try_rocm_smi;
};

/* Without the UUID, which is a serial number. */
static json_t *facts_of(const struct device *device)
{
    return json_pack("{so so so ss sI sb sb si si}", "id", text_json(device->id), "model",
                     text_json(device->model), "architecture", text_json(device->architecture),
                     "backend", device->backend, "total_bytes",
                     (json_int_t)device->total_bytes[GPUGATE_HEAP_VRAM], "budgeted",
                     device->budgeted, "has_uuid", device->uuid[0] != '\0', "backend_index",
                     (int)device->handle, "likely_ordinal", device->ordinal);
}

static json_t *discover(const void *data)
{
    static struct device_list list;
    const struct search *search = data;
    json_t *cards = json_array();

    backend_discover(search->config, search->try_rocm_smi, &list);
    for (int i = 0; i < list.count; i++)
        json_array_append_new(cards, facts_of(&list.devices[i]));
    return json_pack("{so so}", "cards", cards, "trouble", text_json(list.trouble));
}

/* As the daemon does, it goes on without ROCm SMI if that hangs or aborts. */
static json_t *search_cards(struct exam *exam)
{
    struct search search = {&exam->config, true};
    json_t *found = errand_run(discover, &search, exam->patience_ms);
    char cause[ERROR_MESSAGE_MAX];

    if (found || exam->config.backend != CONFIG_BACKEND_AUTO)
        return found;
    snprintf(cause, sizeof cause, "%s", error_message());
    search.try_rocm_smi = false;
    found = errand_run(discover, &search, exam->patience_ms);
    if (found && sysfs_backend.expects_gpu(&exam->config))
        exam_find(exam, LEVEL_WARNING,
                  "remove its stale locks with `sudo rm /dev/shm/rocm_smi_*` while nothing uses "
                  "it, or set \"backend\" to \"sysfs\" in the config",
                  "ROCm SMI failed, so the cards are read through sysfs: %s", cause);
    return found;
}

static void check_card(struct exam *exam, const json_t *card)
{
    const char *architecture = document_text(card, "architecture");

    exam_find(exam, LEVEL_OK, NULL, "%s is %s%s%s with %s%s, read through %s",
              document_text(card, "id"), document_text(card, "model"), *architecture ? " " : "",
              architecture, document_flag(card, "budgeted") ? "a budget of " : "",
              size_text(document_number(card, "total_bytes")).text, document_text(card, "backend"));
    if (document_number(card, "likely_ordinal") < 0)
        exam_find(exam, LEVEL_WARNING,
                  "in a container, pass its render node in with --device; otherwise see what "
                  "`sudo dmesg | grep -i kfd` says",
                  "the compute driver (KFD) does not list %s, so HIP cannot use it",
                  document_text(card, "id"));
}

void cards_check(struct exam *exam)
{
    json_t *found = search_cards(exam);
    const json_t *card;
    size_t i;

    if (!found) {
        exam_find(exam, LEVEL_FAILURE,
                  "see whether `rocm-smi` or `nvidia-smi` works, and what `sudo dmesg` says of "
                  "the driver",
                  "the vendor's library could not list the GPUs: %s", error_message());
        return;
    }
    json_array_extend(exam->cards, json_object_get(found, "cards"));
    json_array_foreach (exam->cards, i, card)
        check_card(exam, card);
    if (*document_text(found, "trouble"))
        exam_find(exam, json_array_size(exam->cards) ? LEVEL_WARNING : LEVEL_FAILURE,
                  "repair that, or choose another \"backend\" in the config",
                  "a GPU cannot be read (%s)", document_text(found, "trouble"));
    else if (!json_array_size(exam->cards))
        exam_find(exam, LEVEL_FAILURE,
                  "load the driver (`sudo modprobe amdgpu`), or start the container with "
                  "`--device /dev/kfd --device /dev/dri` (AMD) or `--gpus all` (NVIDIA)",
                  "no GPU found, so commands run ungated");
    json_decref(found);
}
