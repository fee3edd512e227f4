// Functions of a whole row. Sums are doubles, since a row can be a whole image.
#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

enum class RowNorm : std::uint8_t {
  softmax,  ///< A row that is all minus infinity gives zeros, as in PyTorch's attention.
  log_softmax,
  standardize,  ///< To a mean of 0 and a variance of 1: LayerNorm before its weights.
};

struct NormalizeRows {
  RowNorm kind;
  const float* x;
  float* y;
  float* scales;  ///< By row, one over the deviation. Only `standardize` writes it.
  Index rows;
  Index columns;
  float epsilon;

  static constexpr bool kOneLane = true;
  [[nodiscard]] Grid grid() const { return {rows, 1, 8 * columns}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index /*column*/) const {
    const float* in = x + row * columns;
    float* out = y + row * columns;
    double total = 0;
    if (kind == RowNorm::standardize) {
      for (Index c = 0; c < columns; ++c) total += in[c];
      const auto mean = static_cast<float>(total / static_cast<double>(columns));
      double squares = 0;
      for (Index c = 0; c < columns; ++c) squares += (in[c] - mean) * (in[c] - mean);
      const float scale = scales[row] =
          1 / sqrtf(static_cast<float>(squares) / static_cast<float>(columns) + epsilon);
      for (Index c = 0; c < columns; ++c) out[c] = (in[c] - mean) * scale;
      return;
    }
    float top = in[0];
    for (Index c = 1; c < columns; ++c) top = in[c] > top ? in[c] : top;
    if (top == -INFINITY) top = 0;
    for (Index c = 0; c < columns; ++c) total += out[c] = expf(in[c] - top);
    const auto sum = static_cast<float>(total);
    const float shift = logf(sum);
    const float share = sum == 0 ? 0 : 1 / sum;
    for (Index c = 0; c < columns; ++c)
      out[c] = kind == RowNorm::softmax ? out[c] * share : in[c] - top - shift;
  }
};

struct NormalizeRowsGradient {
  RowNorm kind;
  const float* y;
  const float* scales;
  const float* dy;
  float* dx;
  Index rows;
  Index columns;

  static constexpr bool kOneLane = true;
  [[nodiscard]] Grid grid() const { return {rows, 1, 4 * columns}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index /*column*/) const {
    const Index begin = row * columns;
    const Index end = begin + columns;
    double plain = 0;
    double weighted = 0;
    for (Index i = begin; i < end; ++i) {
      plain += dy[i];
      weighted += dy[i] * y[i];
    }
    const auto sum = static_cast<float>(plain);
    const auto dot = static_cast<float>(weighted);
    if (kind == RowNorm::softmax) {
      for (Index i = begin; i < end; ++i) dx[i] = y[i] * (dy[i] - dot);
    } else if (kind == RowNorm::log_softmax) {
      for (Index i = begin; i < end; ++i) dx[i] = dy[i] - expf(y[i]) * sum;
    } else {
      const float share = 1 / static_cast<float>(columns);
      const float scale = scales[row];
      for (Index i = begin; i < end; ++i) dx[i] = scale * (dy[i] - (sum + y[i] * dot) * share);
    }
  }
};

}  // namespace overspill::kernels
