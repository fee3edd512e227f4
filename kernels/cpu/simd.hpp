// Eight lanes through the compiler's vector types, which take the same operators as scalars. That
// is what lets one kernel source serve CUDA too.
#pragma once

#include <cstring>

#include "kernels/wide_lanes.hpp"

namespace overspill::kernels::cpu {

struct EightLanes {
  using Float = float __attribute__((vector_size(32)));
  using Int = std::int32_t __attribute__((vector_size(32)));
  using Bits = std::uint32_t __attribute__((vector_size(32)));
  static constexpr Index kWidth = 8;

  OVERSPILL_SHARED static Float load(const float* from) { return read<Float>(from); }
  OVERSPILL_SHARED static Int load(const std::int32_t* from) { return read<Int>(from); }
  OVERSPILL_SHARED static Int load(const std::uint8_t* from) {
    return Int{from[0], from[1], from[2], from[3], from[4], from[5], from[6], from[7]};
  }
  OVERSPILL_SHARED static void store(float* to, Float value) { std::memcpy(to, &value, 32); }
  OVERSPILL_SHARED static void store(std::int32_t* to, Int value) { std::memcpy(to, &value, 32); }
  OVERSPILL_SHARED static void store(std::uint8_t* to, Int value) {
    // Compilers narrow a vector lane by lane, so fold it in halves by hand.
    using Words = std::uint64_t __attribute__((vector_size(32)));
    auto words = read<Words>(&value);
    words = ((words | words >> 24U) & 0xffffU) << Words{0, 16, 32, 48};
    const std::uint64_t bytes = words[0] | words[1] | words[2] | words[3];
    std::memcpy(to, &bytes, sizeof bytes);
  }
  OVERSPILL_SHARED static Float gather(const float* from, Index stride) {
    Float value{};
    for (int lane = 0; lane < kWidth; ++lane) value[lane] = from[lane * stride];
    return value;
  }
  OVERSPILL_SHARED static Bits load(const std::uint16_t* from) {
    return Bits{from[0], from[1], from[2], from[3], from[4], from[5], from[6], from[7]};
  }
  OVERSPILL_SHARED static void store(std::uint16_t* to, Bits bits) {
    using Halves = std::uint16_t __attribute__((vector_size(32)));
    const auto all = read<Halves>(&bits);
    const auto low = __builtin_shufflevector(all, all, 0, 2, 4, 6, 8, 10, 12, 14);
    std::memcpy(to, &low, sizeof low);
  }
  OVERSPILL_SHARED static Bits gather(const std::uint16_t* from, Index stride) {
    Bits bits{};
    for (int lane = 0; lane < kWidth; ++lane) bits[lane] = from[lane * stride];
    return bits;
  }
  template <Format kFormat>
  OVERSPILL_SHARED static Float widen(Bits bits) {
    return kFormat == Format::f16 ? from_f16<Float>(bits) : from_bf16<Float>(bits);
  }
  template <Format kFormat>
  OVERSPILL_SHARED static Bits narrow(Float value) {
    return kFormat == Format::f16 ? to_f16<Bits>(value) : to_bf16<Bits>(value);
  }
  OVERSPILL_SHARED static Float sqrt(Float value) {
    for (int lane = 0; lane < kWidth; ++lane) value[lane] = sqrtf(value[lane]);
    return value;
  }
  OVERSPILL_SHARED static Bits lane_numbers() { return Bits{0, 1, 2, 3, 4, 5, 6, 7}; }

 private:
  template <class Vector>
  OVERSPILL_SHARED static Vector read(const void* from) {
    Vector value;
    std::memcpy(&value, from, sizeof value);
    return value;
  }
};

using CacheLine = wide::Twice<EightLanes>;

#ifdef __x86_64__
template <class Loop>
[[gnu::target("avx2,fma"), gnu::flatten]] void run_with_avx2(const Loop& loop) {
  loop();
}
#endif

/// Runs `loop` compiled for the widest instructions that this processor has.
template <class Loop>
void run_vectorised(const Loop& loop) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return run_with_avx2(loop);
#endif
  loop();
}

}  // namespace overspill::kernels::cpu
