// BatchNorm over [rows, channels], in pieces that let tiles share the whole batch's statistics.
// Moments are [2, channels]: the mean, then M2, the sum of squared deviations from it.
// Coefficients are [4, channels]: the mean, 1 / deviation, weight / deviation, and the bias.
// Gradient sums are [2, channels]: of dy * x_hat and of dy, the two parameters' gradients.
#pragma once

#include "kernels/activation.hpp"
#include "kernels/columns.hpp"
#include "kernels/rows.hpp"

namespace overspill::kernels {

inline constexpr Index kMomentRows = 2;
inline constexpr Index kCoefficientRows = 4;

struct NormCoefficients {
  const float* mean;
  const float* spread;  ///< Times `to_variance`, the variance.
  const float* weight;
  const float* bias;
  float* coefficients;
  Index channels;
  float to_variance;
  float epsilon;

  template <class L>
  OVERSPILL_SHARED void store(Partial<L> moments, Index c) const {
    const auto inverse = 1.0F / L::sqrt(moments.second * to_variance + epsilon);
    L::store(coefficients + c, moments.first);
    L::store(coefficients + channels + c, inverse);
    L::store(coefficients + 2 * channels + c, inverse * L::load(weight + c));
    L::store(coefficients + 3 * channels + c, L::load(bias + c));
  }

  [[nodiscard]] Grid grid() const { return {1, channels}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index c) const {
    store<L>({L::load(mean + c), L::load(spread + c)}, c);
  }
};

/// The coefficients of each image, from its moments. Each `group` of channels shares its
/// statistics.
struct GroupCoefficients {
  const float* moments;
  const float* weight;  ///< May be null, as may the bias.
  const float* bias;
  float* coefficients;
  Index images;
  Index channels;
  Index group;
  Index rows;  ///< Of an image.
  float epsilon;

  static constexpr bool kOneLane = true;

  [[nodiscard]] Grid grid() const { return {images, channels, group}; }
  template <class L>
  OVERSPILL_SHARED void at(Index image, Index c) const {
    const float* means = moments + image * kMomentRows * channels + quotient(c, group) * group;
    float mean = 0;
    for (Index i = 0; i < group; ++i) mean += means[i];
    mean /= static_cast<float>(group);
    float squares = 0;
    for (Index i = 0; i < group; ++i)
      squares +=
          means[channels + i] / static_cast<float>(rows) + (means[i] - mean) * (means[i] - mean);
    const float inverse = 1 / sqrtf(squares / static_cast<float>(group) + epsilon);
    float* own = coefficients + image * kCoefficientRows * channels + c;
    own[0] = mean;
    own[channels] = inverse;
    own[2 * channels] = weight != nullptr ? inverse * weight[c] : inverse;
    own[3 * channels] = bias != nullptr ? bias[c] : 0;
  }
};

/// Merges moments by Chan's update.
struct JoinsMoments {
  template <class L>
  OVERSPILL_SHARED static Partial<L> merge(Partial<L> a, Index a_rows, Partial<L> b, Index b_rows) {
    const auto seen = static_cast<float>(a_rows);
    const auto count = static_cast<float>(b_rows);
    const float weight = count / (seen + count);
    const auto shift = b.first - a.first;
    return {a.first + shift * weight, a.second + (b.second + shift * (shift * (seen * weight)))};
  }
};

/// A leaf takes two passes, since a sum of squares would cancel.
template <class Rows>
struct Moments {
  Rows x;
  float* moments;
  Tree tree;
  Index earlier_rows;  ///< The rows that `moments` already describe. At zero they are not read.
  NormCoefficients norm{};  ///< If it has `coefficients`, they follow from the new moments.

  using Merging = JoinsMoments;
  static constexpr Index kFloats = kMomentRows;

