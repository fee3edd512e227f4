#include "passes/ordering.hpp"

#include <algorithm>
#include <set>
#include <span>

namespace overspill::passes {
namespace {

using Nodes = std::span<const ir::Node>;

/// The inputs and outputs that are present.
Values reads_and_writes(const ir::Node& node) {
  Values all = node.operands();
  all.resize(all.size() - node.updates.size());
  return all;
}

/// A node, with the others that the `slabs` pass has made of the same one.
Nodes run_at(const Graph& graph, std::size_t first) {
  std::size_t end = first + 1;
  while (end < graph.nodes.size() && graph.nodes[end].slab.follows) ++end;
  return Nodes(graph.nodes).subspan(first, end - first);
}

/// It may overtake no earlier node, whatever the tiles and slabs.
bool keeps_its_place(const ir::Node& node) {
  return !node.updates.empty() || ops::is_collective(node);
}

struct Bytes {
  Index shared = 0;
  Index per_sample = 0;

  Bytes(const Graph& graph, const ir::Node& node) {
    for (const ValueId id : reads_and_writes(node))
      (graph.type(id).is_per_sample() ? per_sample : shared) += graph.type(id).bytes();
  }
};

/// Lets each slab pass through all of a segment's nodes while it is on the device. A node lags
/// behind the one before by as many slabs as it needs of that, which for a sum over them is all.
void order_by_slab(const Graph& graph, Index slabs, std::vector<std::size_t>& segment) {
  if (segment.empty()) return;
  const std::size_t start = segment.front();
  std::vector<Index> rounds;
  std::map<ValueId, Index> made;  // The round in which each value is last written.
  Index lag = 0;
  Index latest = 0;
  const auto ready = [&](const ir::Node& node) {
    Index round = keeps_its_place(node) ? latest : 0;
    for (const ValueId id : node.inputs)
      round = made.contains(id) ? std::max(round, made[id]) : round;
    return round;
  };
  // A node with fewer slabs runs each with the last of the finest that it covers.
  const auto place = [&](const ir::Node& node) {
    return node.slab.count > 1 ? (node.slab.number + 1) * slabs / node.slab.count - 1 : 0;
  };
  while (rounds.size() < segment.size()) {
    const Nodes run = run_at(graph, start + rounds.size());
    Index own_lag = lag;
    for (const ir::Node& node : run) own_lag = std::max(own_lag, ready(node) - place(node));
    if (run.front().slab.count > 1) lag = own_lag;
    for (const ir::Node& node : run) {
      latest = std::max(latest, rounds.emplace_back(own_lag + place(node)));
      for (const auto* written : {&node.outputs, &node.updates}) {
        for (const ValueId id : *written) made[id] = rounds.back();
      }
    }
  }
  std::ranges::stable_sort(segment, {}, [&](std::size_t id) { return rounds[id - start]; });
}

}  // namespace

Sequence order_nodes(const Graph& graph, Index slabs, Heaviness heaviness) {
  Sequence order{.segments = {{}}};
  std::set<ValueId> unfinished;  // Shared values that are whole only after the segment's last tile.
  const auto is_blocked = [&](const ir::Node& node) {
    return std::ranges::any_of(node.inputs, [&](ValueId id) { return unfinished.contains(id); });
  };
  bool after_heavy = false;
  while (order.turns.size() < graph.nodes.size()) {
    // No barrier may part a node's slabs, since that would change the order of its sums.
    const Nodes run = run_at(graph, order.turns.size());
    const bool yields =
        run.back().op == "yield";  // It runs once, between two passes over the tiles.
    const Bytes bytes(graph, run.back());
    const Index copies =
        heaviness.samples * (heaviness.counts_one_slab ? 1 : run.back().slab.count);
    if (yields || bytes.per_sample > 0) {
      const bool heavy = !yields && copies > 0 && bytes.shared > bytes.per_sample * copies;
      if (yields || heavy || after_heavy || std::ranges::any_of(run, is_blocked)) {
        order.segments.emplace_back();
        unfinished.clear();
      }
      after_heavy = heavy;
    }
    for (const ir::Node& node : run) {
      const Turn turn = yields                                      ? Turn::first
                        : Bytes(graph, node).per_sample > 0         ? Turn::each
                        : is_blocked(node) || keeps_its_place(node) ? Turn::last
                                                                    : Turn::first;
      for (const ValueId output : node.outputs) {
        if (turn != Turn::first && !graph.type(output).is_per_sample()) unfinished.insert(output);
      }
      unfinished.insert(node.updates.begin(), node.updates.end());
      order.segments.back().push_back(order.turns.size());
      order.turns.push_back(turn);
    }
  }
  if (slabs == 1) return order;
  for (std::vector<std::size_t>& segment : order.segments) order_by_slab(graph, slabs, segment);
  return order;
}

std::vector<Turn> turns_of_groups(const Graph& graph) {
  std::vector<Turn> turns;
  std::set<ValueId> unfinished;  // Values of the batch that are whole only after the last group.
  for (const ir::Node& node : graph.nodes) {
    bool own = false;
    bool blocked = false;
    for (const ValueId id : reads_and_writes(node))
      own = own || graph.type(id).scope != ir::Scope::batch;
    for (const ValueId id : node.inputs) blocked = blocked || unfinished.contains(id);
    // Running statistics follow the first group, as under PyTorch's DataParallel.
    const bool repeats = own && node.updates.empty() && node.op != "norm_offer";
    const bool ends = blocked || node.op == "all_reduce";  // Sums among ranks keep their order.
    turns.push_back(ends ? Turn::last : repeats ? Turn::each : Turn::first);
    for (const ValueId id : node.outputs) {
      if (turns.back() != Turn::first && graph.type(id).scope == ir::Scope::batch)
        unfinished.insert(id);
    }
  }
  return turns;
}

}  // namespace overspill::passes
