/* A pattern is plain text in which '*' stands for anything, on any number of lines. */
#include "config/signatures.h"

#include <string.h>

#include "util/error.h"
#include "util/json_get.h"
#include "util/suggest.h"

static const char *const failure_kind_names[] = {
    [WIRE_FAILURE_OUT_OF_MEMORY] = "out_of_memory",
    [WIRE_FAILURE_FAULT] = "fault",
    [WIRE_FAILURE_RESET] = "reset",
    [WIRE_FAILURE_KERNEL_LIMIT] = "kernel_limit",
    [WIRE_FAILURE_WRONG_TARGET] = "wrong_target",
    [WIRE_FAILURE_DEADLINE] = "deadline",
};

/*
 * The first row that matches decides. The rows for memory come late, because the failures above
 * them often mention memory or RESOURCE_EXHAUSTED, and no rerun would cure those.
 */
static const struct {
    enum wire_failure_kind kind;
    const char *pattern;
} built_in[] = {
    {WIRE_FAILURE_FAULT, "Memory access fault by GPU"},
    {WIRE_FAILURE_FAULT, "HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION"},
    {WIRE_FAILURE_FAULT, "HSA_STATUS_ERROR_MEMORY_FAULT"},
    {WIRE_FAILURE_FAULT, "HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION"},
    {WIRE_FAILURE_FAULT, "HSA_STATUS_ERROR_EXCEPTION"},
    {WIRE_FAILURE_FAULT, "GPU core dump created"},
    {WIRE_FAILURE_FAULT, "an illegal memory access was encountered"},
    {WIRE_FAILURE_FAULT, "an illegal instruction was encountered"},
    {WIRE_FAILURE_FAULT, "error: misaligned address"},
    {WIRE_FAILURE_FAULT, "unspecified launch failure"},
    {WIRE_FAILURE_FAULT, "device-side assert triggered"},
    {WIRE_FAILURE_FAULT, "the launch timed out and was terminated"},
    {WIRE_FAILURE_FAULT, "ErrorIllegalAddress"}, /* after "hip" or "cuda" */
    {WIRE_FAILURE_FAULT, "ErrorLaunchFailure"},
    {WIRE_FAILURE_FAULT, "hipErrorLaunchTimeOut"},
    {WIRE_FAILURE_FAULT, "CUDA_ERROR_ILLEGAL_ADDRESS"},
    {WIRE_FAILURE_FAULT, "CUDA_ERROR_LAUNCH_FAILED"},

    /* Every process on the GPU gets these, whichever process caused the hang. */
    {WIRE_FAILURE_RESET, "HW Exception by GPU node"},
    {WIRE_FAILURE_RESET, "VK_ERROR_DEVICE_LOST"},
    {WIRE_FAILURE_RESET, "cancelled because the context is lost"},
    {WIRE_FAILURE_RESET, "radv: GPU hang detected"},

    {WIRE_FAILURE_KERNEL_LIMIT, "out of resource: *Hardware limit"},        /* Triton */
    {WIRE_FAILURE_KERNEL_LIMIT, "local memory (*) exceeds limit"},          /* clang */
    {WIRE_FAILURE_KERNEL_LIMIT, "of shared memory; exceeded the limit"},    /* iree-compile */
    {WIRE_FAILURE_KERNEL_LIMIT, "of shared memory and exceeds the device"}, /* IREE's runtime */
    {WIRE_FAILURE_KERNEL_LIMIT, "uses too much shared data"},               /* ptxas */
    {WIRE_FAILURE_KERNEL_LIMIT, "too many resources requested for launch"},
    {WIRE_FAILURE_KERNEL_LIMIT, "VK_ERROR_INITIALIZATION_FAILED*hal.executable.create"},
    {WIRE_FAILURE_KERNEL_LIMIT, "hal.executable.create*VK_ERROR_INITIALIZATION_FAILED"},

    {WIRE_FAILURE_WRONG_TARGET, "hipErrorNoBinaryForGpu"},
    {WIRE_FAILURE_WRONG_TARGET, "CUDA_ERROR_NO_BINARY_FOR_GPU"},
    {WIRE_FAILURE_WRONG_TARGET, "Cannot find CO in the bundle"},
    {WIRE_FAILURE_WRONG_TARGET, "no kernel image is available for execution"},
    {WIRE_FAILURE_WRONG_TARGET, "invalid device function"},
    {WIRE_FAILURE_WRONG_TARGET, "device kernel image is invalid"},
    {WIRE_FAILURE_WRONG_TARGET, "HSA_STATUS_ERROR_INVALID_ISA"},
    {WIRE_FAILURE_WRONG_TARGET, "mismatched target chip?"}, /* IREE */

    {WIRE_FAILURE_OUT_OF_MEMORY, "CUDA out of memory"},       /* PyTorch */
    {WIRE_FAILURE_OUT_OF_MEMORY, "HIP out of memory"},        /* PyTorch */
    {WIRE_FAILURE_OUT_OF_MEMORY, "error: out of memory"},     /* the runtimes', behind a prefix */
    {WIRE_FAILURE_OUT_OF_MEMORY, "]: out of memory"},         /* the same, behind Triton's */
    {WIRE_FAILURE_OUT_OF_MEMORY, "Out of memory allocating"}, /* CuPy */
    {WIRE_FAILURE_OUT_OF_MEMORY, "RESOURCE_EXHAUSTED"},       /* XLA, IREE */
    {WIRE_FAILURE_OUT_OF_MEMORY, "hipErrorOutOfMemory"},
    {WIRE_FAILURE_OUT_OF_MEMORY, "cudaErrorMemoryAllocation"},
    {WIRE_FAILURE_OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY"},
    {WIRE_FAILURE_OUT_OF_MEMORY, "_STATUS_ALLOC_FAILED"}, /* the BLAS, DNN and solver libraries */
    {WIRE_FAILURE_OUT_OF_MEMORY, "FFT_ALLOC_FAILED"},
    {WIRE_FAILURE_OUT_OF_MEMORY, "HSA_STATUS_ERROR_OUT_OF_RESOURCES"},
    {WIRE_FAILURE_OUT_OF_MEMORY, "VK_ERROR_OUT_OF_DEVICE_MEMORY"},
    {WIRE_FAILURE_OUT_OF_MEMORY, "radv/amdgpu: Failed to allocate a buffer"},
    {WIRE_FAILURE_OUT_OF_MEMORY, "radv/amdgpu: Not enough memory"},

    {WIRE_FAILURE_DEADLINE, "TimeoutExpired: "}, /* Python's subprocess */
    {WIRE_FAILURE_DEADLINE, "TimeoutError: "},
    {WIRE_FAILURE_DEADLINE, "DeadlineExceeded: "}, /* Hypothesis */
    {WIRE_FAILURE_DEADLINE, "DEADLINE_EXCEEDED"},  /* IREE, XLA, gRPC */
};

static bool matches(const char *pattern, const char *text)
{
    const char *end = text + strlen(text);

    while (text && *pattern) {
        size_t length = strcspn(pattern, "*");

        text = memmem(text, (size_t)(end - text), pattern, length);
        text = text ? text + length : NULL;
        pattern += length + (pattern[length] == '*');
    }
    return text != NULL;
}

enum wire_failure_kind signatures_match(const struct signatures *extra, const char *text)
{
    if (!*text)
        return WIRE_FAILURE_NONE;
    for (size_t i = 0; i < extra->count; i++)
        if (matches(extra->rows[i].pattern, text))
            return extra->rows[i].kind;
    for (size_t i = 0; i < COUNT_OF(built_in); i++)
        if (matches(built_in[i].pattern, text))
            return built_in[i].kind;
    return WIRE_FAILURE_NONE;
}

static int find_failure_kind(const char *name)
{
    struct suggestion suggestion = {.typed = name};

    for (size_t i = WIRE_FAILURE_OUT_OF_MEMORY; i < COUNT_OF(failure_kind_names); i++) {
        if (strcmp(name, failure_kind_names[i]) == 0)
            return (int)i;
        suggest_offer(&suggestion, failure_kind_names[i]);
    }
    return error_set(GPUGATE_EINVAL,
                     "\"%s\" is not one of out_of_memory, fault, reset, kernel_limit, "
                     "wrong_target and deadline%s",
                     name, suggest_hint(&suggestion, ""));
}

static int add_row(struct signatures *extra, enum wire_failure_kind kind, const char *pattern)
{
    if (!pattern || !pattern[strspn(pattern, "* ")] || strlen(pattern) > SIGNATURE_MAX_BYTES)
        return error_set(GPUGATE_EINVAL,
                         "a pattern is a string of up to %d bytes that is more than '*'",
                         SIGNATURE_MAX_BYTES);
    if (extra->count == SIGNATURES_MAX)
        return error_set(GPUGATE_EINVAL, "there may be at most %d patterns", SIGNATURES_MAX);
    extra->rows[extra->count].kind = kind;
    memcpy(extra->rows[extra->count++].pattern, pattern, strlen(pattern) + 1);
    return 0;
}

int signatures_parse(struct signatures *extra, const json_t *object)
{
    const char *name;
    const json_t *patterns;

    json_object_foreach ((json_t *)object, name, patterns) {
        int kind = find_failure_kind(name);

        if (kind < 0)
            return kind;
        if (!json_is_array(patterns))
            return error_set(GPUGATE_EINVAL, "\"%s\" must be a list of patterns", name);
        JSON_EACH (i, pattern, patterns)
            if (add_row(extra, (enum wire_failure_kind)kind, json_string_value(pattern)) < 0)
                return GPUGATE_EINVAL;
    }
    return 0;
}
