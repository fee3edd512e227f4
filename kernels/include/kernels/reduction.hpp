// Reductions over groups of consecutive rows. Long ones take two passes; see trees.hpp.
#pragma once

#include "kernels/extremes.hpp"
#include "kernels/rows.hpp"

namespace overspill::kernels {

/// Row g of `y` is `scale` times the sum of the g-th `group` rows of `x`. The last may be short.
struct SumRows {
  Reals x;
  MutableReals y;
  Index rows;
  Index group;
  Index columns;
  float scale;
  bool accumulate;  ///< Adds to `y`. Otherwise `y` is not read.

  [[nodiscard]] bool is_narrow() const { return any_narrow(x, y); }
  [[nodiscard]] Grid grid() const { return {ceil_div(rows, group), columns, group}; }
  [[nodiscard]] Stripes stripes() const { return {group, {x}}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    typename L::Float sum{};
    const Index end = lesser(rows, (row + 1) * group);
    for (Index r = row * group; r < end; ++r) sum += L::load(x + r * columns + column);
    sum = sum * scale;
    const MutableReals cell = y + row * columns + column;
    L::store(cell, accumulate ? L::load(cell) + sum : sum);
  }
};

/// The Extreme of each `group` rows, and its row in the group.
template <class Rows>
struct MaxRows {
  Rows x;
  const float* scales;
  MutableReals y;
  Winners winners;
  Index groups;
  Index group;
  Index columns;
  /// If each row of `x` is itself the extreme of `inner_group` rows, their winners. Otherwise null.
  const std::uint8_t* inner_winners = nullptr;
  std::int32_t inner_group = 1;
  /// Above 0, `y` and `winners` already hold the extremes of so many rows before each group.
  std::int32_t earlier_rows = 0;

  static constexpr bool kMovesFloats = std::is_same_v<Rows, EdgeRows>;
  [[nodiscard]] bool is_narrow() const { return any_narrow(x.stored(), y); }
  [[nodiscard]] Grid grid() const { return {groups, columns, group}; }
  [[nodiscard]] Stripes stripes() const { return {group, {x.stored()}}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    const auto rows = x.template read<L>(row, group, columns, column);
    const auto place = [&](std::int32_t r) {
      if (inner_winners == nullptr) return typename L::Int{} + (earlier_rows + r);
      return L::load(inner_winners + (row * group + r) * columns + column) +
             (earlier_rows + r * inner_group);
    };
    const Index i = row * columns + column;
    const bool goes_on = earlier_rows > 0;
    Extreme<L> extreme(scales, column, goes_on ? L::load(y + i) : rows[0],
                       goes_on ? winners.load<L>(i) : place(0));
    for (std::int32_t r = goes_on ? 0 : 1; r < group; ++r) extreme.offer(rows[r], place(r));
    L::store(y + i, extreme.value());
    winners.store<L>(i, extreme.place());
  }
};

struct MaxRowsGradient {
  Reals dy;
  Winners winners;
  MutableReals dx;
  Index groups;
  Index group;
  Index channels;
  Index earlier_rows = 0;  ///< Before each group, which the winners count too.

  template <class L>
  [[nodiscard]] OVERSPILL_SHARED typename L::Float value(Index row, Index channel) const {
    const Index index = quotient(row, group);
    const Index i = index * channels + channel;
    return where(
        winners.load<L>(i) == static_cast<std::int32_t>(earlier_rows + row - index * group),
        L::load(dy + i), typename L::Float{});
  }

  [[nodiscard]] bool is_narrow() const { return any_narrow(dy, dx); }
  [[nodiscard]] Grid grid() const { return {groups * group, channels}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index channel) const {
    L::store(dx + row * channels + channel, value<L>(row, channel));
  }
};

}  // namespace overspill::kernels
