#pragma once

#include "ir/graph.hpp"
#include "overspill/plan.hpp"

namespace overspill::training {

/// `graph`, with the parameters and statistics frozen that the options' patterns select.
ir::Graph freeze(ir::Graph graph, const TrainerOptions& options);

}  // namespace overspill::training
