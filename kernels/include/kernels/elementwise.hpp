#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

struct Add {
  Reals a;
  Reals b;
  MutableReals sum;
  Index count;

  [[nodiscard]] bool is_narrow() const { return any_narrow(a, b, sum); }
  [[nodiscard]] bool moves_floats() const {
    return !a.is_narrow() || !b.is_narrow() || !sum.is_narrow();
  }
  [[nodiscard]] Grid grid() const { return {1, count}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index i) const {
    L::store(sum + i, L::load(a + i) + L::load(b + i));
  }
};

/// Adds a row of `bias` to each `group` rows of `y`, in place.
struct AddBias {
  const float* bias;
  MutableReals y;
  Index rows;
  Index group;
  Index columns;

  static constexpr bool kMovesFloats = true;
  [[nodiscard]] bool is_narrow() const { return y.is_narrow(); }
  [[nodiscard]] Grid grid() const { return {rows, columns}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    const MutableReals cell = y + row * columns + column;
    L::store(cell, L::load(cell) + L::load(bias + quotient(row, group) * columns + column));
  }
};

}  // namespace overspill::kernels
