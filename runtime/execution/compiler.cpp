#include "execution/compiler.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

namespace overspill::execution {
namespace {

using passes::Program;
using passes::TiledProgram;

/// Keeps planning within seconds and its memory within bounds.
constexpr Index kMostTasks = 500'000;

Index smallest_tile(const Program& program) {
  const auto nodes = static_cast<Index>(program.graph->nodes.size());
  const Index least = kernels::ceil_div(program.batch, std::max<Index>(kMostTasks / nodes, 1));
  if (least <= program.group) return least;
  throw std::invalid_argument(fmt::format(
      "BatchNorm groups of {} would cut the step into more than {} tasks; use {} or more",
      program.group, kMostTasks, least));
}

TiledProgram tile_with_costs(const Program& program, Index tile, const Machine& machine,
                             passes::Order order = passes::Order::mixed) {
  TiledProgram tiled = passes::cut_into_tiles(program, program.batch, tile, order);
  assign_costs(tiled, program, machine);
  for (std::size_t id = 0; id < tiled.instances.size(); ++id)
    tiled.graph.tasks[id].tile = tiled.instances[id].first_sample / tile;
  return tiled;
}

struct Floor {
  std::size_t bytes;
  const ir::Node* node;
};

/// The least device budget at a tile size. All full tiles are alike, so one tells.
Floor floor_at(const Program& program, Index tile) {
  const TiledProgram one = passes::cut_into_tiles(program, tile, tile);
  const scheduler::Bottleneck largest = scheduler::bottleneck(one.graph);
  return {largest.bytes, &one.instances[largest.task].in(program).node};
}

/// The tile asked for, or else the smallest allowed: the one that sets the least budget.
Index tightest_tile(const Program& program, const Target& target) {
  const Index least = smallest_tile(program);
  const Index tile = std::min(target.tile.value_or(least), program.group);
  if (tile < least) {
    throw std::invalid_argument(
        fmt::format("a tile of {} would cut the step into more than {} tasks; use {} or more", tile,
                    kMostTasks, least));
  }
  if (tile > passes::largest_tile(program)) {
    throw std::invalid_argument(
        fmt::format("a tile of {} would hold a tensor of 2^31 elements or more; the limit is {}",
                    tile, passes::largest_tile(program)));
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
          format_bytes(floor.bytes), floor.bytes, floor.node->op, floor.node->layer, tile),
      BudgetError::Memory::device, floor.bytes);
}

/// A choice must be predicted to gain this much to displace an earlier, simpler one.
constexpr double kWorthwhile = 0.995;

struct Arrangement {
  TiledProgram tiled;
  double seconds = std::numeric_limits<double>::infinity();
};

/// The order of tasks that is predicted to be fastest at one tile size. Another order is tried only
/// where weights are heavy enough to make it matter. If there is no other, the time is left out
/// unless it is `wanted`.
Arrangement best_order(const Program& program, Index tile, const Machine& machine,
                       const scheduler::Request& request, const PlanCache& cache, bool wanted) {
  Arrangement best{tile_with_costs(program, tile, machine)};
  std::size_t state_bytes = 0;
  for (const scheduler::Value& value : best.tiled.graph.values) {
    state_bytes += value.role == scheduler::Role::state ? value.bytes : 0;
  }
  const bool matters = tile < program.group && state_bytes > request.device_bytes / 4;
  if (matters || wanted) best.seconds = cache.estimate_seconds(best.tiled.graph, request);
  if (!matters) return best;
  const std::vector<scheduler::TaskId> mixed = best.tiled.graph.barriers;
  for (const passes::Order order : {passes::Order::by_tile, passes::Order::by_layer}) {
    TiledProgram other = tile_with_costs(program, tile, machine, order);
    if (other.graph.barriers == mixed) continue;
    const double seconds = cache.estimate_seconds(other.graph, request);
    if (seconds < kWorthwhile * best.seconds) best = {std::move(other), seconds};
  }
  return best;
}

/// Halves the tile while that is predicted to pay. Only the device budget and the reference costs
/// have a say, so the same command gets the same rounding on every run.
Index choose_tile(const Program& program, const Target& target) {
  const Index least = smallest_tile(program);
  const Machine& machine = target.reference;
  const scheduler::Request request{.device_bytes = target.device_budget, .link = machine.link};
  Index tile = program.group;
  while (tile > least && tile > passes::largest_tile(program)) tile = smaller_tile(program, tile);
  if (scheduler::fits_in_core(tile_with_costs(program, tile, machine).graph, request)) return tile;

  // A task that fills most of the budget leaves no room for copies to overlap it. But where
  // weights set its size, smaller tiles would not help.
  const std::size_t least_floor = floor_at(program, least).bytes;
  const std::size_t roomy =
      std::clamp(least_floor + least_floor / 2, target.device_budget / 3, target.device_budget);
  const auto is_roomy = [&](const Floor& floor) {
    // On a card about half of a convolution is workspace, which no copy has to fill or to empty.
    const bool is_doubled =
        program.graph->hardware != ir::Hardware::cpu && floor.node->op.starts_with("conv2d");
    return floor.bytes <= (is_doubled ? std::min(2 * roomy, target.device_budget) : roomy);
  };
  while (tile > least && !is_roomy(floor_at(program, tile))) tile = smaller_tile(program, tile);
  const auto seconds_at = [&](Index size) {
    return best_order(program, size, machine, request, target.cache, true).seconds;
  };
  for (double best = tile > least ? seconds_at(tile) : 0; tile > least;) {
    const double seconds = seconds_at(smaller_tile(program, tile));
    if (seconds > kWorthwhile * best) break;
    best = seconds;
    tile = smaller_tile(program, tile);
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
  scheduler::Plan plan;
  if (scheduler::fits_in_core(tiled.graph, target.request())) {
    plan = scheduler::plan_in_core(tiled.graph, target.machine.link);
  } else {
    tiled = best_order(program, tile, target.machine, target.request(), target.cache, false).tiled;
    plan = target.cache.make_plan(tiled.graph, target.request());
  }
  return {std::move(program), std::move(tiled), tile, std::move(plan)};
}

std::size_t least_device_bytes(const Program& program, const Target& target) {
  return floor_at(program, tightest_tile(program, target)).bytes;
}

}  // namespace overspill::execution