  [[nodiscard]] bool is_narrow() const requires std::is_same_v<Rows, DenseRows> {
    return x.stored().is_narrow();
  }
  [[nodiscard]] Stripes stripes() const { return {tree.part_rows, {x.stored()}}; }
  template <class L>
  [[nodiscard]] OVERSPILL_SHARED Partial<L> leaf(Index part, Index c) const {
    const Index count = tree.rows_of(part);
    const auto values = x.template read<L>(part, tree.part_rows, tree.columns, c);
    typename L::Float mean{};
    for (Index r = 0; r < count; ++r) mean += values[r];
    mean = mean / static_cast<float>(count);
    typename L::Float m2{};
    for (Index r = 0; r < count; ++r) {
      const auto deviation = values[r] - mean;
      m2 += deviation * deviation;
    }
    return {mean, m2};
  }
  template <class L>
  OVERSPILL_SHARED void finish(Partial<L> total, Index c) const {
    if (earlier_rows > 0) {
      const Partial<L> earlier{L::load(moments + c), L::load(moments + tree.columns + c)};
      total = Merging::merge(earlier, earlier_rows, total, tree.rows);
    }
    L::store(moments + c, total.first);
    L::store(moments + tree.columns + c, total.second);
    if (norm.coefficients != nullptr) norm.store(total, c);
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
  const float* loss = nullptr;            ///< See `is_void_step`.
  const float* given_momentum = nullptr;  ///< If there is one, it takes the place of `momentum`.

  [[nodiscard]] Grid grid() const { return {1, channels}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index c) const {
    if (is_void_step(loss)) return;
    const auto variance = L::load(moments + channels + c) / static_cast<float>(batch_rows - 1);
    const float share = given_momentum != nullptr ? *given_momentum : momentum;
    const float keep = 1.0F - share;
    L::store(running_mean + c, L::load(running_mean + c) * keep + L::load(moments + c) * share);
    L::store(running_variance + c, L::load(running_variance + c) * keep + variance * share);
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
  Reals x;
  const float* coefficients;
  MutableReals y;
  Index rows;
  Index channels;
  float slope;
  Reals residual{};
  const float* residual_coefficients = nullptr;
  std::uint8_t* mask = nullptr;  ///< Only with a residual.

  [[nodiscard]] bool is_narrow() const { return any_narrow(x, y, residual); }
  [[nodiscard]] Grid grid() const { return {ceil_div(rows, kMaskRows), channels, kMaskRows}; }
  [[nodiscard]] Stripes stripes() const { return {kMaskRows, {x, residual, y}}; }
  template <class L>
  OVERSPILL_SHARED void at(Index group, Index c) const {
    const Affine<L> norm(coefficients, channels, c);
    if (!residual) {
      return rectify_rows<L>([&](Index i) { return norm(L::load(x + i)); }, slope, y, nullptr,
                             group, rows, channels, c);
    }
    const Affine<L> other(residual_coefficients, channels, c);
    rectify_rows<L>([&](Index i) { return norm(L::load(x + i)) + other(L::load(residual + i)); },
                    slope, y, mask, group, rows, channels, c);
  }
};

/// Stores gradient sums whose first is still of dy * (x - mean), or adds them to earlier ones.
template <class L>
OVERSPILL_SHARED void finish_gradient_sums(Partial<L> total, const float* coefficients, float* sums,
                                           bool accumulate, Index channels, Index c) {
  total.first = total.first * L::load(coefficients + channels + c);
  if (accumulate)
    total = Adds::merge<L>({L::load(sums + c), L::load(sums + channels + c)}, 0, total, 0);
  L::store(sums + c, total.first);
  L::store(sums + channels + c, total.second);
}

/// The gradient sums, with `dy` taken back through the activation first.
struct NormGradientSums {
  Reals x;
  Reals dy;
  const float* coefficients;
  float* sums;
  Tree tree;
  bool accumulate;  ///< Adds to `sums`. Otherwise they are not read.
  float slope;
  MutableReals gated{};                ///< If given, takes the gradient that was summed.
  const std::uint8_t* mask = nullptr;  ///< Needed if a residual came before the activation.
  Reals more_dy{};                     ///< If given, a second term of `dy`.

  using Merging = Adds;
  static constexpr Index kFloats = 2;

  [[nodiscard]] bool is_narrow() const { return any_narrow(x, dy, gated, more_dy); }
  [[nodiscard]] Stripes stripes() const { return {tree.part_rows, {x, dy, more_dy, gated}}; }
  template <class L>
  [[nodiscard]] OVERSPILL_SHARED Partial<L> leaf(Index part, Index c) const {
    const Index channels = tree.columns;
    const Affine<L> norm(coefficients, channels, c);
    typename L::Float weighted{};
    typename L::Float plain{};
    for (Index r = 0; r < tree.rows_of(part); ++r) {
      const Index row = part * tree.part_rows + r;
      const Index i = row * channels + c;
      const auto value = L::load(x + i);
      auto gradient = L::load(dy + i);
      if (more_dy) gradient += L::load(more_dy + i);
      gradient = mask != nullptr ? gate<L>(gradient, slope, mask, row, channels, c)
                                 : norm.gate(value, gradient, slope);
      if (gated) L::store(gated + i, gradient);
      weighted += gradient * (value - norm.mean);
      plain += gradient;
    }
    return {weighted, plain};
  }
  template <class L>
  OVERSPILL_SHARED void finish(Partial<L> total, Index c) const {
    finish_gradient_sums(total, coefficients, sums, accumulate, tree.columns, c);
  }
};

/// What a norm's input gradient needs from the whole batch.
struct NormTotals {
  const float* coefficients;
  const float* sums;
  float inverse_batch_rows;

  /// Those of some channels, loaded once for many rows.
  template <class L>
  struct Channels {
    using Float = typename L::Float;
    Float plain;
    Float inverse_deviation;
    Float weighted;
    Float scale;
    float inverse_batch_rows;

    /// The summed input gradient of `count` elements, given their sums of dy and of x - mean.
    [[nodiscard]] OVERSPILL_SHARED Float gradient(Float dy, Float centred, float count = 1) const {
      return (dy - (plain * count + centred * inverse_deviation * weighted) * inverse_batch_rows) *
             scale;
    }
  };
  template <class L>
  [[nodiscard]] OVERSPILL_SHARED Channels<L> of(Index channels, Index c) const {
    return {L::load(sums + channels + c), L::load(coefficients + channels + c), L::load(sums + c),
            L::load(coefficients + 2 * channels + c), inverse_batch_rows};
  }
};

struct NormGradient {
  Reals x;
  Reals dy;
  NormTotals totals;
  MutableReals dx;
  Index rows;
  Index channels;
  float slope;

  /// Enough that loading the seven vectors of coefficients is a small part of a cell.
  static constexpr Index kRows = 16;

  [[nodiscard]] bool is_narrow() const { return any_narrow(x, dy, dx); }
  [[nodiscard]] Grid grid() const { return {ceil_div(rows, kRows), channels, kRows}; }
  [[nodiscard]] Stripes stripes() const { return {kRows, {x, dy, dx}}; }
  template <class L>
  OVERSPILL_SHARED void at(Index group, Index c) const {
    const Affine<L> norm(totals.coefficients, channels, c);
    const auto own = totals.of<L>(channels, c);
    for (Index row = group * kRows; row < lesser((group + 1) * kRows, rows); ++row) {
      const Index i = row * channels + c;
      const auto value = L::load(x + i);
      L::store(dx + i, own.gradient(norm.gate(value, L::load(dy + i), slope), value - norm.mean));
    }
  }
};

/// A maximum's gradient kernel, with the norm before that maximum on top.
template <class MaxGradient>
struct PooledNormGradient {
  MaxGradient pooled;
  Reals x;
  NormTotals totals;

  static constexpr bool kMovesFloats = true;
  [[nodiscard]] bool is_narrow() const { return x.is_narrow() || pooled.is_narrow(); }
  [[nodiscard]] Grid grid() const { return pooled.grid(); }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index c) const {
    const Index i = row * pooled.channels + c;
    const auto centred = L::load(x + i) - L::load(totals.coefficients + c);
    L::store(pooled.dx + i,
             totals.of<L>(pooled.channels, c).gradient(pooled.template value<L>(row, c), centred));
  }
};

}  // namespace overspill::kernels
