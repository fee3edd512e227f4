// When the nodes of a graph run, among the tiles and the groups of a batch.
#pragma once

#include "passes/passes.hpp"

namespace overspill::passes {

/// Which of a segment's tiles, or of the batch's groups, a node runs with.
enum class Turn : std::uint8_t { each, first, last };

struct Sequence {
  /// The nodes between one barrier and the next, in the order in which a tile passes them.
  std::vector<std::vector<std::size_t>> segments;
  std::vector<Turn> turns;  ///< By node.
};

/// A node runs by layer if its weights outweigh what it has of so many samples, or of a slab.
struct Heaviness {
  Index samples = 0;  ///< At zero, none does.
  bool counts_one_slab = false;
};

Sequence order_nodes(const Graph& graph, Index slabs, Heaviness heaviness);

/// Which groups a node runs with.
std::vector<Turn> turns_of_groups(const Graph& graph);

}  // namespace overspill::passes
