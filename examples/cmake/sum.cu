// Adds up 1 to 256 on the GPU twice: with CUB, and with cuBLAS.
#include <cstdio>

#include <cub/block/block_reduce.cuh>
#include <cublas_v2.h>

constexpr int COUNT = 256;

__global__ void fill_and_sum(float *values) {
    using Reduce = cub::BlockReduce<float, COUNT>;
    __shared__ Reduce::TempStorage shared;
    values[threadIdx.x] = threadIdx.x + 1;
    float sum = Reduce(shared).Sum(values[threadIdx.x]);
    if (threadIdx.x == 0) values[COUNT] = sum;
}

int main() {
    int major = 0;
    cublasGetProperty(MAJOR_VERSION, &major);
    std::printf("cuBLAS %d\n", major);

    float *values = nullptr, by_cub = 0, by_cublas = 0;
    cudaError_t error = cudaMalloc(&values, (COUNT + 1) * sizeof(float));
    if (error == cudaSuccess) {
        fill_and_sum<<<1, COUNT>>>(values);
        error = cudaGetLastError();
    }
    if (error == cudaSuccess) error = cudaMemcpy(&by_cub, values + COUNT, sizeof by_cub, cudaMemcpyDeviceToHost);
    if (error != cudaSuccess) {
        std::fprintf(stderr, "%s. Run this on a GPU node.\n", cudaGetErrorString(error));
        return 1;
    }
    cublasHandle_t blas;
    if (cublasCreate(&blas) != CUBLAS_STATUS_SUCCESS || cublasSasum(blas, COUNT, values, 1, &by_cublas) != CUBLAS_STATUS_SUCCESS) {
        std::fprintf(stderr, "cuBLAS failed.\n");
        return 1;
    }
    std::printf("CUB: %g, cuBLAS: %g\n", by_cub, by_cublas);
    return by_cub != by_cublas;
}
