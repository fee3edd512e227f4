#pragma once

#include "kernels/row_norms.hpp"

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

  [[nodiscard]] OVERSPILL_SHARED Grid shape() const { return {rows, classes}; }
  template <Format kFormat, class Team>
  OVERSPILL_SHARED void on_row(const Team& team, Index row) const {
    const float* z = logits + row * classes;
    float* dz = d_logits + row * classes;
    const std::int32_t label = labels[row];
    if (label < 0) {
      if (team.leads()) losses[row] = 0;
      return team.each([=](Index c) { dz[c] = 0; });
    }
    const float spread = smoothing / static_cast<float>(classes);
    const float own = (1 - smoothing) * (weights != nullptr ? weights[label] : 1.0F);
    const float top = team.max([=](Index c) { return z[c]; });
    const float total = team.sum([=](Index c) { return exponential(z[c] - top); });
    const auto finish = [&](float mass, auto weight) {
      // A masked logit may be minus infinity.
      const auto term = [=](float share, Index c) { return share != 0 ? share * (z[c] - top) : 0; };
      const float smoothed =
          spread != 0 ? team.sum([=](Index c) { return term(spread * weight(c), c); }) : 0;
      if (team.leads()) losses[row] = scale * (mass * logf(total) - smoothed - term(own, label));
      team.each([=, factor = scale](Index c) {
        const float target = spread * weight(c) + (static_cast<std::int32_t>(c) == label ? own : 0);
        dz[c] = factor * (mass / total * exponential(z[c] - top) - target);
      });
    };
    if (weights == nullptr) return finish(1, [](Index /*c*/) { return 1.0F; });
    const auto weight = [by_class = weights](Index c) { return by_class[c]; };
    finish(own + spread * team.sum(weight), weight);
  }
};

}  // namespace overspill::kernels
