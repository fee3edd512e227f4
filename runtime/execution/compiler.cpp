#include "execution/compiler.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "scheduler/simulator.hpp"

namespace overspill {

std::string format_bytes(std::size_t bytes) {
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  std::size_t unit = 0;
  double size = static_cast<double>(bytes) / 1024;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  const int digits = size < 10 ? 2 : 1;
  const double scale = std::pow(10, digits);
  return fmt::format("{:.{}f} {}", std::ceil(size * scale) / scale, digits, kUnits[unit]);
}

namespace execution {
namespace {

using graph::Program;
using graph::TiledProgram;

/// Keeps planning within seconds and its memory within bounds.
constexpr Index kMostTasks = 500'000;

Index smallest_tile(const Program& program) {
  const auto nodes = static_cast<Index>(program.nodes.size());
  return kernels::ceil_div(program.batch, std::max<Index>(kMostTasks / nodes, 1));
}

TiledProgram tile_with_costs(const Program& program, Index tile, const Machine& machine) {
  TiledProgram tiled = graph::cut_into_tiles(program, program.batch, tile);
  assign_costs(tiled, program, machine);
  return tiled;
}

struct Floor {
  std::size_t bytes;
  const graph::Node* node;
};

/// The least device budget at a tile size. All full tiles are alike, so one tells.
Floor floor_at(const Program& program, Index tile) {
  const TiledProgram one = graph::cut_into_tiles(program, tile, tile);
  const scheduler::Bottleneck largest = scheduler::bottleneck(one.graph);
  return {largest.bytes, &program.nodes[one.instances[largest.task].node]};
}

/// The tile asked for, or else the smallest allowed: the one that sets the least budget.
Index tightest_tile(const Program& program, const Target& target) {
  const Index least = smallest_tile(program);
  const Index tile = std::min(target.tile.value_or(least), program.batch);
  if (tile < least) {
    throw std::invalid_argument(
        fmt::format("a tile of {} would cut the step into more than {} tasks; use {} or more", tile,
                    kMostTasks, least));
  }
  if (tile > graph::largest_tile(program)) {
    throw std::invalid_argument(
        fmt::format("a tile of {} would hold a tensor of 2^31 elements or more; the limit is {}",
                    tile, graph::largest_tile(program)));
  }
  return tile;
}

void require_device_budget(const Program& program, const Target& target) {
  const Index tile = tightest_tile(program, target);
  const Floor floor = floor_at(program, tile);
  if (floor.bytes <= target.device_budget) return;
  throw BudgetError(
      fmt::format(
          "a device budget of {}{} is too small. The least that works is {} ({} bytes), set "
          "by '{}' at {} with a tile of {}",
          format_bytes(target.device_budget),
          target.budget_is_all_there_is ? ", which is all that is free," : "",
          format_bytes(floor.bytes), floor.bytes, floor.node->name, floor.node->layer, tile),
      BudgetError::Memory::device, floor.bytes);
}

/// Halves the tile while that is predicted to pay. Only the device budget and the reference costs
/// have a say, so the same command gets the same rounding on every run.
Index choose_tile(const Program& program, const Target& target) {
  const Index least = smallest_tile(program);
  const Machine& machine = target.reference;
  const auto halve = [&](Index tile) { return smaller_tile(program, tile); };
  Index tile = program.batch;
  while (tile > least && tile > graph::largest_tile(program)) tile = halve(tile);
  const TiledProgram whole = tile_with_costs(program, tile, machine);
  if (scheduler::plan_in_core(whole.graph, machine.link).device_bytes <= target.device_budget) {
    return tile;
  }

  // A task that fills most of the budget leaves no room for copies to overlap it.
  while (tile > least && floor_at(program, tile).bytes > target.device_budget / 2)
    tile = halve(tile);
  const auto seconds_at = [&](Index size) {
    const TiledProgram tiled = tile_with_costs(program, size, machine);
    return scheduler::estimate_seconds(
        tiled.graph, {.device_bytes = target.device_budget, .link = machine.link});
  };
  constexpr double kWorthwhile = 0.98;
  for (double best = tile > least ? seconds_at(tile) : 0; tile > least; tile = halve(tile)) {
    const double seconds = seconds_at(halve(tile));
    if (seconds > kWorthwhile * best) break;
    best = seconds;
  }
  return tile;
}

}  // namespace

Index smaller_tile(const Program& program, Index tile) {
  return std::max(kernels::ceil_div(tile, 2), smallest_tile(program));
}

CompiledStep compile(Program program, const Target& target) {
  require_device_budget(program, target);
  const Index tile = target.tile ? tightest_tile(program, target) : choose_tile(program, target);
  TiledProgram tiled = tile_with_costs(program, tile, target.machine);
  scheduler::Plan plan = scheduler::make_plan(
      tiled.graph,
      {target.device_budget, target.host_budget, target.machine.link, target.strategy});
  return {std::move(program), std::move(tiled), tile, std::move(plan)};
}

PlanSummary summarize(const CompiledStep& step, const Target& target) {
  const scheduler::Link& link = target.machine.link;
  const scheduler::TaskGraph& tasks = step.tiled.graph;
  const scheduler::Prediction prediction = scheduler::simulate(tasks, step.plan, link);
  const TiledProgram whole =
      tile_with_costs(step.program, target.tile ? step.tile : step.program.batch, target.machine);
  const scheduler::Plan in_core = scheduler::plan_in_core(whole.graph, link);
  double flops = 0;
  for (const auto& instance : step.tiled.instances) flops += task_flops(step.program, instance);
  return {.device_bytes = step.plan.device_bytes,
          .host_bytes = step.plan.host_bytes,
          .peak_live_bytes = step.plan.peak_live_bytes,
          .in_core_bytes = in_core.device_bytes,
          .minimum_device_bytes = floor_at(step.program, tightest_tile(step.program, target)).bytes,
          .tile = step.tile,
          .tasks = tasks.tasks.size(),
          .recomputed_tasks = prediction.recomputed_tasks,
          .upload_bytes = prediction.upload_bytes,
          .download_bytes = prediction.download_bytes,
          .step_flops = flops,
          .predicted_seconds = prediction.seconds,
          .in_core_seconds = scheduler::simulate(whole.graph, in_core, link).seconds,
          .lower_bound_seconds = scheduler::lower_bound_seconds(tasks, link),
          .costs = target.machine.name};
}

}  // namespace execution
}  // namespace overspill
