#include "doctor/doctor.h"

#include <gnu/libc-version.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "doctor/checks.h"
#include "util/environment.h"
#include "util/files.h"
#include "util/text.h"
#include "util/visible_devices.h"
#include "util/xalloc.h"

/* The document goes into bug reports, so it has these variables and no others. */
static const char *const variables[] = {
    ENV_GPU_FILTERS, "CUDA_DEVICE_ORDER", "HSA_OVERRIDE_GFX_VERSION",
    "ROCM_PATH",     "LD_PRELOAD",        ENV_SOCKET,
    ENV_STATE_DIR,   ENV_CONFIG,          ENV_DISABLE,
};

static json_t *environment_facts(void)
{
    json_t *facts = json_object();

    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *value = getenv(variables[i]);

        if (value)
            json_object_set_new(facts, variables[i], text_json(value));
    }
    return facts;
}

/* Only AMD's own build of the driver has a version; the in-tree driver has the kernel's. */
static json_t *amdgpu_version(const struct config *config)
{
    struct path path = path_format("%s/module/amdgpu/version", config->sysfs_root);
    char *text = NULL;
    json_t *version = text_read_file(path.text, MIB, &text) == 0
                          ? text_json_bytes(text, strcspn(text, "\n"))
                          : json_null();

    free(text);
    return version;
}

static json_t *system_facts(const struct config *config)
{
    struct utsname names = {0};
    bool in_container = access("/.dockerenv", F_OK) == 0 || access("/run/.containerenv", F_OK) == 0;

    uname(&names);
    return json_pack("{so so ss so sb sb}", "kernel", text_json(names.release), "machine",
                     text_json(names.machine), "glibc", gnu_get_libc_version(), "amdgpu",
                     amdgpu_version(config), "root", geteuid() == 0, "container", in_container);
}

static void check_config(struct checks *checks)
{
    const char *path = environment_text(ENV_CONFIG);

    if (config_load(&checks->config, NULL) < 0)
        checks_report(checks, LEVEL_FAILURE,
                      "correct the file, with the help of `man gpugate.json`; the checks below use "
                      "the defaults",
                      "%s", error_message());
    else
        checks_report(checks, LEVEL_OK, NULL, "the settings%s%s are valid", path ? " in " : "",
                      path ? path : "");
    if (environment_flag(ENV_DISABLE))
        checks_report(checks, LEVEL_WARNING, "`unset " ENV_DISABLE "`",
                      ENV_DISABLE " is set, so commands run ungated");
}

static const struct {
    const char *name;
    void (*run)(struct checks *checks);
} check_table[] = {
    {"config", check_config},           {"cards", check_gpus},
    {"libraries", check_libraries},     {"numbering", check_ordinals},
    {"permissions", check_permissions}, {"daemon", check_daemon},
    {"self-test", check_admission},
};

json_t *doctor_examine(int64_t timeout_ms, bool with_load, FILE *out)
{
    struct checks checks = {.timeout_ms = timeout_ms,
                            .out = out,
                            .findings = json_array(),
                            .gpus = json_array(),
                            .libraries = json_object(),
                            .runtimes = json_object()};

    for (size_t i = 0; i < COUNT_OF(check_table); i++) {
        checks.check = check_table[i].name;
        check_table[i].run(&checks);
    }
    if (with_load) {
        checks.check = "load";
        check_load(&checks);
    }
    if (out)
        checks_write_conclusion(&checks);

    json_t *document =
        json_pack("{ss sb so so so so so so so? so?}", "version", GPUGATE_VERSION, "ok",
                  !checks.counts[LEVEL_FAILURE], "findings", checks.findings, "system",
                  system_facts(&checks.config), "environment", environment_facts(), "cards",
                  checks.gpus, "libraries", checks.libraries, "runtimes", checks.runtimes, "daemon",
                  checks.daemon, "load", checks.load);

    checks_hide_home(document);
    return document;
}
