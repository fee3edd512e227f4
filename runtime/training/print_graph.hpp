#pragma once

#include "overspill/plan.hpp"

namespace overspill::training {

/// The graph of a training step as it is after a pass. Throws if there is none of that name.
std::string print_graph(const Model& model, const TrainerOptions& options, const std::string& pass);

}  // namespace overspill::training
