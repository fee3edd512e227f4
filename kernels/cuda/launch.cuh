#pragma once

#include <cuda_runtime.h>

#include "kernels/cuda.hpp"

namespace overspill::kernels::cuda {

inline constexpr int kBlockThreads = 256;

/// The one way a kernel is launched: a 1-D grid and a single argument. Grids are capped, so a
/// kernel must stride over its work.
template <class Arguments>
void launch(void (*kernel)(Arguments), Index blocks, int threads, cudaStream_t stream,
            Arguments arguments) {
  constexpr Index kMostBlocks = Index{1} << 16U;
  void* pointer = &arguments;
  const dim3 grid(static_cast<unsigned>(lesser(blocks, kMostBlocks)));
  check_cuda(cudaLaunchKernel(kernel, grid, dim3(threads), &pointer, 0, stream),
             "launching a kernel");
}

__device__ inline Index first_item() { return Index{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline Index item_stride() { return Index{gridDim.x} * blockDim.x; }

}  // namespace overspill::kernels::cuda
