// Reductions over all rows, as trees whose shape follows from the row count alone. That fixes the
// order of summation on every device and thread count, and keeps rounding error logarithmic.
#pragma once

#include "kernels/call.hpp"

namespace overspill::kernels {

/// The rows that one node of a tree reduces.
inline constexpr Index kFanIn = 64;

/// The rows of a leaf that reads a whole activation. Few, so that it stays within the first cache.
inline constexpr Index kLeafRows = 16;

/// The floats of scratch space for a tree over `rows` rows, each node of which is `width` floats.
constexpr Index tree_floats(Index rows, Index width) {
  Index nodes = 0;
  do {
    rows = ceil_div(rows, kFanIn);
    nodes += rows;
  } while (rows > kFanIn);
  return nodes * width;
}

/// Runs `all`, which sums every row into one, as a tree.
inline void sum_all_rows(Launcher& launcher, SumRows all, float* scratch) {
  while (all.rows > kFanIn) {
    launcher.launch(SumRows{all.x, scratch, all.rows, kFanIn, all.columns, 1.0F, false});
    all.x = scratch;
    all.group = all.rows = ceil_div(all.rows, kFanIn);
    scratch += all.rows * all.columns;
  }
  launcher.launch(all);
}

/// The floats of scratch space for `parts` nodes of `width` floats and the tree over them.
constexpr Index parts_floats(Index parts, Index width) {
  return parts * width + tree_floats(parts, width);
}

/// Merges the moments that `leaves` finds into `moments`, which already describe `earlier_rows`
/// rows. `leaves` writes to the start of the scratch space.
template <class Rows>
void accumulate_moments(Launcher& launcher, const GroupMoments<Rows>& leaves, float* moments,
                        Index earlier_rows) {
  launcher.launch(leaves);
  float* parts = leaves.moments;
  Index rows_per_part = leaves.group;
  for (; leaves.rows > rows_per_part * kFanIn; rows_per_part *= kFanIn) {
    float* merged = parts + ceil_div(leaves.rows, rows_per_part) * kMomentRows * leaves.channels;
    launcher.launch(
        MergeMoments{parts, merged, leaves.rows, rows_per_part, kFanIn, leaves.channels, 0});
    parts = merged;
  }
  launcher.launch(MergeMoments{parts, moments, leaves.rows, rows_per_part, kFanIn, leaves.channels,
                               earlier_rows});
}

/// A long group of rows is first reduced in equal parts of this many, which keeps a card's threads
/// busy and the CPU's reads close. It is 1, for no such pass, if the group is short or has no
/// divisor.
constexpr Index inner_group(Index group) {
  constexpr Index kLeast = 8;
  for (Index part = kFanIn; part >= kLeast && group > Winners::kMostInByte; --part) {
    if (group % part == 0) return part;
  }
  return 1;
}

/// The bytes of scratch space for the next two, given all the elements that they read.
constexpr Index groups_workspace_bytes(Index elements, Index group) {
  return inner_group(group) > 1 ? elements / inner_group(group) * (kFloatBytes + 1) : 0;
}

/// Runs `all`, whose groups are whole.
inline void sum_groups(Launcher& launcher, SumRows all, float* scratch) {
  const Index inner = inner_group(all.group);
  if (inner > 1) {
    launcher.launch(SumRows{all.x, scratch, all.rows, inner, all.columns, 1.0F, false});
    all.x = scratch;
    all.rows /= inner;
    all.group /= inner;
  }
  launcher.launch(all);
}

inline void max_groups(Launcher& launcher, MaxRows<DenseRows> all, float* scratch) {
  const Index inner = inner_group(all.group);
  if (inner > 1) {
    all.group /= inner;
    const Index parts = all.groups * all.group;
    auto* winners = reinterpret_cast<std::uint8_t*>(scratch + parts * all.columns);
    launcher.launch(
        MaxRows<DenseRows>{all.x, all.scales, scratch, {winners}, parts, inner, all.columns});
    all.x = {scratch};
    all.inner_winners = winners;
    all.inner_group = static_cast<std::int32_t>(inner);
  }
  launcher.launch(all);
}

}  // namespace overspill::kernels
