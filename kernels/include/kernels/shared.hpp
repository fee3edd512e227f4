// What code that is compiled for both back ends starts from.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define OVERSPILL_SHARED __host__ __device__ __forceinline__
#else
#define OVERSPILL_SHARED [[gnu::always_inline]] inline
#endif

namespace overspill::kernels {

using Index = std::int64_t;

inline constexpr Index kFloatBytes = sizeof(float);

/// `mask ? a : b`, lane by lane.
template <class Mask, class Lanes>
OVERSPILL_SHARED Lanes where(Mask mask, Lanes a, Lanes b) {
  return mask ? a : b;
}

}  // namespace overspill::kernels
