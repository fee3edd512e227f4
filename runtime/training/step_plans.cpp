#include "training/step_plans.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <limits>
#include <utility>

#include "execution/summary.hpp"
#include "scheduler/simulator.hpp"
#include "training/freezing.hpp"
#include "training/measured_costs.hpp"
#include "training/print_graph.hpp"
#include "training/run_config.hpp"
#include "training/shares.hpp"

namespace overspill {
namespace training {
namespace {

constexpr int kMostRetilings = 3;
constexpr Index kLargestBatch = Index{1} << 20U;

const ir::Graph& checked(const Model& model, const TrainerOptions& options) {
  const auto require = [](bool holds, const char* message) {
    if (!holds) throw std::invalid_argument(message);
  };
  const auto within = [](double value, double low, double high) {
    return value >= low && value <= high;
  };
  const ir::Graph& graph = ir::Access::graph(model);
  require(graph.output != ir::kAbsent || !graph.outputs.empty(),
          "the model has no output; call set_output");
  require(options.batch_size >= 1 && options.batch_size <= kLargestBatch,
          "the batch size must be from 1 to 1048576");
  const Index last = options.last_batch_size.value_or(1);
  require(last >= 1 && last <= options.batch_size,
          "the last batch must be from 1 to the batch size");
  require(options.tile.value_or(1) >= 1, "a tile must hold at least one sample");
  require(options.slabs.value_or(1) >= 1 && options.slabs.value_or(1) <= execution::kMostSlabs,
          "the slabs must be from 1 to 4096");
  require(within(options.momentum, 0, 1), "the momentum must be from 0 to 1");
  require(options.weight_decay >= 0 && std::isfinite(options.weight_decay),
          "the weight decay must be 0 or more");
  require(within(options.label_smoothing, 0, 1), "the label smoothing must be from 0 to 1");
  require(options.link_bandwidth.value_or(1) > 0, "the link bandwidth must be above 0");
  require(options.batch_norm_group.value_or(1) >= 1,
          "a BatchNorm group must hold at least one sample");
  const bool joins_samples =
      graph.caller_owns_loss() || std::ranges::any_of(graph.nodes, [](const ir::Node& node) {
        return node.op == "sum_samples";
      });
  require(!options.batch_norm_group || !joins_samples,
          "BatchNorm groups run one after another, so neither a loss outside the plan nor a sum "
          "over the batch can go with them");
  require(within(options.clip_gradient_norm.value_or(1), 1e-30, 1e30),
          "the gradient norm must be above 0");
  const std::vector<float>& weights = options.class_weights;
  if (weights.empty()) return graph;
  require(!graph.output_is_loss && !graph.caller_owns_loss(),
          "a model with its own loss takes no class weights");
  const Index classes = graph.type(graph.output).channels();
  if (std::ssize(weights) != classes) {
    throw std::invalid_argument(
        fmt::format("there are {} class weights, but {} classes", weights.size(), classes));
  }
  require(std::all_of(weights.begin(), weights.end(),
                      [&](float weight) { return within(weight, 0, 1e30); }),
          "a class weight must be 0 or more");
  require(*std::max_element(weights.begin(), weights.end()) > 0, "every class weight is 0");
  return graph;
}

execution::Machine reference_of(const TrainerOptions& options,
                                const devices::Selection& selection) {
  if (options.machine.empty() && selection.device)
    return execution::reference_machine(selection.device->description(), options.precision);
  // A plan for CUDA, with no card at hand or named, is for a typical one.
  return execution::named_machine(options.machine.empty() ? "rtx2080" : options.machine,
                                  options.precision);
}

execution::Target make_target(const TrainerOptions& options, const devices::Selection& selection) {
  execution::Target target{.device_budget = selection.device_budget,
                           .host_budget = selection.host_budget,
                           .tile = options.tile,
                           .slabs = options.slabs,
                           .reference = reference_of(options, selection)};
  if (options.strategy == Strategy::offload) target.strategy = scheduler::Strategy::offload;
  if (options.strategy == Strategy::recompute) target.strategy = scheduler::Strategy::recompute;
  target.machine = target.reference;
  if (selection.device) target.machine.link.engines = selection.device->description().copy_engines;
  target.budget_is_all_there_is = selection.budget_is_all_there_is;
  if (options.ranks)
    target.machine =
        execution::among_ranks(target.machine, options.ranks->count, selection.is_cuda);
  if (options.link_bandwidth) target.machine.link.bytes_per_second = *options.link_bandwidth;
  if (!options.cost_cache.empty()) {
    using enum execution::PlanCache::HostBudget;
    target.cache = {options.cost_cache / "plans", options.host_memory ? exact : varying};
  }
  return target;
}

ir::Hardware hardware_of(const devices::Selection& selection, const execution::Machine& reference) {
  if (!selection.is_cuda) return ir::Hardware::cpu;
  const auto card = selection.device ? selection.device->description().card : std::nullopt;
  const bool is_hopper = card ? card->capability >= 90 : reference.name == "H100";
  return is_hopper ? ir::Hardware::hopper : ir::Hardware::card;
}

std::string precision_note(Precision precision, const execution::Machine& machine,
                           ir::Hardware hardware) {
  if (passes::storage_of(precision) == ir::Storage::f32 || machine.narrow_flops_per_second > 0)
    return {};
  return fmt::format(
      "{} has no fast arithmetic in {}, so activations are stored in 16 bits and products are "
      "computed in 32",
      hardware == ir::Hardware::cpu ? "this CPU" : "the " + machine.name, name_of(precision));
}

}  // namespace

StepPlans::StepPlans(const Model& model, const TrainerOptions& options,
                     const devices::Selection& selection, Timing timing)
    : graph_(freeze(checked(model, options), options)),
      measured_norms_(ops::measured_norms(graph_)),
      norm_group_(measured_norms_.empty() ? std::nullopt : options.batch_norm_group),
      shares_norms_(options.ranks && !options.batch_norm_group),
      layout_(graph_, options.batch_size, passes::moment_count(options)),
      target_(make_target(options, selection)),
      precision_(options.precision),
      notes_(selection.notes) {
  const auto start = std::chrono::steady_clock::now();
  const auto share = [&](ir::Graph graph) {
    graph.hardware = hardware_of(selection, target_.reference);
    for (ir::Node& node : graph.nodes) {
      if (options.precision == Precision::tf32 && node.op == "conv2d_weight_gradient")
        node.attributes["tf32"] = true;
    }
    return std::make_shared<ir::Graph>(std::move(graph));
  };
  if (!options.evaluation_only) training_graph_ = share(passes::training_graph(graph_, options));
  if (!graph_.caller_owns_weights())
    evaluation_graph_ = share(passes::evaluation_graph(graph_, options.precision));
  fit_host_budget(options);
  const bool goes_backward =
      training_graph_ && !std::ranges::all_of(training_graph_->nodes, &ir::Node::is_forward);
  if (!options.cost_cache.empty() && selection.device && goes_backward)
    use_measured_costs(options, selection, timing);
  asked_ = target_;
  asked_.tile = options.tile;
  asked_.slabs = options.slabs;
  for (const execution::CompiledStep* step : all_steps())
    arenas_ = arenas_.joined({step->plan.device_bytes, step->plan.host_bytes});
  target_.device_budget = arenas_.device_bytes;
  target_.host_budget = arenas_.host_bytes;
  planning_seconds_ =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

const PlanSummary& StepPlans::summary() const {
  if (summary_) return *summary_;
  PlanSummary summary = execution::summarize(full(), asked_);
  summary.device_bytes = arenas_.device_bytes;
  summary.host_bytes = arenas_.host_bytes;
  summary.notes = notes_;
  if (summary.slabs > 1 && asked_.tile > 1)
    summary.notes.push_back(
        fmt::format("slabs need a tile of 1, so that of {} is not used", *asked_.tile));
  summary.precision = precision_;
  summary.recommended_precision = target_.reference.recommended;
  summary.precision_note =
      precision_note(precision_, target_.reference,
                     (training_graph_ ? training_graph_ : evaluation_graph_)->hardware);
  if (!summary.precision_note.empty()) summary.notes.push_back(summary.precision_note);
  summary.planning_seconds = planning_seconds_;
  return summary_.emplace(std::move(summary));
}

std::vector<const execution::CompiledStep*> StepPlans::all_steps() const {
  std::vector<const execution::CompiledStep*> steps;
  if (evaluation_) steps.push_back(&*evaluation_);
  for (const auto& entry : training_) steps.push_back(&entry.second);
  return steps;
}

passes::Program StepPlans::training_program(Index samples) const {
  const Index group = std::min(norm_group_.value_or(samples), samples);
  for (const ir::Node& node : graph_.nodes) {
    const ops::NodeView n(graph_, node);
    if (!shares_norms_ && (samples - 1) % group == 0 && node.op == "batch_norm" &&
        n.flag("measured") && n.type(0).elements() == n.size("channels")) {
      throw std::invalid_argument(
          fmt::format("batch_norm {} would see one value a channel: it cannot train on a {} of 1",
                      ops::norm_name(n), samples == 1 ? "batch" : "group"));
    }
  }
  return {training_graph_, layout_, samples, group};
}

void StepPlans::compile_announced(const TrainerOptions& options) {
  training_.clear();
  if (!options.evaluation_only) {
    for (const Index samples :
         {options.batch_size, options.last_batch_size.value_or(options.batch_size)}) {
      if (training_.contains(samples)) continue;
      training_[samples] = execution::compile(training_program(samples), target_);
      target_.tile = full().tile;
      target_.slabs = full().program.slabs;
    }
  }
  if (!evaluation_graph_) return;
  const passes::Program program{evaluation_graph_, layout_, options.batch_size, options.batch_size};
  execution::Target target = target_;
  // Its nodes differ from training's, so that one's count of slabs may not do.
  if (target.slabs > 1 && !training_.empty() &&
      !execution::least_floor(program, target).fits(target.device_budget))
    target.tile = target.slabs = std::nullopt;
  evaluation_ = execution::compile(program, target);
}

void StepPlans::fit_host_budget(const TrainerOptions& options) {
  std::size_t least = std::numeric_limits<std::size_t>::max();
  // Smaller tiles leave more room to recompute in, and so can need less of the host.
  for (int attempt = 0;; ++attempt) {
    compile_announced(options);
    std::size_t needed = 0;
    for (const execution::CompiledStep* step : all_steps())
      needed = std::max(needed, step->plan.host_bytes);
    if (needed <= target_.host_budget) return;
    least = std::min(least, needed);
    const Index smaller = execution::smaller_tile(full().program, full().tile);
    if (options.tile || smaller == full().tile || attempt == kMostRetilings) refuse_host(least);
    target_.tile = smaller;
  }
}

void StepPlans::use_measured_costs(const TrainerOptions& options,
                                   const devices::Selection& selection, Timing timing) {
  execution::CompiledStep& step = training_.rbegin()->second;
  // Costs cannot change a plan that keeps everything, so they are not worth a wait there.
  const bool in_core = scheduler::fits_in_core(step.tiled.graph, target_.request());
  const auto machine = measured_machine(options, selection, step, target_.machine,
                                        timing == Timing::allowed && !in_core);
  if (!machine) return;
  target_.machine = *machine;
  if (options.ranks && team_of(options) == nullptr)  // The link was measured with no rank beside.
    target_.machine = execution::among_ranks(*machine, options.ranks->count, selection.is_cuda);
  execution::assign_costs(step.tiled, step.program, *machine);
  if (in_core) return;
  is_timed_ = true;
  execution::CompiledStep better = execution::compile(step.program, target_);
  const auto seconds = [&](const execution::CompiledStep& one) {
    return scheduler::simulate(one.tiled.graph, one.plan, machine->link).seconds;
  };
  if (better.plan.host_bytes <= target_.host_budget && seconds(better) < seconds(step))
    step = std::move(better);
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
  if (training_.empty()) throw std::invalid_argument("this trainer is for evaluation only");
  auto found = training_.find(samples);
  if (found == training_.end()) {
    execution::CompiledStep step = execution::compile(training_program(samples), target_);
    if (step.plan.host_bytes > target_.host_budget) refuse_host(step.plan.host_bytes);
    found = training_.emplace(samples, std::move(step)).first;
  }
  return found->second;
}

devices::Selection select_for_training(const TrainerOptions& options) {
  if (!options.machine.empty())
    throw std::invalid_argument("a machine can be named for a plan, but not for training");
  return devices::select_device(options, devices::Purpose::train);
}

StepPlans plans_without_training(const Model& model, const TrainerOptions& options) {
  const devices::Selection selection =
      options.machine.empty()
          ? devices::select_device(options, devices::Purpose::plan)
          : devices::select_absent_card(
                options, execution::named_machine(options.machine, options.precision).memory_bytes);
  return {model, Shares(options).own(options), selection, Timing::forbidden};
}

std::string print_graph(const Model& model, const TrainerOptions& options,
                        const std::string& pass) {
  if (pass == "tiling") {
    const StepPlans plans = plans_without_training(model, options);
    return passes::print(plans.full().program, plans.full().tiled);
  }
  if (pass == "slabs")
    return ir::print(*plans_without_training(model, options).full().program.graph);
  std::vector<std::string_view> names;
  std::string text;
  passes::training_graph(freeze(checked(model, options), options), options,
                         [&](std::string_view name, const ir::Graph& graph) {
                           names.push_back(name);
                           if (name == pass || (name == "optimiser" && pass == "optimizer"))
                             text = ir::print(graph);
                         });
  if (!text.empty()) return text;
  throw std::invalid_argument(fmt::format("there is no pass '{}'; they are {}, slabs and tiling",
                                          pass, fmt::join(names, ", ")));
}

}  // namespace training

PlanSummary plan(const Model& model, const TrainerOptions& options) {
  return training::plans_without_training(model, options).summary();
}

}  // namespace overspill
