// It finds attention by its nodes, so a model may write it out or call PyTorch's function: a
// product, a scale, masks, a softmax, dropout and another product.
#include <algorithm>
#include <array>

#include "ops/chain.hpp"
#include "passes/passes.hpp"

namespace overspill::passes {
namespace {

using ops::Attributes;
using ops::ChainOperand;

/// A mask's strides along [heads, queries, keys], if it follows or repeats each axis as a whole.
std::optional<Shape> strides_of(const ChainOperand& mask, const std::array<Index, 3>& sizes) {
  Shape strides(3);
  std::size_t passed = 0;
  Index distance = 1;
  Index stride = 1;
  for (std::size_t axis = 3; axis-- > 0; distance *= sizes.at(axis)) {
    if (passed < mask.turns.size() && mask.turns[passed] == distance) ++passed;
    if (passed % 2 == 1) continue;
    strides[axis] = stride;
    stride *= sizes.at(axis);
  }
  return passed == mask.turns.size() ? std::optional(strides) : std::nullopt;
}

/// Whether a `gather` only makes its input's two outer axes change places.
bool swaps_axes(const NodeView& gather, Index outer, Index middle, Index width) {
  const ops::View view = ops::View{gather.sizes("sizes"), gather.sizes("strides", 0)}.merged();
  const ops::View swap = ops::View::of({outer, middle, width}, {1, 0, 2}).merged();
  return view.sizes == swap.sizes && view.strides == swap.strides &&
         gather.type(0).is_per_sample() && gather.type(0).elements() == outer * middle * width;
}

class Finder {
 public:
  explicit Finder(Graph& graph) : graph_(graph), uses_(graph.count_uses()) {
    for (const ValueId id : values_wanting_gradients(graph)) learned_.insert(id);
  }

  ValueId replace(const NodeView& n, Builder& b) {
    for (; indexed_ < graph_.nodes.size(); ++indexed_) index(graph_.nodes[indexed_]);
    const ValueId fused = n.node.op == "matmul" && n.result().is_per_sample() ? fuse(n, b)
                          : n.node.op == "gather" ? interleave_output(n, b)
                                                  : kAbsent;
    if (fused == kAbsent) return kAbsent;
    uses_.resize(graph_.values.size());
    uses_[fused] = uses_[n.out()];
    return fused;
  }

 private:
  /// What lies between the two products.
  struct Middle {
    Values masks;
    Shape mask_numbers;
    double scale = 1;
    ir::Node product;
  };

  void index(const ir::Node& node) {
    const bool learns =
        !NodeView(graph_, node).flag("detached") &&
        std::ranges::any_of(node.inputs, [&](ValueId id) { return learned_.contains(id); });
    for (const ValueId id : node.outputs) {
      makers_[id] = indexed_;
      if (learns && graph_.type(id).element == ir::Element::f32) learned_.insert(id);
    }
  }

  /// A copy of the value's maker, if it is of this operator, or of any, and nothing else reads it.
  [[nodiscard]] std::optional<ir::Node> sole(ValueId id, std::string_view op = {}) const {
    if (!makers_.contains(id) || uses_[id] != 1) return std::nullopt;
    const ir::Node& node = graph_.nodes[makers_.at(id)];
    return op.empty() || node.op == op ? std::optional(node) : std::nullopt;
  }

  [[nodiscard]] NodeView view(const ir::Node& node) const { return {graph_, node}; }

  /// Goes back from the softmax's input. A mask that needs a gradient would need one as large as
  /// the scores, so then there is nothing to gain.
  [[nodiscard]] std::optional<Middle> trace_scores(ValueId scores,
                                                   const std::array<Index, 3>& sizes) const {
    Middle middle;
    for (bool is_scaled = false;;) {
      const auto maker = sole(scores);
      if (!maker || view(*maker).flag("detached")) return std::nullopt;
      if (maker->op == "matmul" && view(*maker).result().is_per_sample()) {
        middle.product = *maker;
        return middle;
      }
      const auto step = ops::as_step(view(*maker));
      if (!step) return std::nullopt;
      std::vector<ChainOperand> operands = step->operands;
      if (step->function == "add" &&
          (!operands[0].is_dense() || learned_.contains(operands[1].value)))
        std::swap(operands[0], operands[1]);
      if (!operands[0].is_dense()) return std::nullopt;
      scores = operands[0].value;
      if (step->function == "affine" && step->b == 0) {
        middle.scale *= step->a;
        is_scaled = is_scaled || step->a != 1;
        continue;
      }
      const auto strides = strides_of(operands.back(), sizes);
      if ((step->function != "add" && step->function != "keep") || is_scaled || !strides ||
          learned_.contains(operands[1].value) ||
          middle.masks.size() == kernels::Attention::kMostMasks)
        return std::nullopt;
      middle.masks.insert(middle.masks.begin(), operands[1].value);
      middle.mask_numbers.insert(
          middle.mask_numbers.begin(),
          {step->function == "keep" ? 1 : 0, (*strides)[0], (*strides)[1], (*strides)[2]});
    }
  }

