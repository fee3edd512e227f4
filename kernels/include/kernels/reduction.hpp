// Reductions over groups of consecutive rows. Long ones are trees of these; see trees.hpp.
#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

/// Row g of `y` is `scale` times the sum of the g-th `group` rows of `x`. The last may be short.
struct SumRows {
  const float* x;
  float* y;
  Index rows;
  Index group;
  Index columns;
  float scale;
  bool accumulate;  ///< Adds to `y`. Otherwise `y` is not read.

  [[nodiscard]] Grid grid() const { return {ceil_div(rows, group), columns, group}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    typename L::Float sum{};
    const Index end = lesser(rows, (row + 1) * group);
    for (Index r = row * group; r < end; ++r) sum += L::load(x + r * columns + column);
    sum *= scale;
    float* cell = y + row * columns + column;
    L::store(cell, accumulate ? L::load(cell) + sum : sum);
  }
};

/// The maximum of each `group` rows, and the first row of the group that has it.
struct MaxRows {
  const float* x;
  float* y;
  std::int32_t* winner;
  Index groups;
  Index group;
  Index columns;

  [[nodiscard]] Grid grid() const { return {groups, columns, group}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    const float* first = x + row * group * columns + column;
    auto best = L::load(first);
    typename L::Int where{};
    for (std::int32_t r = 1; r < group; ++r) {
      const auto value = L::load(first + r * columns);
      where = value > best ? typename L::Int{} + r : where;
      best = value > best ? value : best;
    }
    L::store(y + row * columns + column, best);
    L::store(winner + row * columns + column, where);
  }
};

struct MaxRowsGradient {
  const float* dy;
  const std::int32_t* winner;
  float* dx;
  Index groups;
  Index group;
  Index columns;

  [[nodiscard]] Grid grid() const { return {groups * group, columns}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    const Index i = row / group * columns + column;
    const auto gradient = L::load(dy + i);
    const auto won = L::load(winner + i) == static_cast<std::int32_t>(row % group);
    L::store(dx + row * columns + column, won ? gradient : typename L::Float{});
  }
};

}  // namespace overspill::kernels
