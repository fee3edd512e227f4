#include <algorithm>

#include "passes/passes.hpp"

namespace overspill::passes {
namespace {

/// A linear layer's weight, or a table, as a matrix.
struct Matrix {
  ValueId value = kAbsent;
  Index rows = 0;
};

Matrix matrix_of(const NodeView& n) {
  if (n.node.op == "linear") return {n.in(1), n.size("outputs")};
  if (n.node.op != "take_rows" || n.result().element != ir::Element::f32) return {};
  return {n.in(0), n.type(0).elements() / n.size("columns")};
}

class Slicer {
 public:
  /// A parameter has one home on the device, so all its users must want the same slices.
  explicit Slicer(Graph& graph) : graph_(graph) {
    std::map<ValueId, std::set<std::pair<Index, Index>>> wishes;  // Rows, and a count of slices.
    for (const ir::Node& node : graph.nodes) {
      const NodeView n(graph, node);
      const Matrix matrix = matrix_of(n);
      const Index count =
          matrix.rows > 0
              ? slice_count(matrix.rows, graph.type(matrix.value).elements() / matrix.rows)
              : 1;
      for (const ValueId id : node.operands())
        wishes[id].emplace(matrix.rows, id == matrix.value || id == n.in(2) ? count : 1);
      if (node.op == "to_indices") numbers_[n.out()] = n.in(0);
    }
    for (const ir::Output& output : graph.outputs) wishes[output.value].emplace(0, 1);
    for (const auto& [id, cuts] : wishes) {
      if (graph.values[id].role == ir::Role::parameter && cuts.size() == 1 &&
          cuts.begin()->second > 1)
        counts_[id] = cuts.begin()->second;
    }
    for (const ir::Node& node : graph.nodes) {
      if (node.op == "linear" && !counts_.contains(node.inputs[1]))
        counts_.erase(NodeView(graph, node).in(2));
    }
  }

  ValueId replace(const NodeView& n, Builder& b) {
    const Matrix matrix = matrix_of(n);
    if (!counts_.contains(matrix.value)) return kAbsent;
    const Index count = counts_[matrix.value];
    Values parts;
    for (Index i = 0; i < count; ++i) {
      const kernels::Range rows{matrix.rows * i / count, matrix.rows * (i + 1) / count};
      const Index height = rows.end - rows.begin;
      const ValueId weight = slice(matrix, rows, b);
      if (n.node.op == "linear") {
        const ValueId bias = n.has(2) ? slice({n.in(2), matrix.rows}, rows, b) : kAbsent;
        parts.push_back(b.add("linear", {n.in(0), weight, bias},
                              ops::with(n.node.attributes, {{"outputs", height}})));
        continue;
      }
      // Each slice of a table gives zeros for the rows of the others.
      const Index first = n.size("first", 0) + rows.begin;
      const ValueId indices = ops::add_indices(b, numbers_.at(n.in(1)), first, height, height);
      const ValueId part = b.add("take_rows", {weight, indices},
                                 ops::with(n.node.attributes, {{"first", first}}), {n.result()});
      parts = {i == 0 ? part : b.add("add", {parts[0], part})};
    }
    return parts.size() == 1
               ? parts[0]
               : b.add("concat", parts, {{"rows", n.result().elements() / matrix.rows}});
  }

 private:
  ValueId slice(const Matrix& whole, kernels::Range rows, Builder& b) {
    const ir::Value& value = graph_.values[whole.value];
    const Index height = rows.end - rows.begin;
    if (!counts_.contains(whole.value)) {  // A bias that is computed, or has other users.
      return ops::add_gather(b, whole.value,
                             ops::View::of({value.type.elements() / whole.rows, whole.rows})
                                 .sliced(1, rows.begin, height));
    }
    const Index columns = value.type.elements() / whole.rows;
    const auto [known, is_new] = slices_.try_emplace({whole.value, rows.begin});
    if (is_new)
      known->second = graph_.add(
          {value.type.reshaped({height, columns}), value.role, value.index, rows.begin * columns},
          b.layer);
    return known->second;
  }

  Graph& graph_;
  std::map<ValueId, Index> counts_;     ///< Of slices, by parameter.
  std::map<ValueId, ValueId> numbers_;  ///< What each value of indices was made from.
  std::map<std::pair<ValueId, Index>, ValueId> slices_;
};

}  // namespace

Index slice_count(Index rows, Index columns) {
  constexpr Index kMostSliceElements = Index{8} << 20U;
  return kernels::ceil_div(rows, std::max<Index>(kMostSliceElements / columns, 1));
}

Graph slice_weights(Graph graph) {
  Slicer slicer(graph);
  rewrite(graph, [&](const NodeView& n, Builder& b) { return slicer.replace(n, b); });
  return prune(std::move(graph));
}

}  // namespace overspill::passes
