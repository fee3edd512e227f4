#include "passes/slab_axes.hpp"

#include <algorithm>
#include <deque>

namespace overspill::passes {
namespace {

using ops::Reach;

/// What slabs could share of a task: its operands for one sample, and a workspace that grows with
/// them, which is never much larger.
Index sample_bytes(const NodeView& n) {
  Index bytes = 0;
  for (const ValueId id : n.node.operands())
    bytes += n.graph.type(id).is_per_sample() ? n.graph.type(id).bytes() : 0;
  const auto workspace = ops::operator_of(n.node).workspace;
  return bytes > 0 && workspace != nullptr ? bytes + std::min(workspace(n, 1), bytes) : bytes;
}

/// Nodes of one resolution get one count of slabs, so that their slabs match. One that changes the
/// resolution belongs to the finer side, which leaves the copying to the smaller tensor.
Index resolution_of(const Cutting& cutting) {
  Index rows = cutting.grain;
  for (const Reach& reach : cutting.region.operands)
    rows = reach.of ? std::max(rows, reach.cut.rows) : rows;
  return rows;
}

class AxisChooser {
 public:
  explicit AxisChooser(const Graph& graph) : graph_(graph), users_(graph.values.size()) {
    result_.nodes.resize(graph.nodes.size());
    for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
      bytes_.push_back(sample_bytes({graph, graph.nodes[id]}));
      const Values places = ops::places_of(graph.nodes[id]);
      for (std::size_t place = 0; place < places.size(); ++place) {
        if (places[place] != kAbsent) users_[places[place]].emplace_back(id, place);
      }
    }
  }

  SlabAxes run(Index slabs) && {
    const std::size_t nodes = graph_.nodes.size();
    // A convolution of several images may be a part of one on more axes, so it waits for the
    // others.
    for (std::size_t id = 0; id < nodes; ++id) {
      const ops::MaybeRegion own = region_of(id, std::nullopt);
      if (own && own->operands[0].cut.blocks == 1) try_cut(id, std::nullopt);
    }
    spread();
    for (std::size_t id = 0; id < nodes; ++id) try_cut(id, std::nullopt);
    spread();
    // What is left and large is cut by its rows. Products go first, since theirs are the points.
    const Index large = nodes > 0 ? std::ranges::max(bytes_) / slabs : 0;
    for (const bool wants_products : {true, false}) {
      for (std::size_t id = 0; id < nodes; ++id) {
        const bool is_product = ops::operator_of(graph_.nodes[id]).cost != nullptr;
        if (bytes_[id] <= large || is_product != wants_products) continue;
        try_cut(id, ops::Wish{0, {1, 0}});
        spread();
      }
    }
    count_slabs(slabs);
    return std::move(result_);
  }

 private:
  [[nodiscard]] ops::MaybeRegion region_of(std::size_t id, const ops::MaybeWish& wish) const {
    const ir::Node& node = graph_.nodes[id];
    const auto rule = ops::operator_of(node).region;
    if (rule == nullptr || bytes_[id] == 0 || !node.updates.empty()) return std::nullopt;
    ops::MaybeRegion region = rule({graph_, node}, wish);
    return region && region->rows > 1 ? region : std::nullopt;
  }

  void try_cut(std::size_t id, const ops::MaybeWish& wish) {
    ops::MaybeRegion region = result_.nodes[id] ? std::nullopt : region_of(id, wish);
    if (!region) return;
    const bool takes_grain = wish && wish->cut.rows > 1 && !region->operands[wish->operand].of &&
                             region->rows % wish->cut.rows == 0;
    const Index grain = takes_grain ? wish->cut.rows : region->rows;
    const Values places = ops::places_of(graph_.nodes[id]);
    for (std::size_t place = 0; place < places.size(); ++place) {
      const Reach& reach = region->operands[place];
      if (reach.kind != Reach::Kind::rows || !graph_.type(places[place]).is_per_sample()) continue;
      const ops::Cut cut{reach.cut.blocks, reach.of ? reach.cut.rows : grain};
      if (cuts_.try_emplace(places[place], cut, id).second) waiting_.push_back(places[place]);
    }
    result_.nodes[id] = {std::move(*region), grain};
  }

  void spread() {
    for (; !waiting_.empty(); waiting_.pop_front()) {
      const ValueId value = waiting_.front();
      for (const auto& [id, place] : users_[value])
        try_cut(id, ops::Wish{place, cuts_.at(value).first});
    }
  }

  /// Where the resolution is lower, slabs are fewer, as far as they stay smaller than the largest.
  void count_slabs(Index slabs) {
    std::map<Index, Index> most_bytes;  // By resolution.
    Index largest = 0;
    Index finest = 0;  // The largest node's resolution.
    for (std::size_t id = 0; id < bytes_.size(); ++id) {
      const std::optional<Cutting>& cutting = result_.nodes[id];
      if (!cutting) continue;
      Index& most = most_bytes[resolution_of(*cutting)];
      most = std::max(most, bytes_[id]);
      if (bytes_[id] <= largest) continue;
      largest = bytes_[id];
      finest = resolution_of(*cutting);
      result_.count = std::min(slabs, cutting->grain);
    }
    for (std::optional<Cutting>& cutting : result_.nodes) {
      if (!cutting) continue;
      Index count = result_.count;
      const Index rows = resolution_of(*cutting);
      for (Index times = 2;
           times * most_bytes[rows] <= largest && times * rows <= finest + finest / 2; times *= 2)
        count = kernels::ceil_div(count, 2);
      cutting->count = std::min(std::max<Index>(count, 2), cutting->grain);
    }
    for (const auto& [value, use] : cuts_)
      result_.values[value] = {use.first, result_.nodes[use.second].value().count};
  }

  const Graph& graph_;
  std::vector<std::vector<std::pair<std::size_t, std::size_t>>> users_;  ///< Nodes and places.
  std::vector<Index> bytes_;                                             ///< By node.
  std::map<ValueId, std::pair<ops::Cut, std::size_t>> cuts_;  ///< With the node that chose it.
  std::deque<ValueId> waiting_;
  SlabAxes result_;
};

}  // namespace

SlabAxes choose_slab_axes(const Graph& graph, Index slabs) { return AxisChooser(graph).run(slabs); }

}  // namespace overspill::passes
