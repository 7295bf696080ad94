/* Which GPUs each runtime sees, in what order, and what the variables have to do with it. */
#include "doctor/checks.h"
#include "gpu/probe.h"
#include "gpu/vendor.h"
#include "util/text.h"
#include "util/visible_devices.h"
#include "util/xalloc.h"

#define LIST_SIZE (GPUS_MAX * (GPU_ID_SIZE + 8))

struct query {
    const struct vendor_info *vendor;
    bool unfiltered;
};

static const struct fixes runtime_fixes = {
    .error = "see what `sudo dmesg` says of the driver, and " FIX_VERSION,
    .crash = FIX_CRASH,
    .timeout = FIX_HANG,
};

/* The library is known to load, so a failure to bind it means that it lacks a function. */
static json_t *list(const void *data)
{
    const struct query *query = data;
    struct probe_gpus gpus;

    if (query->unfiltered)
        probe_show_every_gpu();
    if ((query->vendor == &amd_vendor ? vendor_hip : vendor_cuda).load() < 0)
        return json_pack("{so}", "incomplete", text_json(error_message()));
    if (probe_list(query->vendor->runtime, &gpus) < 0)
        return NULL;

    json_t *ids = json_array();

    for (int i = 0; i < gpus.count; i++)
        json_array_append_new(ids, json_string(gpus.ids[i]));
    return json_pack("{so}", "ids", ids);
}

/* The ids. NULL after a failure, which has then been reported. */
static json_t *ask(struct checks *checks, const struct vendor_info *vendor, bool unfiltered)
{
    json_t *answer = timed_child_run(list, &(struct query){vendor, unfiltered}, checks->timeout_ms);
    json_t *ids = json_incref(json_object_get(answer, "ids"));

    if (!answer)
        checks_report(checks, LEVEL_FAILURE, fixes_choose(&runtime_fixes, timed_child_failure()),
                      "%s could not list its GPUs: %s", vendor->title, error_message());
    else if (!ids)
        checks_report(checks, LEVEL_FAILURE,
                      "that file is too old, or a stub: install a current version, and keep the "
                      "other out of ROCM_PATH and LD_LIBRARY_PATH",
                      "%s lacks a function: %s", vendor->title,
                      json_get_text(answer, "incomplete"));
    json_decref(answer);
    return ids;
}

/* As "NAME=VALUE NAME=VALUE", or "". The caller frees it. */
static char *filters_in_force(const struct vendor_info *vendor)
{
    char *text = xstrdup("");

    for (const char **name = (const char *[]){ENV_GPU_FILTERS, NULL}; *name; name++) {
        const char *value = getenv(*name);

        if (!value || (vendor == &nvidia_vendor && strncmp(*name, "CUDA", 4) != 0))
            continue;

        char *longer = xformat("%s%s%s=%s", text, *text ? " " : "", *name, value);

        free(text);
        text = longer;
    }
    return text;
}

static const char *join(const json_t *ids, char text[LIST_SIZE])
{
    int length = 0;

    *text = '\0';
    JSON_EACH (i, id, ids)
        length += snprintf(text + length, (size_t)(LIST_SIZE - length), "%s%s as %zu",
                           i ? ", " : "", json_as_text(id), i);
    return text;
}

static bool lists(const json_t *ids, const char *wanted)
{
    JSON_EACH (i, id, ids)
        if (strcmp(json_as_text(id), wanted) == 0)
            return true;
    return false;
}

static bool has_repeats(const json_t *ids)
{
    JSON_EACH (i, id, ids)
        if (i && json_equal(id, json_array_get(ids, i - 1)))
            return true;
    return false;
}

static void compare(struct checks *checks, const struct vendor_info *vendor, const json_t *all)
{
    bool agrees = true;

    JSON_EACH (i, item, all) {
        const json_t *gpu = checks_gpu_in(checks->gpus, json_as_text(item));

        if (!gpu)
            checks_report(checks, LEVEL_WARNING,
                          "give it a size in the config's \"budgets\", or hide it with "
                          "*_VISIBLE_DEVICES",
                          "%s sees %s, which gpugate does not manage: calls there are not gated",
                          vendor->title, json_as_text(item));
        agrees &= !gpu || json_get_number(gpu, "backend_index") == (int64_t)i;
    }
    JSON_EACH (i, item, checks->gpus)
        if (checks_vendor_of(item) == vendor && !lists(all, json_get_text(item, "id")))
            checks_report(checks, LEVEL_NOTE,
                          "if you mean to use it, see the permissions below, and whether this "
                          "version supports it",
                          "%s does not see %s", vendor->title, json_get_text(item, "id"));
    if (has_repeats(all))
        checks_report(checks, LEVEL_WARNING, "use HIP 6.3 or later",
                      "%s gives a card's partitions one address, so only the first gets work",
                      vendor->title);
    if (!agrees)
        checks_report(
            checks, LEVEL_NOTE,
            "none is needed for gpugate, which goes by PCI address; in *_VISIBLE_DEVICES, "
            "use the runtime's numbers",
            "%s numbers the cards differently from %s", vendor->title,
            vendor == &amd_vendor ? "rocm-smi" : "nvidia-smi");
}

static void judge(struct checks *checks, const struct vendor_info *vendor, const json_t *all,
                  const json_t *visible, const char *filters)
{
    char text[LIST_SIZE];

    if (!json_array_size(all)) {
        checks_report(checks, LEVEL_FAILURE,
                      "see the permissions below; if they are in order, install a version that "
                      "supports the card and goes with the driver",
                      "%s sees no GPU", vendor->title);
        return;
    }
    checks_report(checks, LEVEL_OK, NULL, "%s sees %s", vendor->title, join(all, text));
    compare(checks, vendor, all);
    if (!json_array_size(visible))
        checks_report(checks, LEVEL_FAILURE,
                      vendor == &amd_vendor
                          ? "set just one of them, to numbers from the list above: "
                            "HIP_ and CUDA_ count among what ROCR_ leaves"
                          : "unset it, or set it to numbers from the list above",
                      "with %s, it sees no GPU", filters);
    else if (*filters)
        checks_report(checks, LEVEL_NOTE,
                      "none if that is intended: gpugate places work only there",
                      "with %s, it sees %s", filters, join(visible, text));
}

static void check_vendor(struct checks *checks, const struct vendor_info *vendor)
{
    if (!checks_count_gpus(checks, vendor) || !json_object_get(checks->libraries, vendor->library))
        return;

    char *filters = filters_in_force(vendor);
    json_t *all = ask(checks, vendor, true);
    json_t *visible = all && *filters ? ask(checks, vendor, false) : json_incref(all);

    if (visible) {
        judge(checks, vendor, all, visible, filters);
        json_object_set_new(checks->runtimes, vendor->runtime,
                            json_pack("{sO sO}", "all", all, "visible", visible));
    }
    json_decref(visible);
    json_decref(all);
    free(filters);
}

void check_ordinals(struct checks *checks)
{
    check_vendor(checks, &amd_vendor);
    check_vendor(checks, &nvidia_vendor);
}
