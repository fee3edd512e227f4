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
    *reinterpret_cast<Packed*>(to) = packed;
  }
};

}  // namespace overspill::kernels::cuda
