// It runs after autodiff, so that gradients and their sums are fused by the same rule.
#include <algorithm>
#include <utility>

#include "ops/chain.hpp"
#include "passes/passes.hpp"

namespace overspill::passes {
namespace {

using ops::ChainOperand;
using ops::ChainStep;

/// A step waits for at most this many other nodes, since its inputs stay live meanwhile.
constexpr std::size_t kLongestWait = 12;

std::optional<ChainStep> step_of(const Graph& graph, const ir::Node& node) {
  if (node.outputs.empty() || !graph.type(node.outputs[0]).is_per_sample()) return std::nullopt;
  return ops::as_step({graph, node});
}

/// Who reads each value.
class Readers {
 public:
  explicit Readers(const Graph& graph) : uses_(graph.count_uses()), others_(uses_) {
    for (const ir::Gradient& gradient : graph.gradients) {
      ++uses_[gradient.value];
      ++others_[gradient.value];
    }
    for (const ir::Node& node : graph.nodes) {
      const bool is_step = step_of(graph, node).has_value();
      for (const ValueId id : node.inputs) {
        if (id == kAbsent) continue;
        if (is_step) --others_[id];
        if (!node.is_forward) saved_.insert(id);
      }
    }
    for (ValueId id = 0; id < uses_.size(); ++id) {
      if (graph.values[id].role == ir::Role::temporary) continue;
      ++uses_[id];
      ++others_[id];
    }
  }

  [[nodiscard]] int count(ValueId id) const { return uses_[id]; }
  [[nodiscard]] bool are_all_steps(ValueId id) const { return others_[id] == 0; }
  [[nodiscard]] bool include_backward(ValueId id) const { return saved_.contains(id); }

 private:
  std::vector<int> uses_;
  std::vector<int> others_;  ///< Than element-wise nodes.
  std::set<ValueId> saved_;
};

/// A bias that only element-wise nodes follow becomes the first of them.
void split_biases(Graph& graph) {
  const Readers readers(graph);
  Builder b(graph);
  for (ir::Node& node : std::exchange(graph.nodes, {})) {
    const NodeView n(graph, node);
    if ((node.op != "linear" && node.op != "conv2d") || !n.has(2) || n.type(2).is_per_sample() ||
        n.slope() != ops::kNoActivation || !readers.are_all_steps(n.out())) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    const Index columns = n.type(2).elements();
    b.layer = node.layer;
    const ValueId product = b.add(node.op, {n.in(0), n.in(1)}, node.attributes, {n.result()});
    const ops::Attributes sum{{"function", "add"},
                              {"sizes", Shape{n.result().elements() / columns, columns}},
                              {"first", Shape{1, 1}},
                              {"second", Shape{0, 1}}};
    graph.nodes.push_back({"combine", sum, {product, n.in(2)}, {n.out()}, {}, node.layer});
  }
}

/// Lets the backward pass compute a forward step again, where that keeps no more tensors alive than
/// its result would. That result then need not be stored at all.
class Repeater {
 public:
  explicit Repeater(Graph& graph) : graph_(graph), readers_(graph) {}

  void run() {
    for (ir::Node& node : std::exchange(graph_.nodes, {})) {
      const std::optional<ChainStep> step = step_of(graph_, node);
      if (step && node.is_forward && is_worthwhile(*step)) makers_[step->result] = node;
      if (step && !node.is_forward) repeat_inputs(node, kDeepest);
      graph_.nodes.push_back(std::move(node));
    }
  }

 private:
  static constexpr int kDeepest = 6;

  [[nodiscard]] bool is_worthwhile(const ChainStep& step) const {
    std::set<ValueId> added;  // To what the backward pass has to keep.
    for (const ChainOperand& operand : step.operands) {
      const ir::Value& value = graph_.values[operand.value];
      if (value.role == ir::Role::parameter && is_statistic(value)) return false;
      if (operand.is_dense() && value.type.is_per_sample()) added.insert(operand.value);
    }
    const auto is_kept = [&](ValueId id) { return readers_.include_backward(id); };
    return readers_.are_all_steps(step.result) &&
           (added.size() < 2 || std::ranges::all_of(added, is_kept));
  }

  /// The forward pass may have changed it since.
  [[nodiscard]] bool is_statistic(const ir::Value& value) const {
    return updated_.contains(value.index);
  }

  void repeat_inputs(ir::Node& reader, int depth) {  // NOLINT(misc-no-recursion): kDeepest deep
    for (ValueId& id : reader.inputs) {
      if (!repeats_.contains(id) && depth > 0 && makers_.contains(id)) {
        ir::Node again = makers_.at(id);
        again.is_forward = false;
        again.outputs = {graph_.add({graph_.type(id)}, again.layer)};
        repeat_inputs(again, depth - 1);
        repeats_[id] = graph_.nodes.emplace_back(std::move(again)).outputs[0];
      }
      if (repeats_.contains(id)) id = repeats_.at(id);
    }
  }

