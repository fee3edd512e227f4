#pragma once

#include "training/step_plans.hpp"

namespace overspill::training {

/// Has the device choose how each convolution of the plans is to run, at every size of tile.
void prepare_convolutions(devices::Device& device, const StepPlans& plans);

/// Plans for training. A card loads each kernel into its memory at the first launch, so a plan that
/// nearly fills it has its kernels run first. If too little is free then, the selection's budget is
/// lowered to that, and the plan is made again.
std::shared_ptr<StepPlans> plan_beside_kernels(const Model& model, const TrainerOptions& options,
                                               devices::Selection& selection, Timing timing);

}  // namespace overspill::training
