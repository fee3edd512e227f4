#pragma once

#include <utility>

#include "grid.hpp"

namespace overspill::kernels::cpu {

/// The leaves of a tree, as a grid.
template <class Kernel>
struct Leaves {
  TreeLevel<Kernel> level;

  [[nodiscard]] Grid grid() const {
    return {level.inputs.parts(), level.inputs.columns, Kernel::kFloats * level.inputs.part_rows};
  }
  [[nodiscard]] Stripes stripes() const { return level.kernel.stripes(); }
  template <class L>
  OVERSPILL_SHARED void at(Index part, Index column) const {
    level.output(part, column, level.kernel.template leaf<L>(part, column));
  }
};

/// A level above them, as a grid.
template <class Kernel>
struct Branches {
  TreeLevel<Kernel> level;

  [[nodiscard]] Grid grid() const {
    return {ceil_div(level.inputs.parts(), kFanIn), level.inputs.columns, 4 * kFanIn};
  }
  template <class L>
  OVERSPILL_SHARED void at(Index node, Index column) const {
    const Tree& inputs = level.inputs;
    Partial<L> result{};
    Index seen = 0;
    for (Index part = node * kFanIn; part < lesser((node + 1) * kFanIn, inputs.parts()); ++part) {
      result = Kernel::Merging::merge(result, seen, level.template stored<L>(part, column),
                                      inputs.rows_of(part));
      seen += inputs.rows_of(part);
    }
    level.output(node, column, result);
  }
};

template <bool kIsMixed, ColumnKernel Kernel>
void run_tree(const Kernel& kernel) {
  TreeLevel<Kernel> level{kernel, kernel.tree, nullptr, kernel.tree.scratch};
  for (Index fan_in = 1;; level = level.above(std::exchange(fan_in, kFanIn))) {
    const bool is_root = level.inputs.parts() <= fan_in;
    if (is_root) level.to = nullptr;
    fan_in == 1 ? run_grid<kIsMixed>(Leaves<Kernel>{level}) : run_grid(Branches<Kernel>{level});
    if (is_root) return;
  }
}

}  // namespace overspill::kernels::cpu
