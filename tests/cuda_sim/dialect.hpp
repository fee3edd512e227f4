// The subset of CUDA C++ that our kernels may use, for a host compiler. Include it before them.
#pragma once

#include <cuda_runtime.h>

#include <bit>
#include <type_traits>

#include "cuda_sim/fibres.hpp"

namespace overspill::sim {

/// Moves in one access, as on a card. The host's compiler would split a plain struct into four.
template <class Number>
struct alignas(4 * sizeof(Number)) Four {
  typedef Number Whole __attribute__((vector_size(4 * sizeof(Number)), may_alias));

  Four() = default;
  [[gnu::always_inline]] Four(Number a, Number b, Number c, Number d) : x(a), y(b), z(c), w(d) {}
  [[gnu::always_inline]] Four(const Four& other) {
    const Whole whole = *reinterpret_cast<const volatile Whole*>(&other);
    x = whole[0];
    y = whole[1];
    z = whole[2];
    w = whole[3];
  }
  [[gnu::always_inline]] Four& operator=(const Four& other) {
    *reinterpret_cast<volatile Whole*>(this) = Whole{other.x, other.y, other.z, other.w};
    return *this;
  }

  Number x, y, z, w;
};

}  // namespace overspill::sim

#define float4 overspill::sim::Four<float>
#define int4 overspill::sim::Four<int>
#define uchar4 overspill::sim::Four<unsigned char>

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

inline int __ffsll(long long word) { return __builtin_ffsll(word); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }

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
