// softmax(scale Q K' + masks) V for each head, in blocks, so that the scores are never stored.
// A query whose scores are all minus infinity gives zeros.
#pragma once

#include <cfloat>

#include "kernels/dropout.hpp"

namespace overspill::kernels {

/// Where a running maximum starts. It is finite, so that subtracting it gives no NaN.
inline constexpr float kLeastScore = -FLT_MAX;

/// A matrix for each head of each sample.
struct HeadLayout {
  Index heads;
  Index rows;
  Index width;
  bool interleaved;  ///< A sample is [rows, heads, width], and otherwise [heads, rows, width].

  [[nodiscard]] Index sample_elements() const { return heads * rows * width; }
  [[nodiscard]] OVERSPILL_SHARED Index row_stride() const {
    return interleaved ? heads * width : width;
  }
  [[nodiscard]] OVERSPILL_SHARED Index start(Index sample, Index head) const {
    return (sample * heads * rows + head * (interleaved ? 1 : rows)) * width;
  }
};

/// It is added to the scores, or if it `keeps`, they become zero where it is zero.
struct ScoreMask {
  const float* x = nullptr;
  Index sample_stride = 0;
  Index head_stride = 0;
  Index query_stride = 0;
  Index key_stride = 0;  ///< 0 or 1.
  bool keeps = false;

  [[nodiscard]] OVERSPILL_SHARED const float* row(Index sample, Index head, Index query) const {
    return x + sample * sample_stride + head * head_stride + query * query_stride;
  }
};

struct Attention {
  static constexpr int kMostMasks = 3;

  Reals queries;
  Reals keys;
  Reals values;
  MutableReals y;
  /// [samples, heads, queries, 2]: a query's greatest score, and one over the sum of its weights.
  float* statistics;
  Index samples;
  HeadLayout query_layout;
  HeadLayout key_layout;
  HeadLayout value_layout;
  HeadLayout y_layout;
  float scale;
  DropoutMask dropout;  ///< Of the weights, as [heads, queries, keys].
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array's members are not device functions.
  ScoreMask masks[kMostMasks]{};  ///< Applied in order, up to the first that is null.

  /// For the CPU, which multiplies 16-bit numbers as floats: room for all tensors and gradients.
  float* widened = nullptr;

  /// A query's number among those of all samples and heads.
  [[nodiscard]] OVERSPILL_SHARED Index number(Index sample, Index head, Index query) const {
    return (sample * query_layout.heads + head) * query_layout.rows + query;
  }
  [[nodiscard]] OVERSPILL_SHARED std::uint32_t weight_index(Index head, Index query,
                                                            Index key) const {
    return static_cast<std::uint32_t>(number(0, head, query) * key_layout.rows + key);
  }
};

/// It computes the weights again. Each gradient lies in memory as its tensor does.
struct AttentionGradient {
  Attention forward;  ///< Only read.
  Reals dy;
  MutableReals d_queries;
  MutableReals d_keys;
  MutableReals d_values;
  float* scratch;  ///< A float for each query.
};

}  // namespace overspill::kernels
