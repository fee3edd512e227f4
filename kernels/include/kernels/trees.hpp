// Reductions over all rows, as trees whose shape follows from the row count alone. That fixes the
// order of summation on every device and thread count, and keeps rounding error logarithmic.
#pragma once

#include "kernels/call.hpp"

namespace overspill::kernels {

/// The rows that one node of a tree reduces.
inline constexpr Index kFanIn = 64;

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

/// Merges the moments of `x` into `moments`, which already describe `earlier_rows` rows.
inline void accumulate_moments(Launcher& launcher, const float* x, Index rows, Index channels,
                               float* moments, Index earlier_rows, float* scratch) {
  launcher.launch(GroupMoments{x, scratch, rows, kFanIn, channels});
  Index rows_per_part = kFanIn;
  for (; rows > rows_per_part * kFanIn; rows_per_part *= kFanIn) {
    float* merged = scratch + ceil_div(rows, rows_per_part) * kMomentRows * channels;
    launcher.launch(MergeMoments{scratch, merged, rows, rows_per_part, kFanIn, channels, 0});
    scratch = merged;
  }
  launcher.launch(
      MergeMoments{scratch, moments, rows, rows_per_part, kFanIn, channels, earlier_rows});
}

}  // namespace overspill::kernels
