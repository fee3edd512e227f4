#include "profiling/what_if.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <set>

#include "execution/summary.hpp"
#include "scheduler/simulator.hpp"

namespace overspill::profiling {
namespace {

using execution::CompiledStep;
using execution::Target;

/// Over the step's own predicted time. Infinite if the host budget does not hold.
double relative_time(const CompiledStep& other, const CompiledStep& step, const Target& target) {
  const auto seconds = [&](const CompiledStep& one) {
    return scheduler::simulate(one.tiled.graph, one.plan, target.machine.link).seconds;
  };
  return other.plan.host_bytes <= target.host_budget ? seconds(other) / seconds(step) : INFINITY;
}

double at_same_tile(const CompiledStep& step, Target target) {
  target.tile = step.tile;
  target.slabs = step.program.slabs;
  return relative_time(execution::compile(step.program, target), step, target);
}

/// A roofline that is as fast as the device was measured to be on this step, for any tile.
execution::Machine fitted_roofline(const CompiledStep& step, execution::Machine machine) {
  machine.measured.clear();
  passes::TiledProgram estimated = step.tiled;
  execution::assign_costs(estimated, step.program, machine);
  const double speed =
      scheduler::total_seconds(estimated.graph) / scheduler::total_seconds(step.tiled.graph);
  machine.flops_per_second *= speed;
  machine.bytes_per_second *= speed;
  machine.launch_seconds /= speed;
  return machine;
}

std::string saving(double seconds, const ProfileSummary& summary) {
  return fmt::format(
      "{} a step ({:.0f}%)",
      seconds < 1 ? fmt::format("{:.1f} ms", 1000 * seconds) : fmt::format("{:.2f} s", seconds),
      100 * seconds / summary.step_seconds);
}

/// Infinite unless the target would choose a larger tile or fewer slabs, which have only estimated
/// costs.
double at_larger_tile(const CompiledStep& step, Target target) {
  if (target.tile) return INFINITY;
  target.machine = fitted_roofline(step, target.machine);
  const CompiledStep other = execution::compile(step.program, target);
  const bool is_larger = other.tile > step.tile || other.program.slabs < step.program.slabs;
  return is_larger ? relative_time(other, step, target) : INFINITY;
}

/// The one change to the memory flags that is predicted to help most.
std::string best_change(const ProfileSummary& summary, const PlanSummary& plan,
                        const CompiledStep& step, const Target& target) {
  constexpr std::size_t kMostExtra = std::size_t{512} << 20U;
  const std::size_t extra =
      std::clamp(std::bit_ceil(plan.device_bytes), std::size_t{1} << 20U, kMostExtra);
  Target changed = target;
  changed.device_budget =
      std::max(plan.device_bytes, std::min(target.device_budget, plan.in_core_bytes)) + extra;
  std::vector<std::pair<double, std::string>> changes{
      {at_same_tile(step, changed), format_bytes(extra) + " more device memory"}};
  const double busy_seconds = summary.step_seconds - summary.data_stall_seconds;
  const double saved_by_retiling = (1 - at_larger_tile(step, changed)) * busy_seconds;
  if (target.strategy != scheduler::Strategy::automatic) {
    changed = target;
    changed.strategy = scheduler::Strategy::automatic;
    changes.emplace_back(at_same_tile(step, changed), "--strategy auto");
  }
  if (plan.host_bytes > target.host_budget - target.host_budget / 8) {
    changed = target;
    changed.host_budget *= 2;
    changes.emplace_back(at_same_tile(step, changed),
                         format_bytes(target.host_budget) + " more host memory");
  }
  const auto& [ratio, change] = *std::min_element(changes.begin(), changes.end());
  // At one tile, no plan can save more than was lost to recomputation and copies.
  const double seconds =
      std::min((1 - ratio) * busy_seconds, summary.recompute_seconds + summary.link_stall_seconds);
  if (std::max(seconds, saved_by_retiling) < 0.01 * summary.step_seconds)
    return changes.front().second + " would save under 1% of a step";
  if (saved_by_retiling > seconds) {
    return fmt::format("{} would save about {}, with larger {}", changes.front().second,
                       saving(saved_by_retiling, summary),
                       step.program.slabs > 1 ? "slabs" : "tiles");
  }
  return fmt::format("{} would save about {}", change, saving(seconds, summary));
}

}  // namespace

std::string advise(const ProfileSummary& summary, const PlanSummary& plan, const CompiledStep& step,
                   const Target& target) {
  if (summary.verdict == "input-bound") {
    return fmt::format(
        "data that arrived in time would save {}: keep it on a faster disk, or uncompressed",
        saving(summary.data_stall_seconds, summary));
  }
  if (summary.verdict == "launch-bound") {
    return fmt::format(
        "tasks are too short for the host to keep ahead: a larger tile or batch could save up to "
        "{}",
        saving(summary.launch_stall_seconds(), summary));
  }
  if (summary.verdict == "collective-bound") {
    return fmt::format(
        "it waits for other ranks: a larger batch, equal budgets or --bn-group could save up to {}",
        saving(summary.collective_stall_seconds, summary));
  }
  if (plan.device_bytes < plan.in_core_bytes) return best_change(summary, plan, step, target);
  if (summary.verdict == "link-bound") {
    return fmt::format(
        "it runs in core, and waits for the batch's own upload: a faster link could save up to {}",
        saving(summary.link_stall_seconds, summary));
  }
  Target half = target;
  half.device_budget = plan.device_bytes / 2;
  std::string advice = "it runs in core, so more memory would save nothing";
  if (half.device_budget < execution::least_floor(step.program, target).bytes) return advice;
  half.machine = fitted_roofline(step, target.machine);
  const PlanSummary tight = execution::summarize(execution::compile(step.program, half), half);
  return advice + fmt::format("; in {} a step would take {:.2f} times as long",
                              format_bytes(half.device_budget),
                              tight.predicted_seconds / tight.in_core_seconds);
}

std::vector<BudgetPoint> slowdown_by_budget(const PlanSummary& plan, const CompiledStep& step,
                                            Target target) {
  target.machine = fitted_roofline(step, target.machine);
  const std::size_t now = std::min(target.device_budget, plan.in_core_bytes);
  std::set<std::size_t> budgets{plan.in_core_bytes};
  for (const std::size_t budget : {now / 4, now / 2, now, 2 * now, 4 * now}) {
    budgets.insert(std::clamp(budget, plan.minimum_device_bytes,
                              std::max(plan.in_core_bytes, plan.minimum_device_bytes)));
  }
  std::vector<BudgetPoint> points;
  for (const std::size_t budget : budgets) {
    target.device_budget = budget;
    const CompiledStep other = execution::compile(step.program, target);
    if (other.plan.host_bytes > target.host_budget) continue;
    const PlanSummary summary = execution::summarize(other, target);
    points.push_back({budget, summary.predicted_seconds / summary.in_core_seconds});
  }
  return points;
}

}  // namespace overspill::profiling
