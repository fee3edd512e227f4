#pragma once

#include "passes/passes.hpp"

namespace overspill::passes {

/// How one node is cut.
struct Cutting {
  ops::Region region;
  Index grain = 1;  ///< Slabs end only between so many equal parts of the region's rows.
  Index count = 1;
};

/// It refers to the graph's constants.
struct SlabAxes {
  std::vector<std::optional<Cutting>> nodes;
  /// As their first user cuts them, with that one's count of slabs.
  std::map<ValueId, std::pair<ops::Cut, Index>> values;
  Index count = 1;  ///< Of the largest node's slabs. It has fewer than were asked if it lacks rows.
};

/// Starts from the convolutions and neighbourhoods, which know a sample's axes, and follows their
/// operands through the nodes that do not.
SlabAxes choose_slab_axes(const Graph& graph, Index slabs);

/// The `number`-th of `count` runs, which differ by at most one.
inline ops::Range share_of(Index rows, Index number, Index count) {
  return {rows * number / count, rows * (number + 1) / count};
}

}  // namespace overspill::passes
