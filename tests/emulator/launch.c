/*
 * What a program from hipcc needs beyond the stand-in runtime, which this library links to: the
 * calls by which it registers its kernels and launches them. No kernel is executed.
 */
#include <stddef.h>

typedef struct {
    unsigned x, y, z;
} dim3;

static void *module;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the names are HIP's
void **__hipRegisterFatBinary(const void *code)
{
    return &module;
}

void __hipRegisterFunction(void)
{
}

void __hipUnregisterFatBinary(void **registered)
{
}

int __hipPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void *stream)
{
    return 0;
}

int __hipPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, void **stream)
{
    return 0;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

int hipLaunchKernel(void)
{
    return 0;
}
