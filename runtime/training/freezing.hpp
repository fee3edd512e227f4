#pragma once

#include "graph/graph.hpp"
#include "overspill/plan.hpp"

namespace overspill::training {

/// `graph`, with the parameters and statistics frozen that the options' patterns select.
graph::Graph freeze(graph::Graph graph, const TrainerOptions& options);

}  // namespace overspill::training
