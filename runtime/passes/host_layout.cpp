#include "passes/host_layout.hpp"

#include <algorithm>
#include <utility>

#include "scheduler/task_graph.hpp"

namespace overspill::passes {

HostLayout::HostLayout(const Graph& graph, Index batch, int moments) {
  const auto reserve = [&](std::size_t size) {
    return std::exchange(bytes, bytes + scheduler::aligned(size));
  };
  const auto reserve_if = [&](bool is_needed, ValueId id) {
    return reserve(is_needed ? slot_bytes(graph.type(id), batch) : 0);
  };
  const bool trains = !graph.caller_owns_weights();
  for (const ir::Parameter& parameter : graph.parameters) {
    auto& offsets = parameters.emplace_back(trains && parameter.trainable ? 1 + moments : 1);
    for (std::size_t& offset : offsets) offset = reserve(graph.type(parameter.value).bytes());
    if (parameter.constant.empty()) state_bytes = bytes;
  }
  if (!graph.caller_owns_loss())
    class_weights = reserve(graph.type(graph.output).channels() * kernels::kFloatBytes);
  if (trains) {
    loss = reserve(2 * kernels::kFloatBytes);
    verdict = loss + kernels::kFloatBytes;
  }
  logits = reserve_if(trains, graph.evaluation_output);
  for (const ir::Output& output : graph.outputs) {
    outputs.push_back(reserve_if(true, output.value));
    output_gradients.push_back(reserve_if(output.takes_gradient, output.value));
  }
  for (const ValueId input : graph.inputs)
    input_gradients.push_back(reserve_if(graph.inputs_wanting_gradients.contains(input), input));

  const std::size_t first_bank = bytes;
  for (const ValueId input : graph.inputs) inputs.push_back(reserve_if(true, input));
  if (!graph.caller_owns_loss())
    labels = reserve(batch * graph.type(graph.output).rows() * kernels::kFloatBytes);
  bank_bytes = bytes - first_bank;
  if (trains) bytes += bank_bytes;
}

void HostLayout::write_constants(const Graph& graph, std::byte* host) const {
  for (std::size_t id = 0; id < graph.parameters.size(); ++id)
    std::ranges::copy(graph.parameters[id].constant, host + parameters[id][0]);
}

std::size_t HostLayout::offset_of(const ir::Value& value) const {
  return slot_of(value) + value.offset * value.type.element_bytes();
}

std::size_t HostLayout::slot_of(const ir::Value& value) const {
  using ir::Role;
  if (value.role == Role::temporary) return 0;
  if (value.role == Role::input) return inputs[value.index];
  if (value.role == Role::labels) return labels;
  if (value.role == Role::class_weights) return class_weights;
  if (value.role == Role::loss) return loss;
  if (value.role == Role::verdict) return verdict;
  if (value.role == Role::prediction) return logits;
  if (value.role == Role::output) return outputs[value.index];
  if (value.role == Role::output_gradient) return output_gradients[value.index];
  if (value.role == Role::input_gradient) return input_gradients[value.index];
  const int which = static_cast<int>(value.role) - static_cast<int>(Role::parameter);
  return parameters[value.index][which];
}

}  // namespace overspill::passes
