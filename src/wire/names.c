#include "wire/names.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "util/basics.h"
#include "util/hash.h"

const char *const heap_names[3] = {"vram", "visible", "gtt"};

static const char *const names[] = {
    [GPUGATE_VERDICT_PASSED] = "passed",
    [GPUGATE_VERDICT_FAILED] = "failed",
    [GPUGATE_VERDICT_SKIPPED] = "skipped",
    [GPUGATE_VERDICT_CROWDED_OUT] = "crowded out",
    [GPUGATE_VERDICT_TOO_LARGE] = "too large",
    [GPUGATE_VERDICT_UNKNOWN] = "unknown",
    [GPUGATE_VERDICT_FAULT] = "GPU fault",
    [GPUGATE_VERDICT_KERNEL_LIMIT] = "kernel limit",
    [GPUGATE_VERDICT_WRONG_TARGET] = "wrong target",
    [GPUGATE_VERDICT_CANCELLED] = "cancelled",
};

const char *verdict_name(enum gpugate_verdict verdict)
{
    return names[(size_t)verdict < COUNT_OF(names) ? verdict : GPUGATE_VERDICT_UNKNOWN];
}

enum gpugate_verdict verdict_named(const char *name)
{
    for (size_t i = 0; name && i < COUNT_OF(names); i++)
        if (strcmp(name, names[i]) == 0)
            return (enum gpugate_verdict)i;
    return GPUGATE_VERDICT_UNKNOWN;
}

void wire_bound_name(const char *name, char bounded[WIRE_NAME_MAX + 1])
{
    size_t length = strlen(name);
    int kept = WIRE_NAME_MAX - 20;

    if (length <= WIRE_NAME_MAX) {
        memcpy(bounded, name, length + 1);
        return;
    }
    while (kept > 0 && (name[kept] & 0xc0) == 0x80) /* not in the middle of a UTF-8 character */
        kept--;
    snprintf(bounded, WIRE_NAME_MAX + 1, "%.*s...%016" PRIx64, kept, name,
             hash_bytes(name, length));
}
