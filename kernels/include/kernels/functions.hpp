// Functions of one number, and their slopes, with PyTorch's choices at the kinks.
#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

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
};

struct Function {
  UnaryOp op;
  float a = 0;
  float b = 0;

  OVERSPILL_SHARED static float logistic(float x) { return 1 / (1 + expf(-x)); }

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
        return expf(x);
      case UnaryOp::log:
        return logf(x);
      case UnaryOp::tanh:
        return tanhf(x);
      case UnaryOp::sigmoid:
        return logistic(x);
      case UnaryOp::softplus:
        return (x > 0 ? x : 0) + log1pf(expf(-fabsf(x)));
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
        return cosine_of_turns(x * kTurnsPerRadian - 0.25);
      case UnaryOp::cos:
        return cosine_of_turns(x * kTurnsPerRadian);
      case UnaryOp::floor:
        return floorf(x);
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
        return expf(x);
      case UnaryOp::log:
        return 1 / x;
      case UnaryOp::tanh:
        return 4 * logistic(2 * x) * logistic(-2 * x);
      case UnaryOp::sigmoid:
        return logistic(x) * logistic(-x);
      case UnaryOp::softplus:
        return logistic(x);
      case UnaryOp::silu:
        return gated_slope(x, x, 1);
      case UnaryOp::gelu:
        return normal_below(x) + x * 0.39894228F * expf(-0.5F * x * x);
      case UnaryOp::gelu_tanh:
        return gated_slope(x, cubic(x), kLinear + 3 * kCubic * x * x);
      case UnaryOp::erf:
        return 1.12837917F * expf(-x * x);
      case UnaryOp::abs:
        return x > 0 ? 1 : x < 0 ? -1 : 0;
      case UnaryOp::sin:
        return cosine_of_turns(x * kTurnsPerRadian);
      case UnaryOp::cos:
        return cosine_of_turns(x * kTurnsPerRadian + 0.25);
      case UnaryOp::floor:
        return 0;
    }
    return 1;
  }

 private:
  // (1 + tanh(u)) / 2 is the logistic of 2u, so these are twice the usual coefficients.
  static constexpr float kLinear = 1.59576912F;
  static constexpr float kCubic = kLinear * 0.044715F;
  static constexpr double kTurnsPerRadian = 0.15915494309189535;

  OVERSPILL_SHARED static float cubic(float x) { return x * (kLinear + kCubic * x * x); }
  OVERSPILL_SHARED static float normal_below(float x) {
    return 0.5F + 0.5F * erff(x * 0.70710678F);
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
  /// CUDA's cosf keeps an array in local memory for large angles, which cospif does not need.
  OVERSPILL_SHARED static float cosine_of_turns(double turns) {
    const auto halves = static_cast<float>(2 * (turns - rint(turns)));
#ifdef __CUDA_ARCH__
    return cospif(halves);
#else
    return cosf(3.14159265F * halves);
#endif
  }
};

/// y = f(x), or with `dy` the gradient dy f'(x).
struct Apply {
  Function function;
  const float* x;
  const float* dy;
  float* y;
  Index count;

  static constexpr bool kOneLane = true;
  [[nodiscard]] Grid grid() const { return {1, count, 4}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index i) const {
    y[i] = dy != nullptr ? dy[i] * function.slope(x[i]) : function.value(x[i]);
  }
};

}  // namespace overspill::kernels
