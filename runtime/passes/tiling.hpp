#pragma once

#include <memory>
#include <vector>

#include "passes/host_layout.hpp"
#include "scheduler/task_graph.hpp"

namespace overspill::passes {

/// A graph that has been through the other passes, with the batch that it is to run on.
struct Program {
  std::shared_ptr<const Graph> graph;
  HostLayout layout;
  Index batch = 0;
  Index group = 0;  ///< The samples of each BatchNorm group but the last. At most the batch.
  std::shared_ptr<const Graph> uncut = graph;  ///< The same, unless `graph` is cut into slabs.
  Index slabs = 1;
};

/// The same step in so many slabs, or in as many as its samples have rows for.
Program in_slabs(Program program, Index slabs);

/// One run of a node. A node that is not tiled covers its group if each has a run, and else the
/// batch.
struct Instance {
  std::size_t node = 0;
  Index first_sample = 0;
  Index samples = 0;
  kernels::Range group{0, 1};

  [[nodiscard]] NodeView in(const Program& program) const {
    return {*program.graph, program.graph->nodes[node]};
  }
};

/// A program instantiated once a tile. Its tasks have no costs yet.
struct TiledProgram {
  scheduler::TaskGraph graph;
  std::vector<Instance> instances;  ///< By task.
};

/// How tasks run between barriers. Sums keep the order of tiles in each, so it changes no bit.
enum class Order : std::uint8_t {
  mixed,     ///< By tile, but by layer where a node's weights outweigh the batch's activations.
  by_tile,   ///< A tile passes through every node before the next tile starts.
  by_layer,  ///< By layer also where weights outweigh just one tile's activations.
};

/// Cuts the first `samples` samples into groups, and those into tiles of `tile`; the last of either
/// may be shorter. Groups run one after another, so only one group's activations are ever live.
TiledProgram cut_into_tiles(const Program& program, Index samples, Index tile,
                            Order order = Order::mixed);

/// The largest tile whose tensors all stay within kMostElements. It may be 0.
Index largest_tile(const Program& program);

/// A line for each task, and one for each barrier.
std::string print(const Program& program, const TiledProgram& tiled);

}  // namespace overspill::passes
