#pragma once

#include <string>

#include "graph/tiling.hpp"

namespace overspill::execution {

/// A roofline: a task takes its launch plus the longer of its arithmetic and its memory traffic.
struct Machine {
  std::string name;
  double flops_per_second = 0;
  double bytes_per_second = 0;
  double launch_seconds = 0;  ///< Without it, tiny tiles would look free.
  scheduler::Link link;
};

/// Fixed figures for each back end. The tile is chosen with these, so that runs repeat.
Machine reference_machine(bool cuda);

double task_flops(const graph::Program& program, const graph::Instance& instance);

void assign_costs(graph::TiledProgram& tiled, const graph::Program& program,
                  const Machine& machine);

}  // namespace overspill::execution
