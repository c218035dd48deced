// One thread for each row. Nothing here waits, so a graph capture can record a call.
#include <cuda_runtime.h>

#include <stdexcept>

#include "rows.hpp"

template <class Work>
__global__ void each_row(Work work, std::int64_t rows) {
  std::int64_t row = blockIdx.x * std::int64_t{blockDim.x} + threadIdx.x;
  if (row < rows) work(row);
}

static void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

template <class Work>
void launch(Work work, std::int64_t rows, int device, cudaStream_t stream) {
  const int threads = 128;
  int before;
  check(cudaGetDevice(&before));
  check(cudaSetDevice(device));
  each_row<<<(rows + threads - 1) / threads, threads, 0, stream>>>(work, rows);
  cudaError_t status = cudaGetLastError();
  check(cudaSetDevice(before));
  check(status);
}

template void launch(Forward<float>, std::int64_t, int, cudaStream_t);
template void launch(Forward<double>, std::int64_t, int, cudaStream_t);
template void launch(Backward<float>, std::int64_t, int, cudaStream_t);
template void launch(Backward<double>, std::int64_t, int, cudaStream_t);
