// Real numbers as they lie in memory, in 32 or 16 bits. Kernels compute with all of them as floats.
#pragma once

#include <type_traits>

#include "kernels/shared.hpp"

namespace overspill::kernels {

enum class Format : std::uint8_t { f32, f16, bf16 };

OVERSPILL_SHARED constexpr Index bytes_of(Format format) { return format == Format::f32 ? 4 : 2; }

/// The address of such numbers. `Float` is `float` or `const float`, whatever their format.
template <class Float>
class BasicReals {
 public:
  template <class Stored>
  using Pointer = std::conditional_t<std::is_const_v<Float>, const Stored, Stored>*;

  BasicReals() = default;
  OVERSPILL_SHARED BasicReals(Float* floats) : first_(floats) {}
  OVERSPILL_SHARED BasicReals(Pointer<void> first, Format format, Index offset = 0)
      : first_(first), offset_(offset), format_(format) {}
  template <class Other, class = std::enable_if_t<std::is_same_v<const Other, Float>>>
  OVERSPILL_SHARED BasicReals(BasicReals<Other> other)
      : BasicReals(other.first_, other.format_, other.offset_) {}

  [[nodiscard]] OVERSPILL_SHARED Format format() const { return format_; }
  [[nodiscard]] OVERSPILL_SHARED bool is_narrow() const { return format_ != Format::f32; }
  OVERSPILL_SHARED explicit operator bool() const { return first_ != nullptr; }
  OVERSPILL_SHARED BasicReals operator+(Index count) const {
    return {first_, format_, offset_ + count};
  }

  // Each of these two is for its own formats.
  [[nodiscard]] OVERSPILL_SHARED Float* floats() const {
    return static_cast<Float*>(first_) + offset_;
  }
  [[nodiscard]] OVERSPILL_SHARED Pointer<std::uint16_t> halves() const {
    return static_cast<Pointer<std::uint16_t>>(first_) + offset_;
  }
  [[nodiscard]] OVERSPILL_SHARED Pointer<void> address() const {
    return static_cast<Pointer<char>>(first_) + offset_ * bytes_of(format_);
  }

 private:
  template <class>
  friend class BasicReals;

  Pointer<void> first_ = nullptr;
  Index offset_ =
      0;  ///< It is kept apart, so that code which knows the format scales it by a constant.
  Format format_ = Format::f32;
};

using Reals = BasicReals<const float>;
using MutableReals = BasicReals<float>;

template <class... Addresses>
bool any_narrow(Addresses... addresses) {
  return (addresses.is_narrow() || ...);
}

/// Whether both start on a 16-byte boundary.
inline bool are_aligned(Reals a, Reals b) {
  return (reinterpret_cast<std::uintptr_t>(a.address()) |
          reinterpret_cast<std::uintptr_t>(b.address())) %
             16 ==
         0;
}

/// A kernel that takes Reals says in `is_narrow()` whether any of them has 16 bits. If none has, it
/// runs as code that knows only floats.
template <class Kernel>
concept MixedKernel = requires(const Kernel& kernel) {
  kernel.is_narrow();
};

// The conversions work on one number or on a vector of them, each in the low half of 32 bits. They
// round to the nearest, with ties to even. What is too large becomes infinite, and NaN stays NaN.

template <class Float, class Bits>
OVERSPILL_SHARED Float from_bf16(Bits bits) {
  return __builtin_bit_cast(Float, bits << 16U);
}

template <class Bits, class Float>
OVERSPILL_SHARED Bits to_bf16(Float value) {
  const auto bits = __builtin_bit_cast(Bits, value);
  // NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself.
  return where(value == value, (bits + 0x7fffU + (bits >> 16U & 1U)) >> 16U, Bits{} + 0x7fc0U);
}

/// The difference of the two exponents' biases, in a float's bits.
inline constexpr std::uint32_t kHalfBias = 112U << 23U;

template <class Float, class Bits>
OVERSPILL_SHARED Float from_f16(Bits bits) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<std::uint16_t>(bits)));
  return value;
#else
  const Bits normal = ((bits & 0x7fffU) << 13U) + kHalfBias;
  const Bits exponent = bits & 0x7c00U;
  // A subnormal one is read with a leading 1, which is then taken off.
  const auto tiny =
      __builtin_bit_cast(Bits, __builtin_bit_cast(Float, normal + (1U << 23U)) - 0x1p-14F);
  const Bits size =
      where(exponent == 0U, tiny, where(exponent == 0x7c00U, normal + kHalfBias, normal));
  return __builtin_bit_cast(Float, size | (bits & 0x8000U) << 16U);
#endif
}

template <class Bits, class Float>
OVERSPILL_SHARED Bits to_f16(Float value) {
#ifdef __CUDA_ARCH__
  std::uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const auto bits = __builtin_bit_cast(Bits, value);
  const Bits unsigned_bits = bits & 0x7fffffffU;
  const auto size = __builtin_bit_cast(Float, unsigned_bits);
  const Bits normal = (unsigned_bits - kHalfBias + 0xfffU + (bits >> 13U & 1U)) >> 13U;
  // Beside 0.5, a float's last place is that of the subnormal numbers.
  const Bits tiny = __builtin_bit_cast(Bits, size + 0.5F) & 0x7ffU;
  const Bits beyond = where(size >= 0x1p16F, Bits{} + 0x7c00U, Bits{} + 0x7e00U);
  return where(size < 0x1p-14F, tiny, where(size < 0x1p16F, normal, beyond)) |
         (bits >> 16U & 0x8000U);
#endif
}

}  // namespace overspill::kernels
