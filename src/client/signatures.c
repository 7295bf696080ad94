#include "client/signatures.h"

#include <string.h>

#include "util/basics.h"

/* Triton's "out of resource: shared memory" is absent on purpose: no amount of VRAM cures it. */
static const char *const out_of_memory[] = {
    "CUDA out of memory",                /* PyTorch */
    "HIP out of memory",                 /* PyTorch */
    "error: out of memory",              /* the runtimes' own text, behind PyTorch's prefix */
    "]: out of memory",                  /* the same, behind Triton's */
    "Out of memory allocating",          /* CuPy */
    "RESOURCE_EXHAUSTED",                /* XLA, IREE */
    "hipErrorOutOfMemory",               /* HIP */
    "cudaErrorMemoryAllocation",         /* the CUDA runtime */
    "CUDA_ERROR_OUT_OF_MEMORY",          /* the CUDA driver */
    "_STATUS_ALLOC_FAILED",              /* cuBLAS, hipBLAS, cuDNN, cuSOLVER, cuSPARSE */
    "FFT_ALLOC_FAILED",                  /* cuFFT, hipFFT */
    "HSA_STATUS_ERROR_OUT_OF_RESOURCES", /* ROCr */
    "VK_ERROR_OUT_OF_DEVICE_MEMORY",     /* Vulkan */
};

bool signatures_out_of_memory(const char *text)
{
    for (size_t i = 0; text && i < COUNT_OF(out_of_memory); i++)
        if (strstr(text, out_of_memory[i]))
            return true;
    return false;
}
