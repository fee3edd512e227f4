#include "training/step_plans.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <limits>
#include <utility>

#include "graph/tape.hpp"

namespace overspill {
namespace training {
namespace {

constexpr int kMostRetilings = 3;
constexpr Index kLargestBatch = Index{1} << 20U;

const graph::Graph& checked(const Model& model, const TrainerOptions& options) {
  const auto require = [](bool holds, const char* message) {
    if (!holds) throw std::invalid_argument(message);
  };
  const auto within = [](double value, double low, double high) {
    return value >= low && value <= high;
  };
  const graph::Graph& graph = graph::Access::graph(model);
  require(graph.output.has_value(), "the model has no output; call set_output");
  require(options.batch_size >= 1 && options.batch_size <= kLargestBatch,
          "the batch size must be from 1 to 1048576");
  const Index last = options.last_batch_size.value_or(1);
  require(last >= 1 && last <= options.batch_size,
          "the last batch must be from 1 to the batch size");
  require(options.tile.value_or(1) >= 1, "a tile must hold at least one sample");
  require(within(options.momentum, 0, 1), "the momentum must be from 0 to 1");
  require(options.weight_decay >= 0 && std::isfinite(options.weight_decay),
          "the weight decay must be 0 or more");
  require(within(options.label_smoothing, 0, 1), "the label smoothing must be from 0 to 1");
  require(options.link_bandwidth.value_or(1) > 0, "the link bandwidth must be above 0");
  return graph;
}

int moment_count(const TrainerOptions& options) {
  if (options.optimizer != Optimizer::sgd) return 2;
  return options.momentum > 0 ? 1 : 0;
}

execution::Target make_target(const TrainerOptions& options, const devices::Selection& selection) {
  execution::Target target{.device_budget = selection.device_budget,
                           .host_budget = selection.host_budget,
                           .tile = options.tile,
                           .reference = execution::reference_machine(selection.is_cuda)};
  if (options.strategy == Strategy::offload) target.strategy = scheduler::Strategy::offload;
  if (options.strategy == Strategy::recompute) target.strategy = scheduler::Strategy::recompute;
  target.machine = target.reference;
  if (selection.device) target.machine.link.engines = selection.device->description().copy_engines;
  target.budget_is_all_there_is = selection.budget_is_all_there_is;
  if (options.link_bandwidth) target.machine.link.bytes_per_second = *options.link_bandwidth;
  return target;
}

}  // namespace

StepPlans::StepPlans(const Model& model, const TrainerOptions& options,
                     const devices::Selection& selection)
    : graph_(checked(model, options)),
      optimizer_(options.optimizer),
      layout_(graph_, options.batch_size, moment_count(options)),
      target_(make_target(options, selection)) {
  const auto start = std::chrono::steady_clock::now();
  const execution::Target asked = target_;
  std::size_t least_host = std::numeric_limits<std::size_t>::max();
  // Smaller tiles leave more room to recompute in, and so can need less of the host.
  for (int attempt = 0;; ++attempt) {
    compile_announced(options);
    least_host = std::min(least_host, summary_.host_bytes);
    if (least_host <= asked.host_budget) break;
    const Index smaller = execution::smaller_tile(full().program, full().tile);
    if (options.tile || smaller == full().tile || attempt == kMostRetilings)
      refuse_host(least_host);
    target_.tile = smaller;
  }
  const PlanSummary arenas = std::exchange(summary_, execution::summarize(full(), asked));
  target_.device_budget = summary_.device_bytes = arenas.device_bytes;
  target_.host_budget = summary_.host_bytes = arenas.host_bytes;
  summary_.notes = selection.notes;
  summary_.planning_seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void StepPlans::compile_announced(const TrainerOptions& options) {
  training_.clear();
  summary_ = {};
  const auto compile = [&](graph::Program program) {
    execution::CompiledStep step = execution::compile(std::move(program), target_);
    target_.tile = target_.tile.value_or(step.tile);
    summary_.device_bytes = std::max(summary_.device_bytes, step.plan.device_bytes);
    summary_.host_bytes = std::max(summary_.host_bytes, step.plan.host_bytes);
    return step;
  };
  for (const Index samples :
       {options.batch_size, options.last_batch_size.value_or(options.batch_size)}) {
    if (training_.contains(samples)) continue;
    training_[samples] = compile(graph::Tape::training(graph_, layout_, samples, optimizer_));
  }
  evaluation_ = compile(graph::Tape::evaluation(graph_, layout_, options.batch_size));
}

void StepPlans::refuse_host(std::size_t least) const {
  throw BudgetError(
      fmt::format("a host budget of {} is too small. With this device budget the least found is {} "
                  "({} bytes), of which weights, optimiser state and batches take {}",
                  format_bytes(target_.host_budget), format_bytes(least), least,
                  format_bytes(layout_.bytes)),
      BudgetError::Memory::host, least);
}

const execution::CompiledStep& StepPlans::training(Index samples) {
  auto found = training_.find(samples);
  if (found == training_.end()) {
    execution::CompiledStep step =
        execution::compile(graph::Tape::training(graph_, layout_, samples, optimizer_), target_);
    if (step.plan.host_bytes > target_.host_budget) refuse_host(step.plan.host_bytes);
    found = training_.emplace(samples, std::move(step)).first;
  }
  return found->second;
}

}  // namespace training

PlanSummary plan(const Model& model, const TrainerOptions& options) {
  return training::StepPlans(model, options,
                             devices::select_device(options, devices::Purpose::plan))
      .summary();
}

}  // namespace overspill
