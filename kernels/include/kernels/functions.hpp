// Functions of one or two numbers, and their slopes, with PyTorch's choices at the kinks.
#pragma once

#include <cstring>

#include "kernels/lanes.hpp"

namespace overspill::kernels {

/// On the CPU it is written out, so that a loop over it becomes vector instructions. There it is
/// within two units of the last place, and results below 1e-37 are zero.
OVERSPILL_SHARED float exponential(float x) {
#ifdef __CUDA_ARCH__
  return expf(x);
#else
  constexpr float kRounder = 12582912;  // Adding 1.5 * 2^23 leaves a whole number in the low bits.
  const float bounded = x < -86 ? -86 : x > 89 ? 89 : x;
  const float rounded = bounded * 1.44269504F + kRounder;
  const float twos = rounded - kRounder;
  const float r = bounded - twos * 0.693359375F + twos * 2.12194440e-4F;
  const float tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
  const float series = 1 + r * (1 + r * (0.5F + r * (1.0F / 6 + r * tail)));
  std::uint32_t bits = 0;
  std::memcpy(&bits, &rounded, sizeof bits);
  bits = (bits + 126U) << 23U;  // Half of the power of two, since the whole may be no float.
  float half = 0;
  std::memcpy(&half, &bits, sizeof half);
  return x < -86 ? 0 : 2 * series * half;
#endif
}

enum class UnaryOp : std::uint8_t {
  affine,  ///< a x + b
  clamp,   ///< To [a, b]. The slope is 1 at both ends.
  clip,    ///< The same with a slope of 0 there, as in hardtanh.
  power,   ///< x to the a
  exp,
  log,
  tanh,
  sigmoid,
  softplus,
  silu,
  gelu,
  gelu_tanh,
  erf,
  abs,
  sin,
  cos,
  floor,
  round,  ///< To the nearest, with ties to even.
  asin,
  acos,
  atan,
  expm1,
  log1p,
};

struct Function {
  UnaryOp op;
  float a = 0;
  float b = 0;

  OVERSPILL_SHARED static float logistic(float x) { return 1 / (1 + exponential(-x)); }

  [[nodiscard]] OVERSPILL_SHARED float value(float x) const {
    switch (op) {
      case UnaryOp::affine:
        return a * x + b;
      case UnaryOp::clamp:
      case UnaryOp::clip:
        return x < a ? a : x > b ? b : x;
      case UnaryOp::power:
        return raised(x, a);
      case UnaryOp::exp:
        return exponential(x);
      case UnaryOp::log:
        return logf(x);
      case UnaryOp::tanh:
        return tanhf(x);
      case UnaryOp::sigmoid:
        return logistic(x);
      case UnaryOp::softplus:
        return (x > 0 ? x : 0) + log1pf(exponential(-fabsf(x)));
      case UnaryOp::silu:
        return x * logistic(x);
      case UnaryOp::gelu:
        return x * normal_below(x);
      case UnaryOp::gelu_tanh:
        return x * logistic(cubic(x));
      case UnaryOp::erf:
        return erff(x);
      case UnaryOp::abs:
        return fabsf(x);
      case UnaryOp::sin:
        return sine(x, 0);
      case UnaryOp::cos:
        return sine(x, 1);
      case UnaryOp::floor:
        return floorf(x);
      case UnaryOp::round:
        return rintf(x);
      case UnaryOp::asin:
        return asinf(x);
      case UnaryOp::acos:
        return acosf(x);
      case UnaryOp::atan:
        return atanf(x);
      case UnaryOp::expm1:
        return expm1f(x);
      case UnaryOp::log1p:
        return log1pf(x);
    }
    return x;
  }

