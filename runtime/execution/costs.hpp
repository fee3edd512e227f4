#pragma once

#include <string>

#include "execution/machines.hpp"
#include "passes/tiling.hpp"

namespace overspill::execution {

double task_flops(const passes::Program& program, const passes::Instance& instance);

/// Equal for tasks that do the same work, in this model or another.
std::string signature(const passes::Program& program, const passes::Instance& instance);

/// Returns whether every task's cost was a measured one.
bool assign_costs(passes::TiledProgram& tiled, const passes::Program& program,
                  const Machine& machine);

}  // namespace overspill::execution
