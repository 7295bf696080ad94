// Fills GIB gibibytes of VRAM, keeps them for half a second, and checks them.
#include <cstdio>
#include <unistd.h>

__global__ void fill(int *values, size_t count)
{
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        values[i] = GIB;
}

int main()
{
    const size_t count = (size_t(GIB) << 30) / sizeof(int);
    int *values;
    int last = 0;
    cudaError_t status = cudaMalloc(&values, count * sizeof(int));

    if (status == cudaSuccess) {
        fill<<<1024, 256>>>(values, count);
        usleep(500000);
        status = cudaMemcpy(&last, values + count - 1, sizeof last, cudaMemcpyDeviceToHost);
    }
    if (status != cudaSuccess)
        std::fprintf(stderr, "%s\n", cudaGetErrorName(status));
    return last != GIB;
}
