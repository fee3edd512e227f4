#pragma once

#include <string>

#include "execution/machines.hpp"
#include "graph/tiling.hpp"

namespace overspill::execution {

double task_flops(const graph::Program& program, const graph::Instance& instance);

/// Equal for tasks that do the same work, in this model or another.
std::string signature(const graph::Program& program, const graph::Instance& instance);

/// Returns whether every task's cost was a measured one.
bool assign_costs(graph::TiledProgram& tiled, const graph::Program& program,
                  const Machine& machine);

}  // namespace overspill::execution
