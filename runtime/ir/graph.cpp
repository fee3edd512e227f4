#include "ir/graph.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace overspill::ir {

void check_size(const std::string& what, const Shape& shape, Index limit) {
  Index elements = 1;
  for (const Index size : shape) {
    if (size < 1) {
      throw std::invalid_argument(fmt::format("{} would be empty: {}", what, describe(shape)));
    }
    if (size > limit / elements) {
      throw std::invalid_argument(fmt::format("{} would be {}, past the limit of {} elements", what,
                                              describe(shape), limit));
    }
    elements *= size;
  }
}

Index element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies());
}

std::string describe(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

Shape channels_last(std::size_t rank) {
  Shape layout(rank);
  std::iota(layout.begin(), layout.end(), 0);
  std::rotate(layout.begin() + 1, layout.begin() + 2, layout.end());
  return layout;
}

Index Type::element_bytes() const {
  if (is_narrow()) return 2;
  return element == Element::u8 ? 1 : element == Element::i64 ? 8 : 4;
}

std::string Type::describe() const {
  return fmt::format("[{}B, {}]", shape[0] == 1 ? "" : std::to_string(shape[0]),
                     fmt::join(shape.begin() + 1, shape.end(), ", "));
}

std::vector<ValueId> Node::operands() const {
  std::vector<ValueId> all;
  for (const auto* list : {&inputs, &outputs, &updates})
    all.insert(all.end(), list->begin(), list->end());
  std::erase(all, kAbsent);
  return all;
}

ValueId Graph::add(Value value, const std::string& place) {
  if (value.role == Role::temporary || value.role == Role::input)
    check_size("one sample's tensor at " + place, value.type.shape);
  values.push_back(std::move(value));
  return values.size() - 1;
}

ValueId Graph::add_input(const std::string& name, Type type) {
  if (type.shape.size() < 2)
    throw std::invalid_argument(fmt::format("the input {} needs at least one axis", name));
  inputs.push_back(add({std::move(type), Role::input, inputs.size()}, name));
  input_names.push_back(name);
  return inputs.back();
}

ValueId Graph::declare(Parameter parameter, Element element) {
  constexpr Index kMostWeights = Index{1} << 36U;
  check_size(parameter.name, parameter.shape, kMostWeights);
  for (const Parameter& known : parameters) {
    if (known.name != parameter.name) continue;
    if (known.shape == parameter.shape) return known.value;
    throw std::invalid_argument(fmt::format("{} is used with two shapes, {} and {}", parameter.name,
                                            describe(known.shape), describe(parameter.shape)));
  }
  Type own{parameter.shape, element, Scope::batch};
  if (parameter.is_channels_last && own.shape.size() > 2)
    own.layout = channels_last(own.shape.size());
  parameter.value = add({own, Role::parameter, parameters.size()}, parameter.name);
  return parameters.emplace_back(std::move(parameter)).value;
}

std::vector<int> Graph::count_uses() const {
  std::vector<int> uses(values.size());
  if (output != kAbsent) ++uses[output];
  for (const Output& one : outputs) ++uses[one.value];
  for (const Node& node : nodes) {
    for (const ValueId id : node.inputs) {
      if (id != kAbsent) ++uses[id];
    }
  }
  return uses;
}

void check_structure(const Graph& graph) {
  std::vector<bool> exists;
  for (const Value& value : graph.values) {
    exists.push_back(value.role != Role::temporary && value.role < Role::loss);
  }
  const auto require = [&](ValueId id, bool expected, const std::string& user) {
    if (id == kAbsent || exists.at(id) == expected) return;
    throw std::logic_error(
        fmt::format("{} {} %{}", user, expected ? "comes before" : "makes a second", id));
  };
  for (const Node& node : graph.nodes) {
    for (const auto* read : {&node.inputs, &node.updates}) {
      for (const ValueId id : *read) require(id, true, node.op);
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId id = node.outputs[i];
      require(id, i + node.slab.adding >= node.outputs.size(), node.op);
      if (id != kAbsent) exists[id] = true;
    }
  }
  if (std::ranges::any_of(graph.nodes, [](const Node& node) { return node.slab.count > 1; }))
    return;  // The rest may exist only in pieces.
  require(graph.output, true, "the output");
  for (const Output& output : graph.outputs) require(output.value, true, "an output");
  for (const Gradient& gradient : graph.gradients) require(gradient.value, true, "a gradient");
}

}  // namespace overspill::ir