  static std::set<std::size_t> updated_parameters(const Graph& graph) {
    std::set<std::size_t> found;
    for (const ir::Node& node : graph.nodes) {
      for (const ValueId id : node.updates) found.insert(graph.values[id].index);
    }
    return found;
  }

  Graph& graph_;
  Readers readers_;
  std::set<std::size_t> updated_ = updated_parameters(graph_);
  std::map<ValueId, ir::Node> makers_;  ///< Of the values that are worth computing again.
  std::map<ValueId, ValueId> repeats_;
};

Index bytes_per_sample(const Graph& graph, const ir::Node& node) {
  const Values operands = node.operands();
  Index bytes = 0;
  for (const ValueId id : std::set(operands.begin(), operands.end()))
    bytes += graph.type(id).is_per_sample() ? graph.type(id).bytes() : 0;
  return bytes;
}

/// Steps gather in groups. A group is written out where its last step stood, and it takes no more
/// steps once another node has read one of its results.
class Chainer {
 public:
  explicit Chainer(Graph& graph)
      : graph_(graph), readers_(graph), nodes_(std::exchange(graph.nodes, {})) {
    for (const ir::Node& node : nodes_)
      most_bytes_ = std::max(most_bytes_, bytes_per_sample(graph, node));
  }

  void run() {
    for (std::size_t i = 0; i < nodes_.size(); ++i) place(i);
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      for (std::span<const std::size_t> left = groups_[i]; !left.empty();)
        left = left.subspan(write_first(left));
    }
  }

 private:
  /// Whether the step can join the open group that ends at `last`, and whether it gains by that.
  struct Relation {
    bool reads_result = false;
    bool can_join = true;
    bool shares_input = false;
  };

  [[nodiscard]] Relation relate(std::size_t last, const ir::Node& node,
                                const std::optional<ChainStep>& step) const {
    Relation relation;
    relation.can_join = step && graph_.type(step->result).elements() ==
                                    graph_.type(nodes_[last].outputs[0]).elements();
    for (const std::size_t member : groups_.at(last)) {
      const ir::Node& other = nodes_[member];
      relation.reads_result |= std::ranges::count(node.inputs, other.outputs[0]) > 0;
      for (const ChainOperand& operand : step ? step->operands : std::vector<ChainOperand>()) {
        relation.shares_input |=
            operand.is_dense() && std::ranges::count(other.inputs, operand.value) > 0;
      }
    }
    return relation;
  }

  void place(std::size_t index) {
    const ir::Node& node = nodes_[index];
    const std::optional<ChainStep> step = step_of(graph_, node);
    std::vector<std::size_t> members{index};
    std::erase_if(open_, [&](std::size_t last) {
      if (index - last > kLongestWait || !node.updates.empty() || node.op == "yield" ||
          node.is_forward != nodes_[last].is_forward)
        return true;
      const Relation relation = relate(last, node, step);
      if (!relation.can_join ||
          !(relation.reads_result || (relation.shares_input && last + 1 == index)))
        return relation.reads_result;
      const std::vector<std::size_t> earlier = std::exchange(groups_[last], {});
      members.insert(members.end(), earlier.begin(), earlier.end());
      return true;
    });
    std::ranges::sort(members);
    groups_[index] = members;
    if (step) open_.push_back(index);
  }

  /// Writes as many as make one node that is no larger than the largest so far, which keeps the
  /// least budget as it is. Returns their count.
  std::size_t write_first(std::span<const std::size_t> members) {
    std::vector<ChainStep> steps;
    for (std::size_t i = 0; members.size() > 1 &&
                            i < std::min<std::size_t>(members.size(), kernels::Chain::kMostSteps);
         ++i)
      steps.push_back(step_of(graph_, nodes_[members[i]]).value());
    for (; steps.size() > 1; steps.pop_back()) {
      const auto is_stored = [&](ValueId id) {
        int inside = 0;
        for (std::size_t i = 0; i < steps.size(); ++i)
          inside += static_cast<int>(std::ranges::count(nodes_[members[i]].inputs, id));
        return readers_.count(id) > inside;
      };
      auto chain = ops::join_steps(steps, graph_.type(steps[0].result).elements(), is_stored);
      if (!chain || chain->outputs.empty() || bytes_per_sample(graph_, *chain) > most_bytes_)
        continue;
      const ir::Node& last = nodes_[members[steps.size() - 1]];
      chain->layer = last.layer;
      chain->is_forward = last.is_forward;
      graph_.nodes.push_back(std::move(*chain));
      return steps.size();
    }
    graph_.nodes.push_back(nodes_[members[0]]);
    return 1;
  }

  Graph& graph_;
  Readers readers_;
  std::vector<ir::Node> nodes_;
  Index most_bytes_ = 0;
  std::map<std::size_t, std::vector<std::size_t>> groups_;  ///< By their last nodes.
  std::vector<std::size_t> open_;
};

}  // namespace

Graph chain_elementwise(Graph graph) {
  split_biases(graph);
  Repeater(graph).run();
  graph = prune(std::move(graph));
  Chainer(graph).run();
  return graph;
}

}  // namespace overspill::passes
