#pragma once

#include <cuda_runtime.h>

#include "kernels/wide_lanes.hpp"

namespace overspill::kernels::cuda {

/// Four columns a thread, moved in one access. A warp then covers 512 adjacent bytes of floats.
struct FourLanes : wide::Twice<wide::Twice<OneLane>> {
  OVERSPILL_SHARED static Float load(const float* from) { return read<float4, Float>(from); }
  OVERSPILL_SHARED static Int load(const std::int32_t* from) { return read<int4, Int>(from); }
  OVERSPILL_SHARED static Int load(const std::uint8_t* from) { return read<uchar4, Int>(from); }
  OVERSPILL_SHARED static void store(float* to, Float value) { write<float4>(to, value); }
  /// For shared memory, which `store` cannot reach.
  OVERSPILL_SHARED static void store_shared(float* to, Float value) {
    *reinterpret_cast<float4*>(to) = {value.low.low, value.low.high, value.high.low,
                                      value.high.high};
  }
  OVERSPILL_SHARED static void store(std::int32_t* to, Int value) { write<int4>(to, value); }
  OVERSPILL_SHARED static void store(std::uint8_t* to, Int value) { write<uchar4>(to, value); }

 private:
  template <class Packed, class Lanes>
  OVERSPILL_SHARED static Lanes read(const void* from) {
    const Packed packed = *static_cast<const Packed*>(from);
    return {{packed.x, packed.y}, {packed.z, packed.w}};
  }
  template <class Packed, class Element, class Lanes>
  OVERSPILL_SHARED static void write(Element* to, Lanes value) {
    const Packed packed{static_cast<Element>(value.low.low), static_cast<Element>(value.low.high),
                        static_cast<Element>(value.high.low),
                        static_cast<Element>(value.high.high)};
#ifdef __CUDA_ARCH__
    __stwb(reinterpret_cast<Packed*>(to), packed);  // nvcc may split a plain store into four.
#else
    *reinterpret_cast<Packed*>(to) = packed;
#endif
  }
};

}  // namespace overspill::kernels::cuda
