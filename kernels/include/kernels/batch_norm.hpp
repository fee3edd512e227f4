// BatchNorm over [rows, channels], in pieces that let tiles share the whole batch's statistics.
// Moments are [2, channels]: the mean, then M2, the sum of squared deviations from it.
// Coefficients are [4, channels]: the mean, 1 / deviation, weight / deviation, and the bias.
// Gradient sums are [2, channels]: of dy * x_hat and of dy, the two parameters' gradients.
#pragma once

#include "kernels/activation.hpp"
#include "kernels/rows.hpp"

namespace overspill::kernels {

inline constexpr Index kMomentRows = 2;
inline constexpr Index kCoefficientRows = 4;

/// The moments of each `group` rows, in two passes, since a sum of squares would cancel.
template <class Rows>
struct GroupMoments {
  Rows x;
  float* moments;
  Index rows;
  Index group;
  Index channels;

  [[nodiscard]] Grid grid() const { return {ceil_div(rows, group), channels, 2 * group}; }
  [[nodiscard]] Stripes stripes() const { return {group, {x.stored()}}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index channel) const {
    const Index count = lesser(group, rows - row * group);
    const auto values = x.template read<L>(row, group, channels, channel);
    typename L::Float mean{};
    for (Index r = 0; r < count; ++r) mean += values[r];
    mean = mean / static_cast<float>(count);
    typename L::Float m2{};
    for (Index r = 0; r < count; ++r) {
      const auto deviation = values[r] - mean;
      m2 += deviation * deviation;
    }
    float* out = moments + row * kMomentRows * channels + channel;
    L::store(out, mean);
    L::store(out + channels, m2);
  }
};

/// Merges each `group` moments in order, by Chan's update.
struct MergeMoments {
  const float* parts;
  float* merged;
  Index rows;           ///< The rows that all the parts describe.
  Index rows_per_part;  ///< The last part may describe fewer.
  Index group;
  Index channels;
  Index earlier_rows;  ///< The rows that `merged` already describes. At zero it is not read.

  [[nodiscard]] Grid grid() const {
    return {ceil_div(rows, rows_per_part * group), channels, 4 * group};
  }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index channel) const {
    float* out = merged + row * kMomentRows * channels + channel;
    typename L::Float mean{};
    typename L::Float m2{};
    if (earlier_rows > 0) {
      mean = L::load(out);
      m2 = L::load(out + channels);
    }
    Index seen = earlier_rows;
    const Index end = lesser((row + 1) * group, ceil_div(rows, rows_per_part));
    for (Index part = row * group; part < end; ++part) {
      const Index count = lesser(rows_per_part, rows - part * rows_per_part);
      const float weight = static_cast<float>(count) / static_cast<float>(seen + count);
      const float* in = parts + part * kMomentRows * channels + channel;
      const auto shift = L::load(in) - mean;
      mean += shift * weight;
      m2 += L::load(in + channels) + shift * (shift * (static_cast<float>(seen) * weight));
      seen += count;
    }
    L::store(out, mean);
    L::store(out + channels, m2);
  }
};

struct NormCoefficients {
  const float* mean;
  const float* spread;  ///< Times `to_variance`, the variance.
  const float* weight;
  const float* bias;
  float* coefficients;
  Index channels;
  float to_variance;
  float epsilon;

  [[nodiscard]] Grid grid() const { return {1, channels}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index c) const {
    const auto inverse = 1.0F / L::sqrt(L::load(spread + c) * to_variance + epsilon);
    L::store(coefficients + c, L::load(mean + c));
    L::store(coefficients + channels + c, inverse);
    L::store(coefficients + 2 * channels + c, inverse * L::load(weight + c));
    L::store(coefficients + 3 * channels + c, L::load(bias + c));
  }
};

/// Moves the running statistics towards the batch's. The running variance is the unbiased one.
struct UpdateRunningMoments {
  const float* moments;
  float* running_mean;
  float* running_variance;
  Index channels;
  Index batch_rows;
  float momentum;
  const float* loss = nullptr;  ///< See `is_void_step`.

  [[nodiscard]] Grid grid() const { return {1, channels}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index c) const {
    if (is_void_step(loss)) return;
    const auto variance = L::load(moments + channels + c) / static_cast<float>(batch_rows - 1);
    const float keep = 1.0F - momentum;
    L::store(running_mean + c, L::load(running_mean + c) * keep + L::load(moments + c) * momentum);
    L::store(running_variance + c, L::load(running_variance + c) * keep + variance * momentum);
  }
};

/// Some channels' coefficients, loaded once for many rows.
template <class L>
struct Affine {
  using Float = typename L::Float;
  Float mean{};
  Float scale = Float{} + 1.0F;
  Float bias{};

  /// Without `coefficients` it changes nothing.
  OVERSPILL_SHARED Affine(const float* coefficients, Index channels, Index c) {
    if (coefficients == nullptr) return;
    mean = L::load(coefficients + c);
    scale = L::load(coefficients + 2 * channels + c);
    bias = L::load(coefficients + 3 * channels + c);
  }
  OVERSPILL_SHARED Float operator()(Float x) const { return (x - mean) * scale + bias; }
  /// `gradient`, back through an activation that follows directly, whose mask is not worth storing.
  [[nodiscard]] OVERSPILL_SHARED Float gate(Float x, Float gradient, float slope) const {
    return where((*this)(x) > 0.0F, gradient, gradient * slope);
  }
};

