#pragma once

#include <algorithm>
#include <map>

#include "devices/selection.hpp"
#include "execution/compiler.hpp"
#include "models/access.hpp"

namespace overspill::training {

using ir::Index;

struct ArenaSizes {
  std::size_t device_bytes = 0;
  std::size_t host_bytes = 0;

  /// The least that hold both.
  [[nodiscard]] ArenaSizes joined(const ArenaSizes& other) const {
    return {std::max(device_bytes, other.device_bytes), std::max(host_bytes, other.host_bytes)};
  }
  bool operator==(const ArenaSizes&) const = default;
};

/// Whether the device may be timed for costs that the cache lacks. It must have no arenas then.
enum class Timing : std::uint8_t { allowed, forbidden };

/// A model's plans, one for each mode and batch size. All use one tile and fit the same arenas.
class StepPlans {
 public:
  /// Checks the options and plans the steps that they announce, which sizes the arenas.
  StepPlans(const Model& model, const TrainerOptions& options, const devices::Selection& selection,
            Timing timing);

  /// The model, before any pass.
  [[nodiscard]] const ir::Graph& graph() const { return graph_; }
  /// The BatchNorm layers that a step updates, once for each call.
  [[nodiscard]] const std::vector<std::string>& measured_norms() const { return measured_norms_; }
  [[nodiscard]] const passes::HostLayout& layout() const { return layout_; }
  [[nodiscard]] const ArenaSizes& arenas() const { return arenas_; }
  /// It is worked out at the first call, which takes about as long as a quick plan.
  [[nodiscard]] const PlanSummary& summary() const;

  /// Whether the full batch needed measured costs, and has them.
  [[nodiscard]] bool is_timed() const { return is_timed_; }
  /// The user's budgets and tile, with the costs that the full batch was scheduled on.
  [[nodiscard]] const execution::Target& asked() const { return asked_; }
  /// The training step of a full batch, or evaluation if there is none.
  [[nodiscard]] const execution::CompiledStep& full() const {
    return training_.empty() ? evaluation() : training_.rbegin()->second;
  }

  /// The result stays valid as long as this object.
  const execution::CompiledStep& training(Index samples);
  /// Always a full batch: samples do not affect each other here, so a short one is padded.
  [[nodiscard]] const execution::CompiledStep& evaluation() const { return evaluation_.value(); }
  [[nodiscard]] std::vector<const execution::CompiledStep*> all_steps() const;

 private:
  [[nodiscard]] passes::Program training_program(Index samples) const;
  void compile_announced(const TrainerOptions& options);
  void fit_host_budget(const TrainerOptions& options);
  /// Schedules the full batch again, on what the device was measured to do.
  void use_measured_costs(const TrainerOptions& options, const devices::Selection& selection,
                          Timing timing);
  [[noreturn]] void refuse_host(std::size_t least) const;

  ir::Graph graph_;
  std::vector<std::string> measured_norms_;
  std::optional<Index> norm_group_;
  bool shares_norms_;                                  ///< With other ranks.
  std::shared_ptr<const ir::Graph> training_graph_;    ///< Null if this is for evaluation only.
  std::shared_ptr<const ir::Graph> evaluation_graph_;  ///< Null if the caller owns the weights.
  passes::HostLayout layout_;
  execution::Target target_;
  execution::Target asked_;
  std::map<Index, execution::CompiledStep> training_;
  std::optional<execution::CompiledStep> evaluation_;
  ArenaSizes arenas_;
  bool is_timed_ = false;
  Precision precision_;
  std::vector<std::string> notes_;
  double planning_seconds_ = 0;
  mutable std::optional<PlanSummary> summary_;
};

/// Throws std::invalid_argument if the options name a machine, which only `plan` can take.
devices::Selection select_for_training(const TrainerOptions& options);

/// For the device that the options select, or the machine that they name.
StepPlans plans_without_training(const Model& model, const TrainerOptions& options);

}  // namespace overspill::training
