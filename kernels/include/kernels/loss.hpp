#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

/// Each row's cross-entropy with PyTorch's label smoothing and class weights, and its gradient,
/// both times `scale`. Labels must be below `classes`. A row with a negative one gives zeros.
struct CrossEntropy {
  const float* logits;
  const std::int32_t* labels;
  float* losses;
  float* d_logits;
  Index rows;
  Index classes;
  float smoothing;
  float scale;
  const float* weights = nullptr;  ///< By class. Null for ones.

  static constexpr bool kOneLane = true;
  [[nodiscard]] Grid grid() const { return {rows, 1, 64 * classes}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index /*column*/) const {
    const float* z = logits + row * classes;
    float* dz = d_logits + row * classes;
    const Index label = labels[row];
    if (label < 0) {
      losses[row] = 0;
      for (Index c = 0; c < classes; ++c) dz[c] = 0;
      return;
    }
    const float spread = smoothing / static_cast<float>(classes);
    const auto target = [&](Index c) {
      return (spread + (c == label ? 1.0F - smoothing : 0.0F)) *
             (weights != nullptr ? weights[c] : 1.0F);
    };
    float top = z[0];
    for (Index c = 1; c < classes; ++c) top = z[c] > top ? z[c] : top;
    float total = 0;
    float mass = 0;
    float shifted_sum = 0;
    for (Index c = 0; c < classes; ++c) {
      dz[c] = expf(z[c] - top);
      total += dz[c];
      mass += target(c);
      if (target(c) != 0) shifted_sum += target(c) * (z[c] - top);  // A masked logit may be -inf.
    }
    if (weights == nullptr) mass = 1;  // Without the rounding of its sum.
    losses[row] = scale * (mass * logf(total) - shifted_sum);
    for (Index c = 0; c < classes; ++c) dz[c] = scale * (mass * dz[c] / total - target(c));
  }
};

}  // namespace overspill::kernels
