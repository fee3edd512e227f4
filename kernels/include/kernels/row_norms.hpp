// Functions of a whole row.
//
// Such a kernel has `shape()`, and `on_row<format()>(team, row)`. All its rows have that format. A
// team is a warp, part of one or a block on CUDA, and a thread's vector unit on the CPU. Its `sum`,
// `max` and `each` call a function of the column for each column, and its `leads` is true for one
// member.
#pragma once

#include "kernels/functions.hpp"

namespace overspill::kernels {

template <class Kernel>
concept RowKernel = requires(const Kernel& kernel) {
  kernel.shape();
};

/// Reals whose format is a constant, so that loops over them hold no branch.
template <Format kFormat, class Address>
struct Row {
  Address first;

  OVERSPILL_SHARED float operator[](Index column) const {
    return kFormat == Format::f32 ? first.floats()[column]
                                  : OneLane::widen<kFormat>(first.halves()[column]);
  }
  OVERSPILL_SHARED void set(Index column, float value) const {
    kFormat == Format::f32
        ? OneLane::store(first.floats() + column, value)
        : OneLane::store(first.halves() + column, OneLane::narrow<kFormat>(value));
  }
};

/// Calls `use` with the kernel's format as a constant. A kernel that names none takes only floats.
template <RowKernel Kernel, class Use>
void with_format(const Kernel& kernel, const Use& use) {
  if constexpr (requires { kernel.format(); }) {
    if (kernel.format() == Format::f16) return use(std::integral_constant<Format, Format::f16>());
    if (kernel.format() == Format::bf16) return use(std::integral_constant<Format, Format::bf16>());
  }
  use(std::integral_constant<Format, Format::f32>());
}

enum class RowNorm : std::uint8_t {
  softmax,  ///< A row that is all minus infinity gives zeros, as in PyTorch's attention.
  log_softmax,
  standardize,  ///< To a mean of 0 and a variance of 1: LayerNorm before its weights.
};

struct NormalizeRows {
  RowNorm kind;
  Reals x;
  MutableReals y;
  float* scales;  ///< By row, one over the deviation. Only `standardize` writes it.
  Index rows;
  Index columns;
  float epsilon;

  [[nodiscard]] Format format() const { return x.format(); }
  [[nodiscard]] OVERSPILL_SHARED Grid shape() const { return {rows, columns}; }
  template <Format kFormat, class Team>
  OVERSPILL_SHARED void on_row(const Team& team, Index row) const {
    const Row<kFormat, Reals> in{x + row * columns};
    const Row<kFormat, MutableReals> out{y + row * columns};
    if (kind == RowNorm::standardize) {
      const float share = 1 / static_cast<float>(columns);
      // The deviations correct the mean, so that a long row far from zero loses no digits.
      const float rough = share * team.sum([=](Index c) { return in[c]; });
      const float rest = share * team.sum([=](Index c) { return in[c] - rough; });
      const auto deviation = [=](Index c) { return in[c] - rough - rest; };
      const float squares = team.sum([=](Index c) { return deviation(c) * deviation(c); });
      const float scale = 1 / sqrtf(squares * share + epsilon);
      if (team.leads()) scales[row] = scale;
      return team.each([=](Index c) { out.set(c, deviation(c) * scale); });
    }
    const float greatest = team.max([=](Index c) { return in[c]; });
    const float top = greatest == -INFINITY ? 0 : greatest;
    const float sum = team.sum([=](Index c) { return exponential(in[c] - top); });
    if (kind == RowNorm::log_softmax) {
      const float shift = logf(sum);
      return team.each([=](Index c) { out.set(c, in[c] - top - shift); });
    }
    const float share = sum == 0 ? 0 : 1 / sum;
    team.each([=](Index c) { out.set(c, exponential(in[c] - top) * share); });
  }
};

struct NormalizeRowsGradient {
  RowNorm kind;
  Reals y;
  const float* scales;
  Reals dy;
  MutableReals dx;
  Index rows;
  Index columns;

  [[nodiscard]] Format format() const { return y.format(); }
  [[nodiscard]] OVERSPILL_SHARED Grid shape() const { return {rows, columns}; }
  template <Format kFormat, class Team>
  OVERSPILL_SHARED void on_row(const Team& team, Index row) const {
    const Row<kFormat, Reals> result{y + row * columns};
    const Row<kFormat, Reals> slope{dy + row * columns};
    const Row<kFormat, MutableReals> out{dx + row * columns};
    const float sum = kind == RowNorm::softmax ? 0 : team.sum([=](Index c) { return slope[c]; });
    if (kind == RowNorm::log_softmax)
      return team.each([=](Index c) { out.set(c, slope[c] - exponential(result[c]) * sum); });
    const float dot = team.sum([=](Index c) { return slope[c] * result[c]; });
    if (kind == RowNorm::softmax)
      return team.each([=](Index c) { out.set(c, result[c] * (slope[c] - dot)); });
    const float share = 1 / static_cast<float>(columns);
    const float scale = scales[row];
    team.each([=](Index c) { out.set(c, scale * (slope[c] - (sum + result[c] * dot) * share)); });
  }
};

/// `scale` times the sum of each row.
struct RowTotals {
  Reals x;
  MutableReals y;
  Index rows;
  Index columns;
  float scale;

  [[nodiscard]] Format format() const { return x.format(); }
  [[nodiscard]] OVERSPILL_SHARED Grid shape() const { return {rows, columns}; }
  template <Format kFormat, class Team>
  OVERSPILL_SHARED void on_row(const Team& team, Index row) const {
    const Row<kFormat, Reals> in{x + row * columns};
    const float sum = team.sum([=](Index c) { return in[c]; });
    if (team.leads()) AnyNumber::store(y + row, scale * sum);
  }
};

}  // namespace overspill::kernels
