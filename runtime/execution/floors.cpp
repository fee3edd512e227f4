#include "execution/floors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace overspill::execution {

std::string Floor::cause() const {
  return fmt::format("'{}' at {}{}", op, layer,
                     is_left_whole && reads_samples ? ", which sees the whole sample" : "");
}

/// All full tiles are alike, so one tells.
Floor floor_at(const passes::Program& program, Index tile) {
  const passes::TiledProgram one = passes::cut_into_tiles(program, tile, tile);
  const scheduler::Bottleneck largest = scheduler::bottleneck(one.graph);
  const ir::Graph& graph = *program.graph;
  auto node = graph.nodes.begin() + static_cast<std::ptrdiff_t>(one.instances[largest.task].node);
  const auto has_sample_of_over = [&](const ir::Node& own, Index words) {
    return std::ranges::any_of(own.operands(), [&](ir::ValueId id) {
      return graph.type(id).is_per_sample() && graph.type(id).words() > words;
    });
  };
  const auto oversized = std::ranges::find_if(
      graph.nodes, [&](const ir::Node& own) { return has_sample_of_over(own, ir::kMostElements); });
  if (oversized != graph.nodes.end()) node = oversized;
  const ops::Operator& op = ops::operator_of(*node);
  const bool is_left_whole =
      ops::NodeView(graph, *node).flag("is_whole") ||
      (program.slabs > 1 ? node->slab.count == 1 : op.region == nullptr && op.stages == nullptr);
  // A copy stands for the node that it is made for.
  while (ops::copies_between_slabs(*node) && node + 1 != graph.nodes.end() && node[1].slab.follows)
    ++node;
  return {largest.bytes, node->op,
          node->layer,   has_sample_of_over(*node, 0),
          is_left_whole, oversized == graph.nodes.end()};
}

Refinement::Refinement(passes::Program program)
    : program_(std::move(program)), floor_(floor_at(program_, 1)) {}

bool Refinement::refine() {
  // Every card holds this much, so a lower floor is not worth seconds of search.
  constexpr std::size_t kSmallFloor = std::size_t{128} << 20U;
  constexpr std::size_t kManyNodes = 16'000;
  if (!floor_.reads_samples ||
      (floor_.fits(kSmallFloor) && program_.graph->nodes.size() > kManyNodes))
    return false;
  // Halos and joins can eat what one doubling gains, so it looks at two.
  Index slabs = program_.slabs;
  for (const Index factor : {2, 4}) {
    if (factor * program_.slabs > kMostSlabs ||
        factor * std::ssize(program_.graph->nodes) * program_.batch > kMostTasks)
      break;
    passes::Program finer = passes::in_slabs(program_, factor * program_.slabs);
    if (std::exchange(slabs, finer.slabs) == finer.slabs ||
        std::ssize(finer.graph->nodes) * finer.batch > kMostTasks)
      break;
    Floor lower = floor_at(finer, 1);
    if (lower.bytes > floor_.bytes - floor_.bytes / 32 &&
        lower.is_addressable <= floor_.is_addressable)
      continue;
    program_ = std::move(finer);
    floor_ = std::move(lower);
    return true;
  }
  return false;
}

}  // namespace overspill::execution
