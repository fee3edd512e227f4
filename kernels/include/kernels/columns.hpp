// Reductions down the columns of a matrix, as trees whose shape follows from its size alone. That
// fixes the order of summation on each back end, and keeps rounding error logarithmic.
//
// Such a kernel has a member `tree`, and three functions of a run of columns. `leaf<L>` reduces one
// part of the rows, `Merging::merge` joins two results, and `finish<L>` stores that of all rows.
#pragma once

#include "kernels/lanes.hpp"

namespace overspill::kernels {

/// The rows of a leaf. Few, so that they stay within the first cache.
inline constexpr Index kLeafRows = 16;
/// The most results that one thread of the CPU merges.
inline constexpr Index kFanIn = 64;

struct Tree {
  Index rows;
  Index columns;
  float* scratch;
  Index part_rows = kLeafRows;  ///< The last part may have fewer.

  [[nodiscard]] OVERSPILL_SHARED Index parts() const { return ceil_div(rows, part_rows); }
  [[nodiscard]] OVERSPILL_SHARED Index rows_of(Index part) const {
    return lesser(part_rows, rows - part * part_rows);
  }
  /// Of `scratch`, for results of so many floats a column. More rows never need less.
  [[nodiscard]] Index scratch_bytes(Index floats) const {
    Index nodes = 0;
    for (Index level = parts(); level > 1; level = ceil_div(level, kFanIn)) nodes += level;
    return nodes * floats * columns * kFloatBytes;
  }
};

/// How CUDA deals a level of a tree out to blocks, each of which takes a strip of the columns in a
/// band of the parts. A second launch merges the bands, if there are several.
struct TreeBlocks {
  static constexpr Index kThreads = 256;

  Index parts;
  Index across = 1;  ///< The threads of a block that take other columns, a power of two.
  Index strips = 0;
  Index band_parts = 0;
  Index bands = 0;

  static TreeBlocks of(const Tree& tree, bool is_narrow, bool may_split) {
    const Index line = 8 * card_lanes(is_narrow);  // 128 bytes.
    constexpr Index kWantedBlocks = 1024;
    const Index lanes = tree.columns % card_lanes(is_narrow) == 0 ? card_lanes(is_narrow) : 1;
    TreeBlocks blocks{tree.parts()};
    while (blocks.across * lanes < lesser(tree.columns, line)) blocks.across *= 2;
    blocks.strips = ceil_div(tree.columns, blocks.across * lanes);
    const Index down = kThreads / blocks.across;
    const Index most_bands = may_split ? ceil_div(kWantedBlocks, blocks.strips) : 1;
    blocks.band_parts = ceil_div(blocks.parts, most_bands * down) * down;
    blocks.bands = ceil_div(blocks.parts, blocks.band_parts);
    return blocks;
  }
};

/// The result for some rows. A kernel whose `kFloats` is 1 has no use for `second`.
template <class L>
struct Partial {
  typename L::Float first;
  typename L::Float second;
};

template <class Kernel>
concept ColumnKernel = requires(const Kernel& kernel) {
  kernel.tree;
};

/// One level of a kernel's tree.
template <ColumnKernel Kernel>
struct TreeLevel {
  Kernel kernel;
  Tree inputs;        ///< How the rows are divided among this level's inputs.
  const float* from;  ///< Null for the leaves.
  float* to;          ///< Null for the root.

  template <class L>
  [[nodiscard]] OVERSPILL_SHARED Partial<L> stored(Index part, Index column) const {
    const float* cell = from + part * Kernel::kFloats * inputs.columns + column;
    return {L::load(cell), L::load(cell + (Kernel::kFloats - 1) * inputs.columns)};
  }

  template <class L>
  OVERSPILL_SHARED void output(Index node, Index column, Partial<L> result) const {
    if (to == nullptr) return kernel.template finish<L>(result, column);
    float* cell = to + node * Kernel::kFloats * inputs.columns + column;
    L::store(cell, result.first);
    if constexpr (Kernel::kFloats == 2) L::store(cell + inputs.columns, result.second);
  }

  /// The level above, if each of this one's nodes has `fan_in` inputs.
  [[nodiscard]] TreeLevel above(Index fan_in) const {
    Tree nodes = inputs;
    nodes.part_rows *= fan_in;
    return {kernel, nodes, to, to + nodes.parts() * Kernel::kFloats * inputs.columns};
  }
};

/// Merges by adding.
struct Adds {
  template <class L>
  OVERSPILL_SHARED static Partial<L> merge(Partial<L> a, Index /*a_rows*/, Partial<L> b,
                                           Index /*b_rows*/) {
    return {a.first + b.first, a.second + b.second};
  }
};

/// Sums all rows of `x`, or their squares, into `y`.
struct SumColumns {
  Reals x;
  float* y;
  Tree tree;
  bool accumulate;  ///< Adds to `y`. Otherwise `y` is not read.
  bool squares = false;

  using Merging = Adds;
  static constexpr Index kFloats = 1;

  [[nodiscard]] bool is_narrow() const { return x.is_narrow(); }
  [[nodiscard]] Stripes stripes() const { return {tree.part_rows, {x}}; }
  template <class L>
  [[nodiscard]] OVERSPILL_SHARED Partial<L> leaf(Index part, Index column) const {
    const Reals first = x + part * tree.part_rows * tree.columns + column;
    typename L::Float sum{};
    for (Index r = 0; r < tree.rows_of(part); ++r) {
      const auto value = L::load(first + r * tree.columns);
      sum += squares ? value * value : value;
    }
    return {sum, sum};
  }
  template <class L>
  OVERSPILL_SHARED void finish(Partial<L> total, Index column) const {
    L::store(y + column, accumulate ? L::load(y + column) + total.first : total.first);
  }
};

}  // namespace overspill::kernels
