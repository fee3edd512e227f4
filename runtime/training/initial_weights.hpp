#pragma once

#include "overspill/plan.hpp"
#include "training/state_dict.hpp"

namespace overspill::training {

/// Draws the weights, or reads them from the options' file under any of the names that
/// docs/formats.md lists.
void set_initial_weights(StateDict& state, const ir::Graph& graph, const TrainerOptions& options);

}  // namespace overspill::training
