#include "ops/operator.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace overspill::ops {
namespace {

Index within(const NodeView& n, std::string_view key, Index value, Index least, Index most) {
  if (value < least || value > most) n.refuse(fmt::format("has a bad '{}'", key));
  return value;
}

const Shape& all_within(const NodeView& n, std::string_view key, const Shape& values, Index least,
                        Index most) {
  for (const Index value : values) within(n, key, value, least, most);
  return values;
}

}  // namespace

void NodeView::refuse(const std::string& problem) const {
  throw std::invalid_argument(fmt::format("{:.100} at {:.200} {}", node.op, node.layer, problem));
}

template <class Wanted>
const Wanted& NodeView::attribute(std::string_view key) const {
  const auto found = node.attributes.find(key);
  if (found == node.attributes.end() || !std::holds_alternative<Wanted>(found->second))
    refuse(fmt::format("has a bad '{}'", key));
  return std::get<Wanted>(found->second);
}

Index NodeView::integer(std::string_view key) const { return attribute<Index>(key); }

Index NodeView::size(std::string_view key, Index least) const {
  return within(*this, key, integer(key), least, ir::kMostElements);
}

const Shape& NodeView::sizes(std::string_view key, Index least) const {
  return all_within(*this, key, attribute<Shape>(key), least, ir::kMostElements);
}

Index NodeView::extent(std::string_view key, Index least) const {
  return within(*this, key, integer(key), least, ir::kMostUncutElements);
}

const Shape& NodeView::extents(std::string_view key, Index least) const {
  return all_within(*this, key, attribute<Shape>(key), least, ir::kMostUncutElements);
}

float NodeView::real(std::string_view key) const {
  const auto found = node.attributes.find(key);
  if (found != node.attributes.end() && std::holds_alternative<Index>(found->second))
    return static_cast<float>(integer(key));
  return static_cast<float>(attribute<double>(key));
}

bool NodeView::flag(std::string_view key) const {
  return node.attributes.contains(key) && attribute<bool>(key);
}

int NodeView::choice(std::string_view key, std::initializer_list<std::string_view> names) const {
  const auto* found = std::find(names.begin(), names.end(), attribute<std::string>(key));
  if (found == names.end()) refuse(fmt::format("has an unknown '{}'", key));
  return static_cast<int>(found - names.begin());
}

float NodeView::slope() const {
  return node.attributes.contains("slope") ? real("slope") : static_cast<float>(kNoActivation);
}

Index NodeView::product(const Shape& factors) const {
  Index result = 1;
  for (const Index factor : factors) {
    require(factor >= 1 && factor <= ir::kMostUncutElements / result,
            "would hold no elements, or over 2^40 for one sample");
    result *= factor;
  }
  return result;
}

const Type& NodeView::type(std::size_t input) const {
  require(has(input), "has too few operands");
  return graph.type(in(input));
}

Index NodeView::units(std::size_t input, int accepts, Index unit) const {
  const Type& own = type(input);
  const int element = own.element == Element::i64   ? kInt64
                      : own.element == Element::i32 ? kInt32
                      : own.element == Element::u8  ? 0
                                                    : kFloats;
  require(
      (accepts & element) != 0 && (accepts & (own.is_per_sample() ? kPerSample : kPerBatch)) != 0,
      "has an operand of the wrong kind");
  require(own.elements() % unit == 0, "has an operand of the wrong size");
  return own.elements() / unit;
}

void NodeView::expect(std::size_t input, int accepts, const Shape& shape) const {
  Index left = units(input, accepts);  // A weight may be past the size of other tensors.
  for (const Index size : shape) left = size > 0 && left % size == 0 ? left / size : 0;
  require(left == 1, "has an operand of the wrong size");
}

std::byte* Launch::address(ValueId id) const {
  std::size_t position = 0;
  for (const auto* list : {&node.inputs, &node.outputs, &node.updates}) {
    for (const ValueId operand : *list) {
      if (operand == kAbsent) continue;
      if (operand == id) return addresses[position];
      ++position;
    }
  }
  return nullptr;
}

kernels::MutableReals Launch::reals(ValueId id) const {
  return id == kAbsent ? kernels::MutableReals()
                       : kernels::MutableReals(address(id), format_of(graph.type(id)));
}

std::byte* Launch::plain_address(ValueId id) const {
  if (id != kAbsent && graph.type(id).is_narrow())
    throw std::logic_error(node.op + " cannot take 16 bits");
  return address(id);
}

Casting any_format(const NodeView& /*n*/) { return {}; }
Casting product_format(const NodeView& n) { return {Casting::Results::narrow, {n.in(2)}, true}; }

Values Builder::add_all(std::string op, Values inputs, Attributes attributes, Types types) {
  while (!inputs.empty() && inputs.back() == kAbsent) inputs.pop_back();
  ir::Node node{std::move(op), std::move(attributes), std::move(inputs), {}, {}, layer, is_forward,
                needs_fp32};
  if (types.empty()) types = operator_of(node).infer({graph, node});
  for (Type& type : types) node.outputs.push_back(graph.add({std::move(type)}, layer));
  return graph.nodes.emplace_back(std::move(node)).outputs;
}

void Builder::add_maker(std::string op, Values inputs, Attributes attributes, Values outputs) {
  while (!inputs.empty() && inputs.back() == kAbsent) inputs.pop_back();
  graph.nodes.push_back({std::move(op),
                         std::move(attributes),
                         std::move(inputs),
                         std::move(outputs),
                         {},
                         layer,
                         is_forward,
                         needs_fp32});
}

void Builder::shape_last(const Shape& shape, const Shape& layout) {
  const NodeView n(graph, graph.nodes.back());
  Shape axes(layout.empty() ? 0 : shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  ir::check_size("one sample's tensor at " + layer, shape);
  n.require(ir::element_count(shape) == n.result().elements(), "has an output of the wrong size");
  n.require(std::ranges::is_permutation(axes, layout), "has a bad layout");
  graph.values[n.out()].type.shape = shape;
  graph.values[n.out()].type.layout = layout;
}

void Builder::add_update(std::string op, Values inputs, Attributes attributes, Values updates) {
  while (!inputs.empty() && inputs.back() == kAbsent) inputs.pop_back();
  graph.nodes.push_back({std::move(op),
                         std::move(attributes),
                         std::move(inputs),
                         {},
                         std::move(updates),
                         layer,
                         is_forward});
}

const Operator& operator_of(const ir::Node& node) {
  const Operator* found = find_operator(node.op);
  if (found == nullptr) throw std::logic_error("there is no operator " + node.op);
  return *found;
}

void check(const ir::Graph& graph) {
  ir::check_structure(graph);
  for (const ir::Node& node : graph.nodes) {
    const Operator& op = operator_of(node);
    const NodeView view(graph, node);
    const Types types = op.infer != nullptr ? op.infer(view) : Types();
    for (std::size_t i = 0; i < types.size(); ++i) {
      if (i > 0 && view.out(i) == kAbsent && op.has_optional_mask) continue;
      const Type& own = graph.type(node.outputs.at(i));
      view.require(own.elements() == types[i].elements() && own.element == types[i].element &&
                       own.scope == types[i].scope,
                   "has an output of the wrong size or kind");
    }
  }
}

Attributes with(const Attributes& attributes, Attributes more) {
  more.insert(attributes.begin(), attributes.end());
  return more;
}

}  // namespace overspill::ops
