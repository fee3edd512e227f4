#include "passes/host_layout.hpp"

#include <utility>

#include "scheduler/task_graph.hpp"

namespace overspill::passes {

HostLayout::HostLayout(const Graph& graph, Index batch, int moments) {
  const auto reserve = [&](Index size) {
    return std::exchange(bytes, bytes + scheduler::aligned(size));
  };
  for (const ir::Parameter& parameter : graph.parameters) {
    auto& offsets = parameters.emplace_back(parameter.trainable ? 1 + moments : 1);
    for (std::size_t& offset : offsets) offset = reserve(graph.type(parameter.value).bytes());
    if (parameter.constant.empty()) state_bytes = bytes;
  }
  const ir::Type& output = graph.type(graph.output);
  class_weights = reserve(output.channels() * kernels::kFloatBytes);
  loss = reserve(kernels::kFloatBytes);
  logits = reserve(batch * graph.type(graph.evaluation_output).bytes());

  const std::size_t first_bank = bytes;
  for (const ValueId input : graph.inputs)
    inputs.push_back(reserve(batch * graph.type(input).bytes()));
  labels = reserve(batch * output.rows() * kernels::kFloatBytes);
  bank_bytes = bytes - first_bank;
  bytes += bank_bytes;
}

std::size_t HostLayout::offset_of(const ir::Value& value) const {
  using ir::Role;
  if (value.role == Role::temporary) return 0;
  if (value.role == Role::input) return inputs[value.index];
  if (value.role == Role::labels) return labels;
  if (value.role == Role::class_weights) return class_weights;
  if (value.role == Role::loss) return loss;
  if (value.role == Role::prediction) return logits;
  const int which = static_cast<int>(value.role) - static_cast<int>(Role::parameter);
  return parameters[value.index][which] + value.offset * value.type.element_bytes();
}

}  // namespace overspill::passes
