#pragma once

#include <cuda_runtime.h>

#include "kernels/call.hpp"
#include "kernels/wide_lanes.hpp"

namespace overspill::kernels::cuda {

/// The two 16-bit numbers of a word.
OVERSPILL_SHARED wide::Pair<std::uint32_t> unpack(std::uint32_t word) {
  return {word & 0xffffU, word >> 16U};
}
OVERSPILL_SHARED std::uint32_t pack(wide::Pair<std::uint32_t> two) {
  return two.low | two.high << 16U;
}

/// Four columns a thread, moved in one access. A warp then covers 512 adjacent bytes of floats.
struct FourColumns : wide::Twice<wide::Twice<OneLane>> {
  OVERSPILL_SHARED static Float load(const float* from) { return read<float4, Float>(from); }
  OVERSPILL_SHARED static Int load(const std::int32_t* from) { return read<int4, Int>(from); }
  OVERSPILL_SHARED static Int load(const std::uint8_t* from) { return read<uchar4, Int>(from); }
  OVERSPILL_SHARED static void store(float* to, Float value) { write<float4>(to, value); }
  OVERSPILL_SHARED static Bits load(const std::uint16_t* from) {
    const auto word = *reinterpret_cast<const std::uint64_t*>(from);
    return {unpack(static_cast<std::uint32_t>(word)),
            unpack(static_cast<std::uint32_t>(word >> 32U))};
  }
  OVERSPILL_SHARED static void store(std::uint16_t* to, Bits bits) {
    *reinterpret_cast<std::uint64_t*>(to) = pack(bits.low) | std::uint64_t{pack(bits.high)} << 32U;
  }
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

/// Eight columns a thread, which take one access if they have 16 bits.
struct EightColumns : wide::Twice<FourColumns> {
  using Twice::load;
  using Twice::store;

  OVERSPILL_SHARED static Bits load(const std::uint16_t* from) {
    const FourColumns::Int words = FourColumns::load(reinterpret_cast<const std::int32_t*>(from));
    const auto two = [](std::int32_t word) { return unpack(static_cast<std::uint32_t>(word)); };
    return {{two(words.low.low), two(words.low.high)}, {two(words.high.low), two(words.high.high)}};
  }
  OVERSPILL_SHARED static void store(std::uint16_t* to, Bits bits) {
    const auto word = [](wide::Pair<std::uint32_t> two) {
      return static_cast<std::int32_t>(pack(two));
    };
    FourColumns::store(
        reinterpret_cast<std::int32_t*>(to),
        {{word(bits.low.low), word(bits.low.high)}, {word(bits.high.low), word(bits.high.high)}});
  }
  OVERSPILL_SHARED static Int load(const std::uint8_t* from) {
    const auto word = *reinterpret_cast<const std::uint64_t*>(from);
    const auto at = [word](unsigned lane) {
      return static_cast<std::int32_t>(word >> 8 * lane & 0xffU);
    };
    return {{{at(0), at(1)}, {at(2), at(3)}}, {{at(4), at(5)}, {at(6), at(7)}}};
  }
  OVERSPILL_SHARED static void store(std::uint8_t* to, Int value) {
    const auto bytes = [](FourColumns::Int four) -> std::uint64_t {
      return static_cast<std::uint32_t>(four.low.low | four.low.high << 8 | four.high.low << 16 |
                                        four.high.high << 24);
    };
    *reinterpret_cast<std::uint64_t*>(to) = bytes(value.low) | bytes(value.high) << 32U;
  }
};

using FourLanes = Plain<FourColumns>;

/// Calls `use` with lanes that take 16 bytes of the kernel's widest matrix, if its columns allow.
/// One that moves floats beside its 16-bit numbers says so: always in `kMovesFloats`, or else in
/// `moves_floats()`. With eight lanes, each access to those would use half of its sectors.
template <class Kernel, class Use>
void with_lanes(const Kernel& kernel, Index columns, bool is_aligned, const Use& use) {
  if constexpr (!OneLaneKernel<Kernel>) {
    if (is_aligned && columns % FourColumns::kWidth == 0 && !is_narrow(kernel))
      return use(FourLanes());
  }
  if constexpr (requires { requires Kernel::kMovesFloats; }) {
    if (is_aligned && columns % FourColumns::kWidth == 0) return use(Mixed<FourColumns>());
  } else if constexpr (MixedKernel<Kernel>) {
    if (is_aligned && columns % EightColumns::kWidth == 0) {
      if constexpr (requires { kernel.moves_floats(); }) {
        if (kernel.moves_floats()) return use(Mixed<FourColumns>());
      }
      return use(Mixed<EightColumns>());
    }
  }
  use(AnyNumber());
}

}  // namespace overspill::kernels::cuda
