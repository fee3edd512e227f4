#pragma once

#include <vector>

#include "graph/program.hpp"
#include "scheduler/task_graph.hpp"

namespace overspill::graph {

/// One run of a node. A node that is not tiled covers the whole batch.
struct Instance {
  std::size_t node = 0;
  Index first_sample = 0;
  Index samples = 0;
};

/// A program instantiated once a tile. Its tasks have no costs yet.
struct TiledProgram {
  scheduler::TaskGraph graph;
  std::vector<Instance> instances;  ///< By task.
};

/// Cuts the first `samples` samples into tiles of `tile`, the last perhaps shorter. Between
/// barriers tasks run tile by tile, except that a node whose weights outweigh the batch's
/// activations runs on every tile before the next node starts.
TiledProgram cut_into_tiles(const Program& program, Index samples, Index tile);

/// The largest tile whose tensors all stay within kMostElements.
Index largest_tile(const Program& program);

}  // namespace overspill::graph
