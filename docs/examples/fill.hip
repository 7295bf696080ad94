// Fills GIB gibibytes of VRAM.
#include <hip/hip_runtime.h>

#include <cstdio>

__global__ void fill(float *values, size_t count)
{
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        values[i] = 1;
}

int main()
{
    const size_t bytes = size_t(GIB) << 30;
    float *values;
    hipError_t status = hipMalloc(&values, bytes);

    if (status == hipSuccess) {
        fill<<<1024, 256>>>(values, bytes / sizeof *values);
        status = hipStreamSynchronize(nullptr);
    }
    if (status != hipSuccess) {
        std::fprintf(stderr, "%s\n", hipGetErrorName(status));
        return 1;
    }
    std::printf("filled %d GiB\n", GIB);
}