  [[nodiscard]] OVERSPILL_SHARED float slope(float x) const {
    switch (op) {
      case UnaryOp::affine:
        return a;
      case UnaryOp::clamp:
        return x >= a && x <= b ? 1 : 0;
      case UnaryOp::clip:
        return x > a && x < b ? 1 : 0;
      case UnaryOp::power:
        return a == 0 ? 0 : a * raised(x, a - 1);
      case UnaryOp::exp:
      case UnaryOp::expm1:
        return exponential(x);
      case UnaryOp::log:
        return 1 / x;
      case UnaryOp::log1p:
        return 1 / (1 + x);
      case UnaryOp::tanh:
        return 4 * logistic(2 * x) * logistic(-2 * x);
      case UnaryOp::sigmoid:
        return logistic(x) * logistic(-x);
      case UnaryOp::softplus:
        return logistic(x);
      case UnaryOp::silu:
        return gated_slope(x, x, 1);
      case UnaryOp::gelu:
        return normal_below(x) + x * 0.39894228F * exponential(-0.5F * x * x);
      case UnaryOp::gelu_tanh:
        return gated_slope(x, cubic(x), kLinear + 3 * kCubic * x * x);
      case UnaryOp::erf:
        return 1.12837917F * exponential(-x * x);
      case UnaryOp::abs:
        return x > 0 ? 1 : x < 0 ? -1 : 0;
      case UnaryOp::sin:
        return sine(x, 1);
      case UnaryOp::cos:
        return sine(x, 2);
      case UnaryOp::floor:
      case UnaryOp::round:
        return 0;
      case UnaryOp::asin:
      case UnaryOp::acos:
        return (op == UnaryOp::asin ? 1.0F : -1.0F) / sqrtf((1 - x) * (1 + x));
      case UnaryOp::atan:
        return 1 / (1 + x * x);
    }
    return 1;
  }

 private:
  // (1 + tanh(u)) / 2 is the logistic of 2u, so these are twice the usual coefficients.
  static constexpr float kLinear = 1.59576912F;
  static constexpr float kCubic = kLinear * 0.044715F;

  OVERSPILL_SHARED static float cubic(float x) { return x * (kLinear + kCubic * x * x); }
  OVERSPILL_SHARED static float normal_below(float x) {
#ifdef __CUDA_ARCH__
    return 0.5F + 0.5F * erff(x * 0.70710678F);
#else  // Abramowitz and Stegun's 26.2.17, which is within 1e-7 and needs no branch.
    const float t = 1 / (1 + 0.2316419F * fabsf(x));
    const float series =
        0.319381530F +
        t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F)));
    const float tail = 0.39894228F * exponential(-0.5F * x * x) * t * series;
    return x < 0 ? tail : 1 - tail;
#endif
  }
  /// Of x times the logistic of `inner`.
  OVERSPILL_SHARED static float gated_slope(float x, float inner, float inner_slope) {
    const float gate = logistic(inner);
    return gate * (1 + x * (1 - gate) * inner_slope);
  }
  OVERSPILL_SHARED static float raised(float x, float exponent) {
    if (exponent == 1) return x;
    if (exponent == 2) return x * x;
    if (exponent == -1) return 1 / x;
    return exponent == 0.5F ? sqrtf(x) : powf(x, exponent);
  }
  /// The sine of `x` and so many quarter turns. CUDA's sinf keeps an array in local memory for
  /// large angles, so there the whole turns are taken off with a constant of two floats.
  OVERSPILL_SHARED static float sine(float x, int quarters) {
#ifdef __CUDA_ARCH__
    constexpr float kHigh = 0.15915494F;  // With the next, one over two pi.
    constexpr float kLow = 6.4206382e-9F;
    const float turns = fmaf(x, kLow, fmaf(x, kHigh, -rintf(x * kHigh)));
    return sinpif(2 * turns + 0.5F * static_cast<float>(quarters));
#else
    return quarters == 0 ? sinf(x) : quarters == 1 ? cosf(x) : -sinf(x);
#endif
  }
};

enum class BinaryOp : std::uint8_t {
  add,
  subtract,
  multiply,
  greater,  ///< One or zero, as is `equal`.
  equal,
  keep,  ///< The first where the second is not zero, and otherwise zero, even for an infinity.
};

OVERSPILL_SHARED float combined(BinaryOp op, float a, float b) {
  switch (op) {
    case BinaryOp::add:
      return a + b;
    case BinaryOp::subtract:
      return a - b;
    case BinaryOp::multiply:
      return a * b;
    case BinaryOp::greater:
      return a > b ? 1.0F : 0.0F;
    case BinaryOp::equal:
      return a == b ? 1.0F : 0.0F;
    case BinaryOp::keep:
      break;
  }
  return b == 0 ? 0 : a;
}

}  // namespace overspill::kernels
