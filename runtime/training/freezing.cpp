#include "training/freezing.hpp"

#include <algorithm>

#include "io/names.hpp"

namespace overspill::training {

graph::Graph freeze(graph::Graph graph, const TrainerOptions& options) {
  std::vector<std::string> tensors;
  std::vector<std::string> trainable;
  bool any_left = false;
  for (graph::Parameter& parameter : graph.parameters) {
    tensors.push_back(parameter.name);
    if (!parameter.trainable) continue;
    trainable.push_back(parameter.name);
    parameter.trainable = !io::selects(options.frozen, parameter.name);
    any_left = any_left || parameter.trainable;
  }
  io::require_matches(options.redrawn, tensors, "tensor to start afresh");
  io::require_matches(options.frozen, trainable, "parameter to freeze");
  if (!any_left && !trainable.empty() && !options.evaluation_only) {
    throw std::invalid_argument(
        "every parameter is frozen, which leaves nothing to train; a pattern such as '!" +
        trainable.back().substr(0, trainable.back().rfind('.')) + "' takes a layer back out");
  }

  std::vector<std::string> norms;
  std::erase_if(graph.counters, [&](const std::string& counter) {
    const std::string& norm = norms.emplace_back(counter.substr(0, counter.rfind('.')));
    if (io::selects(options.frozen_statistics, norm)) graph.frozen_norms.insert(norm);
    return graph.frozen_norms.contains(norm);
  });
  io::require_matches(options.frozen_statistics, norms, "BatchNorm layer");
  return graph;
}

}  // namespace overspill::training
