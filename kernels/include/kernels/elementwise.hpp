#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

struct Add {
  const float* a;
  const float* b;
  float* sum;
  Index count;

  [[nodiscard]] Grid grid() const { return {1, count}; }
  template <class L>
  OVERSPILL_SHARED void at(Index /*row*/, Index i) const {
    L::store(sum + i, L::load(a + i) + L::load(b + i));
  }
};

/// Adds a row of `bias` to each `group` rows of `y`, in place.
struct AddBias {
  const float* bias;
  float* y;
  Index rows;
  Index group;
  Index columns;

  [[nodiscard]] Grid grid() const { return {rows, columns}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    float* cell = y + row * columns + column;
    L::store(cell, L::load(cell) + L::load(bias + quotient(row, group) * columns + column));
  }
};

}  // namespace overspill::kernels
