#include "training/freezing.hpp"

#include <algorithm>

#include "io/names.hpp"
#include "ops/shared.hpp"

namespace overspill::training {

ir::Graph freeze(ir::Graph graph, const TrainerOptions& options) {
  std::vector<std::string> tensors;
  std::vector<std::string> trainable;
  bool any_left = false;
  for (ir::Parameter& parameter : graph.parameters) {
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
  for (ir::Node& node : graph.nodes) {
    const ops::NodeView n(graph, node);
    if (node.op == "batch_norm" && n.flag("measured"))
      node.attributes["measured"] =
          !io::selects(options.frozen_statistics, norms.emplace_back(ops::norm_name(n)));
  }
  io::require_matches(options.frozen_statistics, norms, "BatchNorm layer");
  return graph;
}

}  // namespace overspill::training
