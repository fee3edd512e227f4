#include "graph/host_layout.hpp"

#include <utility>

#include "scheduler/task_graph.hpp"

namespace overspill::graph {

HostLayout::HostLayout(const Graph& graph, Index batch, int moments) {
  const auto reserve = [&](Index elements) {
    return std::exchange(bytes, bytes + scheduler::aligned(elements * kernels::kFloatBytes));
  };
  for (const Parameter& parameter : graph.parameters) {
    auto& offsets = parameters.emplace_back(parameter.trainable ? 1 + moments : 1);
    for (std::size_t& offset : offsets) offset = reserve(element_count(parameter.shape));
    if (parameter.values.empty()) state_bytes = bytes;
  }
  const TensorType& output = graph.tensors[graph.output.value()].type;
  class_weights = reserve(output.channels());
  loss = reserve(1);
  logits = reserve(batch * graph.tensors[graph.result(false)].type.elements());

  const std::size_t first_bank = bytes;
  for (const std::size_t input : graph.inputs) {
    inputs.push_back(reserve(batch * graph.tensors[input].type.elements()));
  }
  labels = reserve(batch * output.rows());
  bank_bytes = bytes - first_bank;
  bytes += bank_bytes;
}

}  // namespace overspill::graph
