// Parameter updates, in place, with PyTorch's arithmetic.
#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

/// The factor that brings gradients within `limit`, given the sum of all their squares.
struct ClipFactor {
  const float* squares;
  float* factor;
  float limit;
  float loss_scale =
      1;  ///< What the gradients have been multiplied by. The factor undoes that too.
  /// If given, it is made infinite where a gradient has overflowed, and otherwise takes `loss`.
  float* verdict = nullptr;
  const float* loss = nullptr;  ///< Null for zero.

  static constexpr bool kOneLane = true;
  [[nodiscard]] static Grid grid() { return {1, 1}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index /*column*/) const {
    const float ratio = limit / (sqrtf(*squares) / loss_scale + 1e-6F);
    *factor = (ratio > 1 ? 1 : ratio) / loss_scale;
    if (verdict != nullptr)
      *verdict = is_void_step(squares) ? INFINITY : loss != nullptr ? *loss : 0;
  }
};

struct SgdUpdate {
  const float* gradient;
  float* weight;
  float* velocity;  ///< Null without momentum.
  Index count;
  float rate;
  float momentum;
  float weight_decay;
  const float* factor = nullptr;  ///< If given, one number that scales the gradient.
  bool nesterov = false;
  const float* loss = nullptr;  ///< See `is_void_step`.

  [[nodiscard]] Grid grid() const { return {1, count}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index i) const {
    if (is_void_step(loss)) return;
    const auto value = L::load(weight + i);
    auto direction =
        L::load(gradient + i) * (factor != nullptr ? *factor : 1.0F) + value * weight_decay;
    if (velocity != nullptr) {
      const auto moving = direction + L::load(velocity + i) * momentum;
      L::store(velocity + i, moving);
      direction = nesterov ? direction + moving * momentum : moving;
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
  float coupled_decay;            ///< Adam's, which joins the gradient.
  float shrink;                   ///< AdamW's: 1 - rate * decay.
  const float* factor = nullptr;  ///< If given, one number that scales the gradient.
  const float* loss = nullptr;    ///< See `is_void_step`.

  [[nodiscard]] Grid grid() const { return {1, count, 4}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index i) const {
    if (is_void_step(loss)) return;
    const auto value = L::load(weight + i);
    const auto g =
        L::load(gradient + i) * (factor != nullptr ? *factor : 1.0F) + value * coupled_decay;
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

/// Gives a buffer its new values.
struct Assign {
  const float* values;
  float* state;
  Index count;
  const float* loss;  ///< See `is_void_step`.

  [[nodiscard]] Grid grid() const { return {1, count}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index i) const {
    if (!is_void_step(loss)) L::store(state + i, L::load(values + i));
  }
};

}  // namespace overspill::kernels
