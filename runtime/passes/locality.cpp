// A tensor may have to come back to the device once for each segment between barriers that touches
// it. So a product that is free to move, as on a shortcut, goes where its large operands are
// anyway. It changes no bit.
#include <algorithm>
#include <numeric>
#include <utility>

#include "passes/ordering.hpp"

namespace overspill::passes {
namespace {

class Mover {
 public:
  explicit Mover(const Graph& graph) : graph_(graph), users_(graph.values.size()) {
    for (const std::vector<std::size_t>& segment : order_nodes(graph, 1, {}).segments) {
      if (segment.empty()) continue;
      segments_.resize(segment.back() + 1, firsts_.size());
      firsts_.push_back(segment.front());
    }
    ranks_.assign(segments_.size(), kStays);
    for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
      for (const ValueId value : graph.nodes[id].operands()) users_[value].push_back(id);
      updated_.insert(graph.nodes[id].updates.begin(), graph.nodes[id].updates.end());
    }
  }

  /// The nodes' new order.
  std::vector<std::size_t> run() && {
    std::vector<std::size_t> order(graph_.nodes.size());
    std::iota(order.begin(), order.end(), 0);
    for (const std::size_t id : order) {
      if (graph_.nodes[id].is_forward && is_movable(id)) try_moving(id, kHoisted);
    }
    for (std::size_t id = order.size(); id-- > 0;) {
      if (!graph_.nodes[id].is_forward && is_movable(id)) try_moving(id, kSunk);
    }
    std::ranges::stable_sort(order, {}, [&](std::size_t id) {
      return std::pair(segments_[id], is_first(id) ? kFirst : ranks_[id]);
    });
    return order;
  }

 private:
  /// The order within a segment.
  enum Rank : std::uint8_t { kFirst, kSunk, kStays, kHoisted };

  [[nodiscard]] bool is_first(std::size_t id) const { return firsts_[segments_[id]] == id; }

  [[nodiscard]] bool is_movable(std::size_t id) const {
    const ir::Node& node = graph_.nodes[id];
    const auto cost = ops::operator_of(node).cost;
    return (node.op == "norm_moments" || (cost != nullptr && cost({graph_, node}).is_product)) &&
           !is_first(id) && std::ranges::none_of(node.inputs, [&](ValueId input) {
             return updated_.contains(input);
           });
  }

  /// Whether it would still come after what it reads, and before what reads it.
  [[nodiscard]] bool may_go(std::size_t id, std::size_t segment, Rank rank) const {
    const ir::Node& node = graph_.nodes[id];
    if (rank == kSunk && graph_.nodes[firsts_[segment]].is_forward) return false;
    for (const ValueId value : rank == kHoisted ? node.inputs : node.outputs) {
      if (value == kAbsent) continue;
      for (const std::size_t other : users_[value]) {
        const bool is_maker = std::ranges::count(graph_.nodes[other].outputs, value) > 0;
        if (other == id || (rank == kHoisted && !is_maker)) continue;
        const bool may_share =
            graph_.type(value).is_per_sample() && (rank == kHoisted || !is_first(other));
        if (segments_[other] == segment ? !may_share
                                        : (segments_[other] < segment) == (rank == kSunk))
          return false;
      }
    }
    return true;
  }

  /// Of its operands for each sample that no other node of a segment touches.
  [[nodiscard]] Index bytes_alone(std::size_t id, std::size_t segment) const {
    Index bytes = 0;
    for (const ValueId value : graph_.nodes[id].operands()) {
      const auto is_there = [&](std::size_t other) {
        return other != id && segments_[other] == segment;
      };
      if (graph_.type(value).is_per_sample() && std::ranges::none_of(users_[value], is_there))
        bytes += graph_.type(value).bytes();
    }
    return bytes;
  }

  void try_moving(std::size_t id, Rank rank) {
    constexpr std::size_t kFarthest = 4;  // Segments. Its other operands stay live meanwhile.
    const std::size_t home = segments_[id];
    Index least = bytes_alone(id, home);
    for (std::size_t distance = 1; distance <= kFarthest; ++distance) {
      const std::size_t segment = rank == kSunk ? home + distance : home - distance;
      if (segment >= firsts_.size() || !may_go(id, segment, rank)) return;
      if (const Index bytes = bytes_alone(id, segment); bytes < least) {
        least = bytes;
        segments_[id] = segment;
        ranks_[id] = rank;
      }
    }
  }

  const Graph& graph_;
  std::vector<std::vector<std::size_t>> users_;  ///< By value, with its maker.
  std::set<ValueId> updated_;
  std::vector<std::size_t> firsts_;    ///< By segment. Such a node is what makes the barrier.
  std::vector<std::size_t> segments_;  ///< By node, as is the next.
  std::vector<Rank> ranks_;
};

}  // namespace

Graph improve_locality(Graph graph) {
  const std::vector<std::size_t> order = Mover(graph).run();
  std::vector<ir::Node> nodes = std::exchange(graph.nodes, {});
  for (const std::size_t id : order) graph.nodes.push_back(std::move(nodes[id]));
  return graph;
}

}  // namespace overspill::passes
