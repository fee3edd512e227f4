#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

/// Each row's cross-entropy with PyTorch's label smoothing, and its gradient, both times `scale`.
/// Labels must lie in [0, classes).
struct CrossEntropy {
  const float* logits;
  const std::int32_t* labels;
  float* losses;
  float* d_logits;
  Index rows;
  Index classes;
  float smoothing;
  float scale;

  [[nodiscard]] Grid grid() const { return {rows, 1, 64 * classes}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index /*column*/) const {
    const float* z = logits + row * classes;
    float* dz = d_logits + row * classes;
    float top = z[0];
    for (Index c = 1; c < classes; ++c) top = z[c] > top ? z[c] : top;
    float total = 0;
    float shifted_sum = 0;
    for (Index c = 0; c < classes; ++c) {
      dz[c] = expf(z[c] - top);
      total += dz[c];
      shifted_sum += z[c] - top;
    }
    const float spread = smoothing / static_cast<float>(classes);
    const Index label = labels[row];
    losses[row] =
        scale * (logf(total) - (1.0F - smoothing) * (z[label] - top) - spread * shifted_sum);
    for (Index c = 0; c < classes; ++c) {
      dz[c] = scale * (dz[c] / total - spread - (c == label ? 1.0F - smoothing : 0.0F));
    }
  }
};

}  // namespace overspill::kernels