/// activation(norm(x) + residual), where the residual may have a norm of its own.
struct Normalize {
  const float* x;
  const float* coefficients;
  float* y;
  Index rows;
  Index channels;
  float slope;
  const float* residual = nullptr;
  const float* residual_coefficients = nullptr;
  std::uint8_t* mask = nullptr;  ///< Only with a residual.

  [[nodiscard]] Grid grid() const { return {ceil_div(rows, kMaskRows), channels, kMaskRows}; }
  [[nodiscard]] Stripes stripes() const { return {kMaskRows, {x, residual, y}}; }
  template <class L>
  OVERSPILL_SHARED void at(Index group, Index c) const {
    const Affine<L> norm(coefficients, channels, c);
    if (residual == nullptr) {
      return rectify_rows<L>([&](Index i) { return norm(L::load(x + i)); }, slope, y, nullptr,
                             group, rows, channels, c);
    }
    const Affine<L> other(residual_coefficients, channels, c);
    rectify_rows<L>([&](Index i) { return norm(L::load(x + i)) + other(L::load(residual + i)); },
                    slope, y, mask, group, rows, channels, c);
  }
};

/// The gradient sums of each `group` rows, with `dy` taken back through the activation first.
template <class Rows>
struct NormGradientSums {
  Rows x;
  const float* dy;
  const float* coefficients;
  float* sums;
  Index rows;
  Index group;
  Index channels;
  float slope;
  float* gated = nullptr;              ///< If given, takes the gradient that was summed.
  const std::uint8_t* mask = nullptr;  ///< Needed if a residual came before the activation.
  const float* more_dy = nullptr;      ///< If given, a second term of `dy`.

  [[nodiscard]] Grid grid() const { return {ceil_div(rows, group), channels, 2 * group}; }
  [[nodiscard]] Stripes stripes() const { return {group, {x.stored(), dy, more_dy, gated}}; }
  template <class L>
  OVERSPILL_SHARED void at(Index part, Index c) const {
    const Affine<L> norm(coefficients, channels, c);
    const auto values = x.template read<L>(part, group, channels, c);
    typename L::Float weighted{};
    typename L::Float plain{};
    for (Index r = 0; r < lesser(group, rows - part * group); ++r) {
      const Index row = part * group + r;
      const Index i = row * channels + c;
      const auto value = values[r];
      auto gradient = L::load(dy + i);
      if (more_dy != nullptr) gradient += L::load(more_dy + i);
      gradient = mask != nullptr ? gate<L>(gradient, slope, mask, row, channels, c)
                                 : norm.gate(value, gradient, slope);
      if (gated != nullptr) L::store(gated + i, gradient);
      weighted += gradient * (value - norm.mean);
      plain += gradient;
    }
    float* out = sums + part * 2 * channels + c;
    L::store(out, weighted * L::load(coefficients + channels + c));
    L::store(out + channels, plain);
  }
};

/// What a norm's input gradient needs from the whole batch.
struct NormTotals {
  const float* coefficients;
  const float* sums;
  float inverse_batch_rows;

  /// The summed input gradient of `count` elements, given their sums of dy and of x - mean.
  template <class L>
  [[nodiscard]] OVERSPILL_SHARED typename L::Float gradient(typename L::Float dy,
                                                            typename L::Float centred, float count,
                                                            Index channels, Index c) const {
    const auto through_statistics =
        L::load(sums + channels + c) * count +
        centred * L::load(coefficients + channels + c) * L::load(sums + c);
    return (dy - through_statistics * inverse_batch_rows) *
           L::load(coefficients + 2 * channels + c);
  }
};

struct NormGradient {
  const float* x;
  const float* dy;
  NormTotals totals;
  float* dx;
  Index rows;
  Index channels;
  float slope;

  [[nodiscard]] Grid grid() const { return {rows, channels}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index c) const {
    const Index i = row * channels + c;
    const Affine<L> norm(totals.coefficients, channels, c);
    const auto value = L::load(x + i);
    L::store(dx + i, totals.gradient<L>(norm.gate(value, L::load(dy + i), slope), value - norm.mean,
                                        1, channels, c));
  }
};

/// A maximum's gradient kernel, with the norm before that maximum on top.
template <class MaxGradient>
struct PooledNormGradient {
  MaxGradient pooled;
  const float* x;
  NormTotals totals;

  [[nodiscard]] Grid grid() const { return pooled.grid(); }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index c) const {
    const Index i = row * pooled.channels + c;
    const auto centred = L::load(x + i) - L::load(totals.coefficients + c);
    L::store(pooled.dx + i,
             totals.gradient<L>(pooled.template value<L>(row, c), centred, 1, pooled.channels, c));
  }
};

}  // namespace overspill::kernels
