/* The config file: a bad one changes nothing, and a good one is usable. */
#include "config/config.h"

#include "fuzz.h"

static void check_accepted(const struct config *config, const char *text)
{
    EXPECT(config->headroom.parts_per_million <= 500000);
    EXPECT(config->max_wait_ms > 0 && config->sampler_deadline_ms > 0);
    EXPECT(config->cpu_slots >= 0 && config->cpu_slots <= INT32_MAX);
    EXPECT(config->backend >= CONFIG_BACKEND_AUTO && config->backend <= CONFIG_BACKEND_NVML);
    EXPECT(config->sysfs_root[0] == '/');
    EXPECT(config->budgets.count <= CONFIG_BUDGETS_MAX);
    EXPECT(config->signatures.count <= SIGNATURES_MAX);
    for (size_t i = 0; i < config->budgets.count; i++)
        EXPECT(config->budgets.rows[i].bytes > 0);
    /* The file's own text is likely to contain its patterns. */
    EXPECT(signatures_match(&config->signatures, text) <= WIRE_FAILURE_WRONG_TARGET);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct config defaults;
    static struct config config;
    char *text = fuzz_read_as_file(data, size);

    if (!text)
        return 0;
    config_defaults(&defaults);
    config_defaults(&config);

    int rc = config_parse(&config, text, "the config");

    if (rc < 0) {
        fuzz_expect_refusal(rc, "the config");
        EXPECT(memcmp((char *)&config, (char *)&defaults, sizeof config) == 0);
    } else {
        check_accepted(&config, text);
    }
    free(text);
    return 0;
}
