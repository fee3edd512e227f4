#include <array>
#include <utility>

#include "passes/passes.hpp"

namespace overspill::passes {
namespace {

using ops::Attributes;
using ops::kNoActivation;
using ops::with;

/// Visits the nodes in order. Each may take over the maker of an input that nothing else uses. That
/// maker is then pruned.
class Fuser {
 public:
  explicit Fuser(Graph& graph) : graph_(graph), uses_(graph.count_uses()) {}

  ValueId replace(const NodeView& n, Builder& b) {
    for (; indexed_ < graph_.nodes.size(); ++indexed_) {
      for (const ValueId id : graph_.nodes[indexed_].outputs) makers_[id] = indexed_;
    }
    needs_fp32_ = n.node.needs_fp32;
    const std::string& op = n.node.op;
    const ValueId fused = op == "linear"                    ? fuse_linear(n, b)
                          : op == "normalize"               ? fuse_edge_norm(n, b)
                          : op == "add"                     ? fuse_residual(n, b)
                          : op == "relu"                    ? fuse_activation(n, b)
                          : op == "max" || op == "max_pool" ? fuse_maximum(n, b)
                                                            : kAbsent;
    if (fused == kAbsent) return kAbsent;
    graph_.values[fused].type = n.result();
    uses_.resize(graph_.values.size());
    uses_[fused] = uses_[n.out()];
    return fused;
  }

 private:
  ir::Node& maker(ValueId id) { return graph_.nodes[makers_.at(id)]; }

  /// A copy of the value's maker, if it is of this operator and the value has so many uses.
  /// Unless it only moves numbers, it must not differ from the node at hand in needing 32 bits.
  std::optional<ir::Node> sole(ValueId id, std::string_view op, int uses = 1) {
    if (!makers_.contains(id) || uses_[id] != uses || maker(id).op != op) return std::nullopt;
    const bool only_moves = op == "edge_features" || op == "concat";
    return only_moves || maker(id).needs_fp32 == needs_fp32_ ? std::optional(maker(id))
                                                             : std::nullopt;
  }

  [[nodiscard]] NodeView view(const ir::Node& node) const { return {graph_, node}; }

  /// A norm that has taken over nothing, except perhaps an activation.
  std::optional<ir::Node> plain_norm(ValueId id, bool may_activate) {
    auto norm = sole(id, "normalize");
    if (!norm || view(*norm).has(2) || view(*norm).flag("pooled")) return std::nullopt;
    return may_activate || view(*norm).slope() == kNoActivation ? norm : std::nullopt;
  }

  ValueId fuse_linear(const NodeView& n, Builder& b) {
    if (n.slope() != kNoActivation || (n.has(2) && n.type(2).is_per_sample())) return kAbsent;
    if (const auto features = sole(n.in(0), "edge_features"))
      return to_edge_conv(n, view(*features), b);
    if (const auto joined = sole(n.in(0), "concat")) return hoist_repeats(n, view(*joined), b);
    return kAbsent;
  }

  static ValueId to_edge_conv(const NodeView& n, const NodeView& features, Builder& b) {
    const Index inputs = features.size("channels");
    const Index outputs = n.size("outputs");
    if (n.size("inputs") != 2 * inputs) return kAbsent;
    const Attributes sizes{
        {"inputs", inputs}, {"outputs", outputs}, {"centre_first", features.flag("centre_first")}};
    const ValueId bias =
        n.has(2) ? b.add("edge_bias", {n.in(2)}, sizes, {n.type(2).reshaped({2 * outputs})})
                 : kAbsent;
    const ValueId weight =
        b.add("edge_weight", {n.in(1)}, sizes, {n.type(1).reshaped({2 * outputs, inputs})});
    const bool needs_fp32 = std::exchange(b.needs_fp32, true);
    const ValueId terms = b.add("linear", {features.in(0), weight, bias},
                                {{"inputs", inputs}, {"outputs", 2 * outputs}});
    b.needs_fp32 = needs_fp32;
    return b.add("edge_conv", {terms, features.in(1)},
                 with(features.node.attributes, {{"channels", outputs}}), {n.result()});
  }

  /// What is the same for all of a cloud's points is multiplied once, and becomes the cloud's bias.
  ValueId hoist_repeats(const NodeView& n, const NodeView& joined, Builder& b) {
    std::array<Index, 2> rows{joined.size("rows")};  // Each array is by point, and then by cloud.
    std::array<Index, 2> columns{};
    std::array<Values, 2> parts;
    Shape widths;
    Shape sides;
    if (rows[0] * n.size("inputs") != n.type(0).elements()) return kAbsent;
    for (ValueId part : joined.node.inputs) {
      const Index width = widths.emplace_back(b.type(part).elements() / rows[0]);
      const bool repeats = makers_.contains(part) && maker(part).op == "repeat" &&
                           view(maker(part)).real("scale") == 1 &&
                           view(maker(part)).size("columns") == width;
      const Index clouds = repeats ? rows[0] / view(maker(part)).size("group") : 0;
      const Index side = sides.emplace_back(repeats && (rows[1] == 0 || rows[1] == clouds) ? 1 : 0);
      if (side == 1) rows[1] = clouds;
      parts[side].push_back(side == 1 ? maker(part).inputs[0] : part);
      columns[side] += width;
    }
    if (parts[0].empty() || parts[1].empty()) return kAbsent;
    const Index outputs = n.size("outputs");
    const Values weights = b.add_all(
        "split_weight", {n.in(1)}, {{"widths", widths}, {"sides", sides}, {"outputs", outputs}},
        {n.type(1).reshaped({outputs, columns[0]}), n.type(1).reshaped({outputs, columns[1]})});
    ValueId bias = n.in(2);
    for (const int side : {1, 0}) {
      const ValueId x = parts[side].size() == 1
                            ? parts[side][0]
                            : b.add("concat", parts[side], {{"rows", rows[side]}});
      bias = b.add("linear", {x, weights[side], bias},
                   {{"inputs", columns[side]}, {"outputs", outputs}});
    }
    return bias;
  }

