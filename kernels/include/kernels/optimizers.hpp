// Parameter updates, in place, with PyTorch's arithmetic.
#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

struct SgdUpdate {
  const float* gradient;
  float* weight;
  float* velocity;  ///< Null without momentum.
  Index count;
  float rate;
  float momentum;
  float weight_decay;

  [[nodiscard]] Grid grid() const { return {1, count}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index i) const {
    const auto value = L::load(weight + i);
    auto direction = L::load(gradient + i) + value * weight_decay;
    if (velocity != nullptr) {
      direction += L::load(velocity + i) * momentum;
      L::store(velocity + i, direction);
    }
    L::store(weight + i, value - direction * rate);
  }
};

struct AdamUpdate {
  const float* gradient;
  float* weight;
  float* first_moment;
  float* second_moment;
  Index count;
  float step_size;          ///< The rate over the first moment's bias correction.
  float second_correction;  ///< The square root of the second moment's bias correction.
  float first_blend;        ///< 1 - beta1, rounded after the subtraction.
  float second_blend;       ///< 1 - beta2.
  float epsilon;
  float coupled_decay;  ///< Adam's, which joins the gradient.
  float shrink;         ///< AdamW's: 1 - rate * decay.

  [[nodiscard]] Grid grid() const { return {1, count, 4}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index i) const {
    const auto value = L::load(weight + i);
    const auto g = L::load(gradient + i) + value * coupled_decay;
    auto first = L::load(first_moment + i);
    auto second = L::load(second_moment + i);
    first += (g - first) * first_blend;
    second += (g * g - second) * second_blend;
    L::store(first_moment + i, first);
    L::store(second_moment + i, second);
    const auto denominator = L::sqrt(second) / second_correction + epsilon;
    L::store(weight + i, value * shrink - first / denominator * step_size);
  }
};

}  // namespace overspill::kernels
