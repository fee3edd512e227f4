// ReLU at a slope of 0, leaky ReLU above it, and nothing at 1.
//
// A mask has a bit for each element of [rows, columns], set where the input was positive. A byte
// holds eight rows of one column, so that no two cells of a grid share a byte.
#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

inline constexpr Index kMaskRows = 8;

template <class Float>
OVERSPILL_SHARED Float rectify(Float value, float slope) {
  return where(value > 0.0F, value, value * slope);
}

/// `gradient`, back through the activation, by the mask's bit for one element.
template <class L>
OVERSPILL_SHARED typename L::Float gate(typename L::Float gradient, float slope,
                                        const std::uint8_t* mask, Index row, Index columns,
                                        Index column) {
  const auto byte = L::load(mask + (row >> 3U) * columns + column);
  return where((byte & (1 << (row & 7))) > 0, gradient, gradient * slope);
}

/// Stores the activation of `input(offset)` for the rows of one mask byte. `mask` may be null.
template <class L, class Input>
OVERSPILL_SHARED void rectify_rows(const Input& input, float slope, MutableReals y,
                                   std::uint8_t* mask, Index group, Index rows, Index columns,
                                   Index column) {
  const typename L::Int none{};
  auto bits = none;
  for (Index r = 0; r < lesser(kMaskRows, rows - group * kMaskRows); ++r) {
    const Index i = (group * kMaskRows + r) * columns + column;
    const auto value = input(i);
    bits += where(value > 0.0F, none + (1 << r), none);
    L::store(y + i, rectify(value, slope));
  }
  if (mask != nullptr) L::store(mask + group * columns + column, bits);
}

struct Rectify {
  Reals x;
  const float* bias;  ///< Null, or a row that is added first.
  MutableReals y;     ///< May be `x`.
  std::uint8_t* mask;
  Index rows;
  Index columns;
  float slope;

  [[nodiscard]] bool is_narrow() const { return any_narrow(x, y); }
  [[nodiscard]] Grid grid() const { return {ceil_div(rows, kMaskRows), columns, kMaskRows}; }
  [[nodiscard]] Stripes stripes() const { return {kMaskRows, {x}}; }
  template <class L>
  OVERSPILL_SHARED void at(Index group, Index column) const {
    const auto shift = bias != nullptr ? L::load(bias + column) : typename L::Float{};
    rectify_rows<L>([&](Index i) { return L::load(x + i) + shift; }, slope, y, mask, group, rows,
                    columns, column);
  }
};

struct RectifyGradient {
  const std::uint8_t* mask;
  Reals dy;
  MutableReals dx;
  Index rows;
  Index columns;
  float slope;

  [[nodiscard]] bool is_narrow() const { return any_narrow(dy, dx); }
  [[nodiscard]] Grid grid() const { return {rows, columns}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    const Index i = row * columns + column;
    L::store(dx + i, gate<L>(L::load(dy + i), slope, mask, row, columns, column));
  }
};

}  // namespace overspill::kernels
