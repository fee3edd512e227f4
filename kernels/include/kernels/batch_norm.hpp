// BatchNorm over [rows, channels], in pieces that let tiles share the whole batch's statistics.
// Moments are [2, channels]: the mean, then M2, the sum of squared deviations from it.
// Coefficients are [4, channels]: the mean, 1 / deviation, weight / deviation, and the bias.
#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

inline constexpr Index kMomentRows = 2;
inline constexpr Index kCoefficientRows = 4;

/// The moments of each `group` rows, in two passes, since a sum of squares would cancel.
struct GroupMoments {
  const float* x;
  float* moments;
  Index rows;
  Index group;
  Index channels;

  [[nodiscard]] Grid grid() const { return {ceil_div(rows, group), channels, 2 * group}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index channel) const {
    const Index count = lesser(group, rows - row * group);
    const float* first = x + row * group * channels + channel;
    typename L::Float mean{};
    for (Index r = 0; r < count; ++r) mean += L::load(first + r * channels);
    mean /= static_cast<float>(count);
    typename L::Float m2{};
    for (Index r = 0; r < count; ++r) {
      const auto deviation = L::load(first + r * channels) - mean;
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

  [[nodiscard]] Grid grid() const { return {1, channels}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index c) const {
    const auto variance = L::load(moments + channels + c) / static_cast<float>(batch_rows - 1);
    const float keep = 1.0F - momentum;
    L::store(running_mean + c, L::load(running_mean + c) * keep + L::load(moments + c) * momentum);
    L::store(running_variance + c, L::load(running_variance + c) * keep + variance * momentum);
  }
};

struct Normalize {
  const float* x;
  const float* coefficients;
  float* y;
  Index rows;
  Index channels;

  [[nodiscard]] Grid grid() const { return {rows, channels}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index c) const {
    const Index i = row * channels + c;
    const auto centred = L::load(x + i) - L::load(coefficients + c);
    L::store(y + i, centred * L::load(coefficients + 2 * channels + c) +
                        L::load(coefficients + 3 * channels + c));
  }
};

/// For each `group` rows, the sums of dy * x_hat and of dy: parts of the two parameters' gradients.
struct NormGradientSums {
  const float* x;
  const float* dy;
  const float* coefficients;
  float* weight_parts;
  float* bias_parts;
  Index rows;
  Index group;
  Index channels;

  [[nodiscard]] Grid grid() const { return {ceil_div(rows, group), channels, 2 * group}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index c) const {
    const auto mean = L::load(coefficients + c);
    typename L::Float weighted{};
    typename L::Float plain{};
    const Index end = lesser(rows, (row + 1) * group);
    for (Index r = row * group; r < end; ++r) {
      const auto gradient = L::load(dy + r * channels + c);
      weighted += gradient * (L::load(x + r * channels + c) - mean);
      plain += gradient;
    }
    L::store(weight_parts + row * channels + c, weighted * L::load(coefficients + channels + c));
    L::store(bias_parts + row * channels + c, plain);
  }
};

struct NormGradient {
  const float* x;
  const float* dy;
  const float* coefficients;
  const float* weight_gradient;  ///< Over the whole batch, as is the next.
  const float* bias_gradient;
  float* dx;
  Index rows;
  Index channels;
  float inverse_batch_rows;

  [[nodiscard]] Grid grid() const { return {rows, channels}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index c) const {
    const Index i = row * channels + c;
    const auto x_hat =
        (L::load(x + i) - L::load(coefficients + c)) * L::load(coefficients + channels + c);
    const auto through_statistics =
        (L::load(bias_gradient + c) + x_hat * L::load(weight_gradient + c)) * inverse_batch_rows;
    L::store(dx + i,
             (L::load(dy + i) - through_statistics) * L::load(coefficients + 2 * channels + c));
  }
};

}  // namespace overspill::kernels
