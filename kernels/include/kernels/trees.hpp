// Reductions over groups of rows, in one or two passes that follow from the sizes alone.
#pragma once

#include "kernels/call.hpp"

namespace overspill::kernels {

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

/// Runs `all`, whose groups are whole, and which does not accumulate.
inline void sum_groups(Launcher& launcher, SumRows all, float* scratch) {
  const auto run = [&](const SumRows& sums) {
    if (sums.columns > 1) return launcher.launch(sums);
    launcher.launch(RowTotals{sums.x, sums.y, sums.rows / sums.group, sums.group, sums.scale});
  };
  const Index inner = inner_group(all.group);
  if (inner > 1) {
    run(SumRows{all.x, scratch, all.rows, inner, all.columns, 1.0F, false});
    all.x = scratch;
    all.rows /= inner;
    all.group /= inner;
  }
  run(all);
}

inline void max_groups(Launcher& launcher, MaxRows<DenseRows> all, float* scratch) {
  const Index inner = inner_group(all.group);
  if (inner > 1) {
    all.group /= inner;
    const Index parts = all.groups * all.group;
    auto* winners = reinterpret_cast<std::uint8_t*>(scratch + parts * all.columns);
    launcher.launch(
        MaxRows<DenseRows>{all.x, all.scales, scratch, {winners}, parts, inner, all.columns});
    all.x = {Reals(scratch)};
    all.inner_winners = winners;
    all.inner_group = static_cast<std::int32_t>(inner);
  }
  launcher.launch(all);
}

}  // namespace overspill::kernels