  /// The moments and the result are both taken from the edges' terms.
  ValueId fuse_edge_norm(const NodeView& n, Builder& b) {
    const auto edges = sole(n.in(0), "edge_conv", n.flag("measured") ? 2 : 1);
    if (!edges || view(*edges).has(2) || view(*edges).size("channels") != n.size("channels"))
      return kAbsent;
    const Attributes both = with(edges->attributes, n.node.attributes);
    if (n.flag("measured")) {
      ir::Node& moments = maker(maker(n.in(1)).inputs[2]);
      moments = {"edge_moments", both, edges->inputs, moments.outputs, {}, moments.layer};
    }
    return b.add("edge_conv", {edges->inputs[0], edges->inputs[1], n.in(1)}, both, {n.result()});
  }

  ValueId fuse_residual(const NodeView& n, Builder& b) {
    const std::size_t which = plain_norm(n.in(0), false) ? 0 : 1;
    const auto norm = plain_norm(n.in(which), false);
    if (!norm) return kAbsent;
    Values inputs = norm->inputs;
    const auto other = plain_norm(n.in(1 - which), false);
    if (other && view(*other).size("channels") == view(*norm).size("channels")) {
      inputs.insert(inputs.end(), other->inputs.begin(), other->inputs.end());
    } else {
      inputs.push_back(n.in(1 - which));
    }
    b.layer = norm->layer;
    return b.add("normalize", inputs, norm->attributes, {n.result()});
  }

  ValueId fuse_activation(const NodeView& n, Builder& b) {
    for (const char* op : {"linear", "conv2d", "instance_norm", "normalize", "edge_conv"}) {
      auto before = sole(n.in(0), op);
      if (!before) continue;
      const NodeView m = view(*before);
      const bool is_product = ops::operator_of(*before).infer != nullptr;
      const bool has_cloud_bias = is_product && m.has(2) && m.type(2).is_per_sample();
      if (m.slope() != kNoActivation || has_cloud_bias || m.flag("pooled") ||
          (before->op == "edge_conv" && !m.has(2)))
        break;
      before->attributes["slope"] = n.slope();
      ops::Types types;
      if (!is_product) types = {n.result()};
      if (before->op == "normalize" && m.has(2))
        types = ops::with_mask(m, n.result(), m.size("channels"));
      b.layer = before->layer;
      return b.add(op, before->inputs, before->attributes, types);
    }
    return kAbsent;
  }

  /// A norm and an activation keep or reverse the order of values, so they need be applied only to
  /// the extremes of their input.
  ValueId fuse_maximum(const NodeView& n, Builder& b) {
    const auto edges = sole(n.in(0), "edge_conv");
    const bool over_edges = edges && view(*edges).has(2) && n.node.op == "max" &&
                            n.size("group") == view(*edges).size("k");
    const auto norm = over_edges ? edges : plain_norm(n.in(0), true);
    if (!norm || n.has(1) ||
        view(*norm).size("channels") != n.size(n.node.op == "max" ? "columns" : "channels"))
      return kAbsent;
    const ValueId coefficients = norm->inputs.back();
    const ValueId weight = maker(coefficients).inputs[0];
    const Attributes pooled =
        with(maker(coefficients).attributes, {{"slope", view(*norm).slope()}, {"pooled", true}});
    const ops::Types types{n.result(), b.type(n.out(1))};
    b.layer = norm->layer;
    const ValueId extremes =
        over_edges
            ? b.add("edge_max", {norm->inputs[0], weight, norm->inputs[1]}, norm->attributes, types)
            : b.add(n.node.op, {norm->inputs[0], weight}, n.node.attributes, types);
    return b.add("normalize", {extremes, coefficients}, pooled, {n.result()});
  }

  Graph& graph_;
  std::vector<int> uses_;
  std::map<ValueId, std::size_t> makers_;  ///< Among the first `indexed_` nodes.
  std::size_t indexed_ = 0;
  bool needs_fp32_ = false;
};

}  // namespace

Graph fuse(Graph graph) {
  Fuser fuser(graph);
  rewrite(graph, [&](const NodeView& n, Builder& b) { return fuser.replace(n, b); });
  // Idle dropouts go only now, so that what is fused, and so the rounding, is the same at any
  // probability.
  rewrite(graph, [](const NodeView& n, Builder& /*unused*/) {
    return n.node.op == "dropout" && n.real("probability") == 0 ? n.in(0) : kAbsent;
  });
  return prune(std::move(graph));
}

}  // namespace overspill::passes
