#include "execution/summary.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "execution/counts.hpp"
#include "scheduler/bound.hpp"
#include "scheduler/simulator.hpp"
#include "scheduler/verifier.hpp"

namespace overspill {

std::string format_bytes(std::size_t bytes) {
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024) return fmt::format("{} byte{}", bytes, bytes == 1 ? "" : "s");
  std::size_t unit = 0;
  double size = static_cast<double>(bytes) / 1024;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  const int digits = size < 10 ? 2 : 1;
  const double scale = std::pow(10, digits);
  return fmt::format("{:.{}f} {}", std::ceil(size * scale) / scale, digits, kUnits[unit]);
}

namespace execution {
namespace {

using scheduler::Queue;

struct Fate {
  std::size_t maker = 0;  ///< The node that first touches the value.
  bool known = false;
  bool saved = false;  ///< Made in the forward pass and read after it.
  bool offloaded = false;
  bool recomputed = false;
  bool streamed = false;
};

std::vector<Fate> fates_of(const CompiledStep& step) {
  const scheduler::TaskGraph& graph = step.tiled.graph;
  const std::vector<ir::Node>& nodes = step.program.graph->nodes;
  std::vector<Fate> fates(graph.values.size());
  scheduler::TaskId next_task = 0;
  for (const scheduler::Instruction& instruction : step.plan.instructions) {
    if (!scheduler::runs_tasks(instruction.queue)) {
      const auto role = graph.values[instruction.subject].role;
      fates[instruction.subject].offloaded |= role == scheduler::Role::transient;
      fates[instruction.subject].streamed |= role == scheduler::Role::state;
      continue;
    }
    const scheduler::Task& task = graph.tasks[instruction.subject];
    if (instruction.subject != next_task) {
      for (const auto value : task.writes) fates[value].recomputed = true;
      continue;
    }
    const std::size_t node = step.tiled.instances[next_task++].node;
    for (const auto value : task.operands()) {
      Fate& fate = fates[value];
      if (!std::exchange(fate.known, true)) fate.maker = node;
      fate.saved |= graph.values[value].role == scheduler::Role::transient &&
                    nodes[fate.maker].is_forward && !nodes[node].is_forward;
    }
  }
  return fates;
}

std::vector<LayerPlan> layers_of(const CompiledStep& step) {
  std::vector<LayerPlan> layers;
  std::map<std::string, std::size_t> place;
  for (const ir::Node& node : step.program.graph->nodes) {
    if (place.emplace(node.layer, layers.size()).second) layers.push_back({node.layer});
  }
  const std::vector<Fate> fates = fates_of(step);
  for (std::size_t value = 0; value < fates.size(); ++value) {
    const Fate& fate = fates[value];
    LayerPlan& layer = layers[place[step.program.graph->nodes[fate.maker].layer]];
    const std::size_t bytes = step.tiled.graph.values[value].bytes;
    if (fate.streamed) layer.streamed_state_bytes += bytes;
    if (!fate.saved) continue;
    (fate.offloaded    ? layer.offloaded_bytes
     : fate.recomputed ? layer.recomputed_bytes
                       : layer.kept_bytes) += bytes;
  }
  return layers;
}

std::vector<std::string> host_operators_of(const ir::Graph& graph) {
  std::set<std::string> names;
  for (const ir::Node& node : graph.nodes) {
    if (ops::is_host_task(node)) names.insert(std::get<std::string>(node.attributes.at("name")));
  }
  return {names.begin(), names.end()};
}

std::size_t halo_bytes(const CompiledStep& step) {
  std::size_t bytes = 0;
  for (const scheduler::Instruction& instruction : step.plan.instructions) {
    if (instruction.queue == Queue::compute &&
        ops::copies_between_slabs(step.node_of(instruction.subject)))
      bytes += step.tiled.graph.values[step.tiled.graph.tasks[instruction.subject].writes[0]].bytes;
  }
  return bytes;
}

/// The untiled step has other task sizes, which may not have been measured. So its time is the
/// tiled tasks' time, in the ratio that the roofline gives the two.
double in_core_seconds(const CompiledStep& step, const passes::Program& uncut,
                       passes::TiledProgram& whole, const scheduler::Plan& in_core,
                       const Machine& machine) {
  if (!assign_costs(whole, uncut, machine) && !machine.measured.empty()) {
    Machine roofline = machine;
    roofline.measured.clear();
    passes::TiledProgram tiled = step.tiled;
    assign_costs(tiled, step.program, roofline);
    assign_costs(whole, uncut, roofline);
    const double scale =
        scheduler::total_seconds(step.tiled.graph) / scheduler::total_seconds(tiled.graph);
    for (scheduler::Task& task : whole.graph.tasks) task.seconds *= scale;
  }
  return scheduler::simulate(whole.graph, in_core, machine.link).seconds;
}

}  // namespace

PlanSummary summarize(const CompiledStep& step, const Target& target) {
  const Machine& machine = target.machine;
  const scheduler::TaskGraph& tasks = step.tiled.graph;
  const scheduler::Prediction prediction = scheduler::simulate(tasks, step.plan, machine.link);
  const passes::Program uncut = passes::in_slabs(step.program, 1);
  passes::TiledProgram whole = passes::cut_into_tiles(uncut, step.program.batch,
                                                      target.tile ? step.tile : step.program.batch);
  assign_costs(whole, uncut, machine);
  const scheduler::Plan in_core = scheduler::plan_in_core(whole.graph, machine.link);
  double flops = 0;
  for (const auto& instance : step.tiled.instances) flops += task_flops(step.program, instance);
  const double compute_seconds = prediction.recompute_seconds + scheduler::total_seconds(tasks);
  const KernelCounts counts = count_step(step);
  const std::vector<scheduler::Collective> collectives =
      scheduler::issued_collectives(tasks, step.plan);
  std::size_t collective_bytes = 0;
  for (const scheduler::Collective& collective : collectives) collective_bytes += collective.bytes;
  const double collective_delay =
      prediction.critical_seconds[static_cast<std::size_t>(Queue::collective)];
  const Floor floor = least_floor(step.program, target);
  return {
      .device_bytes = step.plan.device_bytes,
      .host_bytes = step.plan.host_bytes,
      .peak_live_bytes = step.plan.peak_live_bytes,
      .in_core_bytes = in_core.device_bytes,
      .minimum_device_bytes = floor.bytes,
      .tile = step.tile,
      .tasks = tasks.tasks.size(),
      .recomputed_tasks = prediction.recomputed_tasks,
      .upload_bytes = prediction.upload_bytes,
      .download_bytes = prediction.download_bytes,
      .step_flops = flops,
      .predicted_seconds = prediction.seconds,
      .recompute_seconds = prediction.recompute_seconds,
      .copy_delay_seconds = std::max(prediction.seconds - compute_seconds - collective_delay, 0.0),
      .in_core_seconds = in_core_seconds(step, uncut, whole, in_core, machine),
      .lower_bound_seconds = scheduler::lower_bound_seconds(tasks, target.request()),
      .costs = machine.name + (machine.measured.empty() ? ", estimated" : ", measured"),
      .layers = layers_of(step),
      .launches = counts.launches,
      .kernel_bytes = counts.bytes,
      .host_operators = host_operators_of(*step.program.graph),
      .slabs = step.program.slabs,
      .halo_bytes = halo_bytes(step),
      .minimum_set_by = floor.cause(),
      .ranks = machine.fabric.ranks,
      .collectives = collectives.size(),
      .collective_bytes = collective_bytes,
      .collective_delay_seconds = collective_delay};
}

}  // namespace execution
}  // namespace overspill
