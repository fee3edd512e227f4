// Kernels that rearrange elements.
#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

/// Copies a band of columns between two matrices of different widths.
struct CopyColumns {
  const float* from;
  Index from_stride;
  float* to;
  Index to_stride;
  Index rows;
  Index columns;

  [[nodiscard]] Grid grid() const {
    const auto starts =
        reinterpret_cast<std::uintptr_t>(from) | reinterpret_cast<std::uintptr_t>(to);
    return {rows, columns, 1, starts % 16 == 0 && from_stride % 4 == 0 && to_stride % 4 == 0};
  }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    L::store(to + row * to_stride + column, L::load(from + row * from_stride + column));
  }
};

/// Writes each row of `x`, scaled, `repeats` times. `rows` counts the rows of `y`.
struct RepeatRows {
  const float* x;
  float* y;
  Index rows;
  Index repeats;
  Index columns;
  float scale;

  [[nodiscard]] Grid grid() const { return {rows, columns}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    L::store(y + row * columns + column,
             L::load(x + quotient(row, repeats) * columns + column) * scale);
  }
};

}  // namespace overspill::kernels
