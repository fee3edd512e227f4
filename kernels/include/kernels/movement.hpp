// Kernels that rearrange elements.
#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

/// Copies a band of columns between two matrices, which may differ in width and in format.
struct CopyColumns {
  Reals from;
  Index from_stride;
  MutableReals to;
  Index to_stride;
  Index rows;
  Index columns;

  [[nodiscard]] bool is_narrow() const { return any_narrow(from, to); }
  [[nodiscard]] bool moves_floats() const { return from.format() != to.format(); }
  [[nodiscard]] Grid grid() const {
    const bool steps_align = (from_stride | to_stride) % card_lanes(is_narrow()) == 0;
    return {rows, columns, 1, are_aligned(from, to) && steps_align};
  }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    L::store(to + row * to_stride + column, L::load(from + row * from_stride + column));
  }
};

/// The same for bytes.
struct CopyBytes {
  const std::uint8_t* from;
  Index from_stride;
  std::uint8_t* to;
  Index to_stride;
  Index rows;
  Index columns;

  static constexpr bool kOneLane = true;
  [[nodiscard]] Grid grid() const { return {rows, columns}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    to[row * to_stride + column] = from[row * from_stride + column];
  }
};

/// Writes each row of `x`, scaled, `repeats` times. `rows` counts the rows of `y`.
struct RepeatRows {
  Reals x;
  MutableReals y;
  Index rows;
  Index repeats;
  Index columns;
  float scale;

  [[nodiscard]] bool is_narrow() const { return any_narrow(x, y); }
  [[nodiscard]] Grid grid() const { return {rows, columns}; }
  template <class L>
  OVERSPILL_SHARED void at(Index row, Index column) const {
    L::store(y + row * columns + column,
             L::load(x + quotient(row, repeats) * columns + column) * scale);
  }
};

}  // namespace overspill::kernels
