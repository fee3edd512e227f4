// Functions of a whole row.
//
// Such a kernel has `shape()`, and `on_row(team, row)`. A team is a warp, part of one or a block on
// CUDA, and a thread's vector unit on the CPU. Its `sum`, `max` and `each` call a function of the
// column for each column, and its `leads` is true for one member.
#pragma once

#include "kernels/functions.hpp"

namespace overspill::kernels {

template <class Kernel>
concept RowKernel = requires(const Kernel& kernel) {
  kernel.shape();
};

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

  [[nodiscard]] OVERSPILL_SHARED Grid shape() const { return {rows, columns}; }
  template <class Team>
  OVERSPILL_SHARED void on_row(const Team& team, Index row) const {
    const float* in = x + row * columns;
    float* out = y + row * columns;
    if (kind == RowNorm::standardize) {
      const float share = 1 / static_cast<float>(columns);
      // The deviations correct the mean, so that a long row far from zero loses no digits.
      const float rough = share * team.sum([=](Index c) { return in[c]; });
      const float rest = share * team.sum([=](Index c) { return in[c] - rough; });
      const auto deviation = [=](Index c) { return in[c] - rough - rest; };
      const float squares = team.sum([=](Index c) { return deviation(c) * deviation(c); });
      const float scale = 1 / sqrtf(squares * share + epsilon);
      if (team.leads()) scales[row] = scale;
      return team.each([=](Index c) { out[c] = deviation(c) * scale; });
    }
    const float greatest = team.max([=](Index c) { return in[c]; });
    const float top = greatest == -INFINITY ? 0 : greatest;
    const float sum = team.sum([=](Index c) { return exponential(in[c] - top); });
    if (kind == RowNorm::log_softmax) {
      const float shift = logf(sum);
      return team.each([=](Index c) { out[c] = in[c] - top - shift; });
    }
    const float share = sum == 0 ? 0 : 1 / sum;
    team.each([=](Index c) { out[c] = exponential(in[c] - top) * share; });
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

  [[nodiscard]] OVERSPILL_SHARED Grid shape() const { return {rows, columns}; }
  template <class Team>
  OVERSPILL_SHARED void on_row(const Team& team, Index row) const {
    const float* result = y + row * columns;
    const float* slope = dy + row * columns;
    float* out = dx + row * columns;
    const float sum = kind == RowNorm::softmax ? 0 : team.sum([=](Index c) { return slope[c]; });
    if (kind == RowNorm::log_softmax)
      return team.each([=](Index c) { out[c] = slope[c] - exponential(result[c]) * sum; });
    const float dot = team.sum([=](Index c) { return slope[c] * result[c]; });
    if (kind == RowNorm::softmax)
      return team.each([=](Index c) { out[c] = result[c] * (slope[c] - dot); });
    const float share = 1 / static_cast<float>(columns);
    const float scale = scales[row];
    team.each([=](Index c) { out[c] = scale * (slope[c] - (sum + result[c] * dot) * share); });
  }
};

/// `scale` times the sum of each row.
struct RowTotals {
  const float* x;
  float* y;
  Index rows;
  Index columns;
  float scale;

  [[nodiscard]] OVERSPILL_SHARED Grid shape() const { return {rows, columns}; }
  template <class Team>
  OVERSPILL_SHARED void on_row(const Team& team, Index row) const {
    const float* in = x + row * columns;
    const float sum = team.sum([=](Index c) { return in[c]; });
    if (team.leads()) y[row] = scale * sum;
  }
};

}  // namespace overspill::kernels
