// Allocates argv[1] GiB through the statically linked CUDA runtime, and checks that it works.
#include <cstdio>
#include <cstdlib>

__global__ void mark_last(char *memory, size_t size)
{
    memory[size - 1] = 42;
}

int main(int argc, char **argv)
{
    size_t size = strtoull(argv[argc - 1], nullptr, 10) << 30;
    char *memory;
    char last = 0;

    if (cudaMalloc(&memory, size) != cudaSuccess) {
        fprintf(stderr, "%s\n", cudaGetErrorString(cudaGetLastError()));
        return 1;
    }
    mark_last<<<1, 1>>>(memory, size);
    cudaMemcpy(&last, memory + size - 1, 1, cudaMemcpyDeviceToHost);
    return last == 42 ? 0 : 2;
}
