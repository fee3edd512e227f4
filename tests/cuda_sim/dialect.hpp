// The subset of CUDA C++ that our kernels may use, for a host compiler. Include it before them.
#pragma once

#include <cuda_runtime.h>

#include <bit>
#include <type_traits>

#include "cuda_sim/fibres.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.
#undef __shared__
#define __shared__ static  // Blocks run one at a time.
#define threadIdx (overspill::sim::thread_index())
#define blockIdx (overspill::sim::block_index())
#define blockDim (overspill::sim::block_size())
#define gridDim (overspill::sim::grid_size())
#define __syncthreads() overspill::sim::barrier(__LINE__)

/// For integers only, since the order of float additions would change their sum.
inline int atomicAdd(int* address, int value) {
  *address += value;
  return *address - value;
}

inline int __ffs(int word) { return __builtin_ffs(word); }

template <class Word>
Word __shfl_sync(unsigned mask, Word value, unsigned source) {
  const auto bits =
      overspill::sim::exchange(mask, std::bit_cast<std::uint32_t>(value), source % 32);
  return std::bit_cast<Word>(static_cast<std::uint32_t>(bits));
}

inline unsigned warp_lane() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
}

template <class Word>
Word __shfl_down_sync(unsigned mask, Word value, unsigned delta) {
  return __shfl_sync(mask, value, warp_lane() + (warp_lane() + delta < 32 ? delta : 0));
}

template <class Word>
Word __shfl_up_sync(unsigned mask, Word value, unsigned delta) {
  return __shfl_sync(mask, value, warp_lane() - (warp_lane() >= delta ? delta : 0));
}

template <class Word>
Word __shfl_xor_sync(unsigned mask, Word value, unsigned bits) {
  return __shfl_sync(mask, value, warp_lane() ^ bits);
}
// NOLINTEND(bugprone-reserved-identifier)

/// A closer match than the header's own template, which would erase the argument's type.
template <class Argument>
cudaError_t cudaLaunchKernel(void (*kernel)(Argument), dim3 grid, dim3 block, void** arguments,
                             std::size_t shared_bytes, cudaStream_t stream) {
  static_assert(std::is_trivially_copyable_v<Argument>);
  const auto invoke = [](void (*erased)(), const void* argument) {
    reinterpret_cast<void (*)(Argument)>(erased)(*static_cast<const Argument*>(argument));
  };
  return overspill::sim::launch(
      {reinterpret_cast<void (*)()>(kernel), invoke, arguments[0], sizeof(Argument)}, grid, block,
      shared_bytes, stream);
}