  /// An operand as [heads, rows, width], or else as [rows, heads, width], which is noted.
  ValueId by_rows(ValueId x, bool is_transposed, const Shape& sizes, Shape& interleaved,
                  Builder& b) const {
    const auto gather = is_transposed ? std::nullopt : sole(x, "gather");
    const bool swaps = gather && swaps_axes(view(*gather), sizes[0], sizes[1], sizes[2]);
    interleaved.push_back(swaps ? 1 : 0);
    if (swaps) return gather->inputs[0];
    return is_transposed ? ops::add_gather(b, x, ops::View::of(sizes, {0, 2, 1})) : x;
  }

  ValueId fuse(const NodeView& n, Builder& b) {
    const Index heads = n.size("batch");
    const Index queries = n.size("m");
    const Index keys = n.size("k");
    const auto dropout = sole(n.in(0), "dropout");
    const auto softmax = sole(dropout ? dropout->inputs[0] : n.in(0), "normalize_rows");
    if (n.flag("transpose_first") || !softmax ||
        (dropout && view(*dropout).size("positions") != 1) ||
        std::get<std::string>(softmax->attributes.at("function")) != "softmax" ||
        view(*softmax).size("columns") != keys)
      return kAbsent;
    const auto middle = trace_scores(softmax->inputs[0], {heads, queries, keys});
    if (!middle) return kAbsent;
    const NodeView first = view(middle->product);
    if (first.size("m") != queries || first.size("n") != keys) return kAbsent;
    b.needs_fp32 |= first.node.needs_fp32;
    const Index width = first.size("k");
    Shape interleaved;
    Values inputs{
        by_rows(first.in(0), first.flag("transpose_first"), {heads, queries, width}, interleaved,
                b),
        by_rows(first.in(1), !first.flag("transpose_second"), {heads, keys, width}, interleaved, b),
        by_rows(n.in(1), n.flag("transpose_second"), {heads, keys, n.size("n")}, interleaved, b)};
    interleaved.push_back(0);
    inputs.insert(inputs.end(), middle->masks.begin(), middle->masks.end());
    return b.add("attention", inputs,
                 {{"heads", heads},
                  {"queries", queries},
                  {"keys", keys},
                  {"width", width},
                  {"value_width", n.size("n")},
                  {"scale", middle->scale},
                  {"interleaved", interleaved},
                  {"masks", middle->mask_numbers},
                  {"probability", dropout ? view(*dropout).real("probability") : 0},
                  {"key", dropout ? view(*dropout).size("key", 0) : 0}},
                 {n.result(), {{heads, queries, 2}}});
  }

  ValueId interleave_output(const NodeView& n, Builder& b) {
    auto attention = sole(n.in(0), "attention");
    if (!attention) return kAbsent;
    const NodeView a = view(*attention);
    Index& is_interleaved = std::get<Shape>(attention->attributes.at("interleaved")).back();
    if (is_interleaved != 0 ||
        !swaps_axes(n, a.size("queries"), a.size("heads"), a.size("value_width")))
      return kAbsent;
    is_interleaved = 1;
    b.act_for(*attention);
    return b.add("attention", attention->inputs, attention->attributes,
                 {n.result(), b.type(a.out(1))});
  }

  Graph& graph_;
  std::vector<int> uses_;
  std::set<ValueId> learned_;              ///< The values that want a gradient.
  std::map<ValueId, std::size_t> makers_;  ///< Among the first `indexed_` nodes.
  std::size_t indexed_ = 0;
};

}  // namespace

Graph fuse_attention(Graph graph) {
  Finder finder(graph);
  rewrite(graph, [&](const NodeView& n, Builder& b) { return finder.replace(n, b); });
  return prune(std::move(graph));
}

}  // namespace overspill::passes
