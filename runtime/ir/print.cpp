#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "ir/graph.hpp"

namespace overspill::ir {
namespace {

std::string name_of(ValueId id) { return id == kAbsent ? "_" : fmt::format("%{}", id); }

std::string declaration(const Graph& graph, ValueId id) {
  constexpr std::array kScopes{"", " per group", " per batch"};
  if (id == kAbsent) return name_of(id);
  const Type& type = graph.type(id);
  return fmt::format("%{}: {}{}{}{}", id,
                     type.is_narrow() ? kStorageNames.at(static_cast<int>(type.storage))
                                      : kElementNames.at(static_cast<int>(type.element)),
                     describe(type.shape),
                     std::is_sorted(type.layout.begin(), type.layout.end())
                         ? ""
                         : " layout " + describe(type.layout),
                     kScopes.at(static_cast<int>(type.scope)));
}

std::string origin(const Graph& graph, const Value& value) {
  if (value.role == Role::input) return "input " + graph.input_names[value.index];
  if (value.role == Role::labels) return "labels";
  if (value.role == Role::class_weights) return "class weights";
  const Parameter& parameter = graph.parameters[value.index];
  const bool is_slice = value.type.elements() < element_count(parameter.shape);
  return fmt::format("{} {}{}",
                     value.role == Role::first_moment    ? "first moment of"
                     : value.role == Role::second_moment ? "second moment of"
                                                         : "parameter",
                     parameter.name, is_slice ? fmt::format(" from {}", value.offset) : "");
}

std::string call(const Node& node) {
  std::vector<std::string> arguments;
  for (const ValueId id : node.inputs) arguments.push_back(name_of(id));
  for (const auto& [key, attribute] : node.attributes) {
    if (const auto* real = std::get_if<double>(&attribute)) {  // As the kernels take it.
      arguments.push_back(fmt::format("{}={}", key, static_cast<float>(*real)));
      continue;
    }
    arguments.push_back(
        key + "=" + std::visit([](const auto& one) { return fmt::format("{}", one); }, attribute));
  }
  std::string text = fmt::format("{}({})", node.op, fmt::join(arguments, ", "));
  if (node.slab.count > 1)
    text += fmt::format(" on slab {} of {}", node.slab.number + 1, node.slab.count);
  if (node.needs_fp32) text += " in fp32";
  for (const ValueId id : node.updates) text += " updates " + name_of(id);
  return text;
}

}  // namespace

std::string print(const Graph& graph) {
  std::string text;
  std::set<ValueId> shown;
  for (const Node& node : graph.nodes) {
    std::vector<std::string> outputs;
    for (const ValueId id : node.outputs) {
      outputs.push_back(declaration(graph, id));
      shown.insert(id);
    }
    for (const ValueId id : node.operands()) {
      if (shown.insert(id).second)
        text += fmt::format("{} = {}\n", declaration(graph, id), origin(graph, graph.values[id]));
    }
    text += fmt::format("{}{}{}  # {}\n", fmt::join(outputs, ", "), outputs.empty() ? "" : " = ",
                        call(node), node.layer);
  }
  if (graph.output != kAbsent) text += fmt::format("output {}\n", name_of(graph.output));
  for (const Output& output : graph.outputs)
    text += fmt::format("output {} to the caller\n", name_of(output.value));
  for (const Gradient& gradient : graph.gradients)
    text += fmt::format("gradient of {} is {}\n", name_of(gradient.of), name_of(gradient.value));
  return text;
}

}  // namespace overspill::ir
