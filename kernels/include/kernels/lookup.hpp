// Rows chosen by number.
#pragma once

#include "kernels/integers.hpp"

namespace overspill::kernels {

/// `number` if it lies in [0, count), and otherwise, or for NaN, `beyond`.
OVERSPILL_SHARED Index index_within(float number, Index count, Index beyond) {
  return number >= 0 && number < static_cast<float>(count) ? static_cast<Index>(number) : beyond;
}

/// Counts from `first`, and gives `beyond` for what is not among the next `rows` numbers.
struct ToIndices {
  Numbers x;
  std::int32_t* y;
  Index count;
  Index first;
  Index rows;
  Index beyond;

  static constexpr bool kOneLane = true;
  [[nodiscard]] Grid grid() const { return {1, count}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index i) const {
    const Index number = x.real(i) >= 0 ? x.whole(i) : -1;
    y[i] = static_cast<std::int32_t>(number >= first && number - first < rows ? number - first
                                                                              : beyond);
  }
};

/// `tables` matrices of [rows, columns], from each of which `picks` rows are taken.
struct LookupShape {
  Index tables;
  Index rows;
  Index picks;
  Index columns;
};

/// An index of `shape.rows` gives zeros.
struct Lookup {
  Reals table;
  const std::int32_t* indices;
  MutableReals y;
  LookupShape shape;

  [[nodiscard]] bool is_narrow() const { return any_narrow(table, y); }
  [[nodiscard]] Grid grid() const { return {shape.tables * shape.picks, shape.columns}; }
  template <class L>
  OVERSPILL_SHARED void at(Index pick, Index column) const {
    const Index index = indices[pick];
    const Index row = quotient(pick, shape.picks) * shape.rows + index;
    typename L::Float value{};
    if (index < shape.rows) value = L::load(table + row * shape.columns + column);
    L::store(y + pick * shape.columns + column, value);
  }
};

/// Gathers over the indices' ReverseNeighbours, which has `shape.rows + 1` points.
struct LookupGradient {
  Reals dy;
  const std::int32_t* starts;
  const std::int32_t* picks;
  MutableReals d_table;
  LookupShape shape;
  Index skipped_row;  ///< It gets no gradient. Negative for none.
  bool accumulate;

  [[nodiscard]] bool is_narrow() const { return any_narrow(dy, d_table); }
  [[nodiscard]] Grid grid() const { return {shape.tables * shape.rows, shape.columns}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    const Index table = quotient(row, shape.rows);
    const Index begin = starts[row + 2 * table];
    const Index end = row - table * shape.rows == skipped_row ? begin : starts[row + 2 * table + 1];
    if (accumulate && begin == end) return;
    const MutableReals cell = d_table + row * shape.columns + column;
    auto sum = accumulate ? L::load(cell) : typename L::Float{};
    const Index first = table * shape.picks;
    for (Index i = begin; i < end; ++i)
      sum += L::load(dy + (first + picks[first + i]) * shape.columns + column);
    L::store(cell, sum);
  }
};

/// As LookupGradient, but each row takes the last or the greatest of its picks, or else zeros.
struct JoinRows {
  Reals x;
  const std::int32_t* starts;
  const std::int32_t* picks;
  MutableReals table;
  LookupShape shape;
  bool takes_greatest;

  [[nodiscard]] bool is_narrow() const { return any_narrow(x, table); }
  [[nodiscard]] Grid grid() const { return {shape.tables * shape.rows, shape.columns}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    const Index number = quotient(row, shape.rows);
    const Index begin = starts[row + 2 * number];
    const Index end = starts[row + 2 * number + 1];
    const Index first = number * shape.picks;
    const auto pick = [&](Index i) {
      return L::load(x + (first + picks[first + i]) * shape.columns + column);
    };
    typename L::Float result{};
    if (begin < end) result = pick(end - 1);
    for (Index i = begin; takes_greatest && i + 1 < end; ++i) {
      const auto value = pick(i);
      result = where(value > result, value, result);
    }
    L::store(table + row * shape.columns + column, result);
  }
};

/// A sparse linear map from [groups, inputs, columns] to [groups, outputs, columns], as resizing
/// and averaging are along one axis.
struct MixRows {
  Reals x;
  const float* terms;  ///< [outputs, taps, 2]: an input and its weight. No input, no term.
  MutableReals y;
  Index groups;
  Index inputs;
  Index outputs;
  Index taps;
  Index columns;
  Index first_input = 0;  ///< The number that `terms` give the first row of `x`.

  [[nodiscard]] bool is_narrow() const { return any_narrow(x, y); }
  [[nodiscard]] Grid grid() const { return {groups * outputs, columns, taps}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    const Index group = quotient(row, outputs);
    const float* term = terms + (row - group * outputs) * taps * 2;
    typename L::Float sum{};
    for (Index tap = 0; tap < taps; ++tap, term += 2) {
      const Index input = index_within(term[0], first_input + inputs, -1) - first_input;
      if (input >= 0) sum += L::load(x + (group * inputs + input) * columns + column) * term[1];
    }
    L::store(y + row * columns + column, sum);
  }
};

}  // namespace overspill::kernels
