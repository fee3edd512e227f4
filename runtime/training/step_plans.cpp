#include "training/step_plans.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "graph/tape.hpp"

namespace overspill {
namespace training {
namespace {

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
  const execution::CompiledStep& full = training(options.batch_size);
  summary_ = execution::summarize(full, target_);
  summary_.notes = selection.notes;

  target_.tile = full.tile;
  target_.device_budget = full.plan.device_bytes;
  evaluation_ =
      execution::compile(graph::Tape::evaluation(graph_, layout_, options.batch_size), target_);
  const execution::CompiledStep& last =
      training(options.last_batch_size.value_or(options.batch_size));
  summary_.host_bytes =
      std::max({summary_.host_bytes, evaluation_.plan.host_bytes, last.plan.host_bytes});
  target_.host_budget = summary_.host_bytes;
  summary_.planning_seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

const execution::CompiledStep& StepPlans::training(Index samples) {
  auto found = training_.find(samples);
  if (found == training_.end()) {
    graph::Program program = graph::Tape::training(graph_, layout_, samples, optimizer_);
    found = training_.emplace(samples, execution::compile(std::move(program), target_)).first;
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
