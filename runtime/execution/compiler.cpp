#include "execution/compiler.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

namespace overspill::execution {
namespace {

using passes::Program;
using passes::TiledProgram;

Index smallest_tile(const Program& program) {
  const auto nodes = static_cast<Index>(program.graph->nodes.size());
  const Index least = kernels::ceil_div(program.batch, std::max<Index>(kMostTasks / nodes, 1));
  if (program.slabs > 1 && nodes * program.batch > kMostTasks) {
    throw std::invalid_argument(
        fmt::format("{} slabs would cut the step into more than {} tasks; use fewer", program.slabs,
                    kMostTasks));
  }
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

/// The tile asked for, or else the smallest allowed: the one that sets the least budget.
Index tightest_tile(const Program& program, const Target& target) {
  const Index least = smallest_tile(program);
  const Index tile = program.slabs > 1 ? 1 : std::min(target.tile.value_or(least), program.group);
  if (tile < least) {
    throw std::invalid_argument(
        fmt::format("a tile of {} would cut the step into more than {} tasks; use {} or more", tile,
                    kMostTasks, least));
  }
  if (tile > std::max<Index>(passes::largest_tile(program), 1)) {
    throw std::invalid_argument(
        fmt::format("a tile of {} would hold a tensor of 2^31 elements or more; the limit is {}",
                    tile, passes::largest_tile(program)));
  }
  return tile;
}

void require_device_budget(const Program& program, const Target& target) {
  const Index tile = tightest_tile(program, target);
  const Floor floor = floor_at(program, tile);
  if (floor.fits(target.device_budget)) return;
  const std::string slabs = program.slabs > 1 ? fmt::format(" in {} slabs", program.slabs) : "";
  if (!floor.is_addressable) {
    throw std::invalid_argument(fmt::format(
        "one sample{} would have a tensor of 2^31 elements or more, which is too large for {}",
        slabs, floor.cause()));
  }
  const bool could_cut = target.tile && !target.slabs && floor.reads_samples;
  throw BudgetError(
      fmt::format(
          "a device budget of {}{} is too small. The least that works is {} ({} bytes), set "
          "by {} with a tile of {}{}{}",
          format_bytes(target.device_budget),
          target.budget_is_all_there_is ? ", which is all that is free," : "",
          format_bytes(floor.bytes), floor.bytes,
          floor.cause() + (floor.is_left_whole && floor.reads_samples ? "," : ""), tile, slabs,
          could_cut ? ". If no tile is given, samples are cut into slabs" : ""),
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
  if (program.slabs > 1) return 1;
  Index tile = program.group;
  while (tile > least && tile > passes::largest_tile(program)) tile = smaller_tile(program, tile);
  if (scheduler::fits_in_core(tile_with_costs(program, tile, machine).graph, request)) return tile;

  // A task that fills most of the budget leaves no room for copies to overlap it. But where
  // weights set its size, smaller tiles would not help.
  const std::size_t lowest = floor_at(program, least).bytes;
  const std::size_t roomy =
      std::clamp(lowest + lowest / 2, target.device_budget / 3, target.device_budget);
  const auto is_roomy = [&](const Floor& floor) {
    // On a card about half of a convolution is workspace, which no copy has to fill or to empty.
    const bool is_doubled =
        program.graph->hardware != ir::Hardware::cpu && floor.op.starts_with("conv2d");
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

/// Samples are cut only if one does not fit. Then slabs are doubled until the largest task leaves
/// most of the budget to its neighbours and to copies, or until thinner ones would cost more than
/// that gains. The same things have a say as for the tile.
Program choose_slabs(const Program& program, const Target& target) {
  constexpr std::size_t kRoomy = 10;  // Largest tasks in the budget, as is the next.
  constexpr std::size_t kEnough = 3;
  constexpr double kMostOverhead = 1.025;  // Of one doubling, for halos, launches and weights.
  const std::size_t budget = target.device_budget;
  const auto seconds = [&](const Refinement& one) {
    return scheduler::total_seconds(tile_with_costs(one.program(), 1, target.reference).graph);
  };
  Refinement finest(program);
  if (finest.floor().fits(budget)) return program;
  while (!finest.floor().fits(budget / kRoomy)) {
    const Refinement before = finest;
    if (!finest.refine()) return finest.program();
    if (before.floor().fits(budget / kEnough) && seconds(finest) > kMostOverhead * seconds(before))
      return before.program();
  }
  // A count between two powers of two keeps the tasks near proportion with the sample's size.
  const Program fewer = passes::in_slabs(program, kernels::ceil_div(3 * finest.program().slabs, 4));
  return floor_at(fewer, 1).fits(budget / kRoomy) ? fewer : finest.program();
}

/// A tile that is asked for fixes the rounding, and so samples are then cut only if that is asked
/// too.
bool chooses_slabs(const Program& uncut, const Target& target) {
  return !target.slabs && !target.tile && smallest_tile(uncut) == 1;
}

}  // namespace

Index smaller_tile(const Program& program, Index tile) {
  return std::max(kernels::ceil_div(tile, 2), smallest_tile(program));
}

CompiledStep compile(Program program, const Target& target) {
  const Program uncut = passes::in_slabs(program, 1);
  program = chooses_slabs(uncut, target) ? choose_slabs(uncut, target)
                                         : passes::in_slabs(program, target.slabs.value_or(1));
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

Floor least_floor(const Program& program, const Target& target) {
  const Program uncut = passes::in_slabs(program, 1);
  if (!chooses_slabs(uncut, target)) {
    const Program asked = passes::in_slabs(program, target.slabs.value_or(1));
    return floor_at(asked, tightest_tile(asked, target));
  }
  Refinement finest(uncut);
  while (finest.refine()) {
  }
  return finest.floor();
}

}  // namespace overspill::execution
