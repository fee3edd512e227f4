// The part of `diagnose` that is about training on several devices.
#pragma once

#include "overspill/plan.hpp"
#include "training/json.hpp"

namespace overspill::training {

/// Adds "mpi" and "shared_memory_bytes" to a diagnosis, and any problems.
void examine_mpi(Json& diagnosis);

/// For one of mpirun's ranks: joins the team as training would, and runs a small
/// all-reduce. Adds "ranks", and any problem.
void examine_team(const TrainerOptions& options, Json& diagnosis);

}  // namespace overspill::training
