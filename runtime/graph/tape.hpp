#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "graph/host_layout.hpp"
#include "graph/program.hpp"
#include "overspill/plan.hpp"

namespace overspill::graph {

/// What shapes a training step, besides the model and the size of the batch.
struct Recipe {
  Optimizer optimizer = Optimizer::sgd;
  std::optional<Index> norm_group;  ///< The samples that share BatchNorm's statistics.
  std::optional<double> most_gradient_norm;
  bool weighs_classes = false;
};

/// Where operators write their nodes, and which collects the gradients that they hand back.
class Tape {
 public:
  /// The forward pass, the loss, the gradients, and each update as soon as its gradient is whole
  /// or, if they are clipped, once all are.
  static Program training(const Graph& graph, const HostLayout& layout, Index batch,
                          const Recipe& recipe);
  /// The forward pass, with running statistics and no dropout, leaving the logits on the host.
  static Program evaluation(const Graph& graph, const HostLayout& layout, Index batch);

  [[nodiscard]] bool is_training() const { return training_; }
  [[nodiscard]] Index batch() const { return program_.batch; }
  /// The samples of the last group, which is the smallest.
  [[nodiscard]] Index least_group() const { return (batch() - 1) % program_.group + 1; }
  /// Whether a BatchNorm layer uses the batch's statistics.
  [[nodiscard]] bool measures(const std::string& norm) const {
    return training_ && !graph_.frozen_norms.contains(norm);
  }
  /// Tells the current operator from all others of the model.
  [[nodiscard]] std::size_t operator_id() const { return current_; }
  [[nodiscard]] Index elements(SlotId slot) const { return program_.slots[slot].elements; }
  [[nodiscard]] bool is_tiled(SlotId slot) const { return program_.slots[slot].tiled; }

  /// How many of a slot's `elements` a run of a node sees: one for each sample, or just one.
  [[nodiscard]] auto copies(SlotId slot) const {
    return [tiled = is_tiled(slot)](Index samples) { return tiled ? samples : 1; };
  }

  SlotId tiled(Index elements_per_sample);
  SlotId tiled_indices(Index elements_per_sample, Index element_bytes, IndexRange range = {});
  SlotId shared(Index elements);
  SlotId by_group(Index elements);
  /// A new slot of the same kind, and by default of the same size.
  SlotId like(SlotId slot, std::optional<Index> size = std::nullopt);
  /// A parameter, or some of its rows. Ranges of one parameter must be equal or disjoint.
  SlotId parameter(std::size_t id, std::optional<kernels::Range> rows = std::nullopt);

  void emit(Node node);

  /// For an operator of several stages: notes one stage's gradient rule, and returns its result.
  /// `operands` include the parameters that it uses.
  SlotId chain(const std::vector<SlotId>& operands, Forward stage);
  /// The same for several results. `backward` asks for their gradients, of which one exists at
  /// least.
  void chain(const std::vector<SlotId>& operands, const std::vector<SlotId>& results,
             std::function<void(Tape&)> backward);

  [[nodiscard]] bool wants_gradient(SlotId slot) const { return wanted_[slot]; }
  /// Adds `term` to the gradient of `slot`, if it wants one.
  void add_gradient(SlotId slot, SlotId term);
  /// The sum of the terms so far.
  std::optional<SlotId> gradient(SlotId slot);

 private:
  struct Piece {
    SlotId slot;
    std::vector<std::size_t> moment_offsets;
    std::size_t tensor;
    std::size_t group;
  };
  struct Record {
    std::size_t tensor;
    std::vector<SlotId> results;
    std::function<void(Tape&)> backward;
    std::vector<Piece> first_used;
  };

  Tape(const Graph& graph, const HostLayout& layout, Index batch, bool training);
  SlotId add_slot(const Slot& slot);
  SlotId run_forward();
  void run_backward(const Recipe& recipe);
  void update(const Piece& piece, Optimizer optimizer, std::optional<SlotId> factor);
  Program finish() &&;

  const Graph& graph_;
  const HostLayout& layout_;
  bool training_;
  Program program_;
  std::size_t current_ = 0;
  std::vector<bool> wanted_;                ///< By slot.
  std::vector<std::vector<SlotId>> terms_;  ///< By slot: at most two, which sum to its gradient.
  std::map<std::pair<std::size_t, Index>, SlotId> pieces_;  ///< By parameter and first row.
  std::vector<Record> records_;
  std::vector<SlotId> parameters_used_;  ///< By the current operator.
};

// The nodes that a tape adds by itself. They are defined beside the other operators.

SlotId emit_sum(Tape& tape, SlotId a, SlotId b);
/// Writes the mean cross-entropy to `loss`, and returns its gradient by the logits.
SlotId emit_cross_entropy(Tape& tape, SlotId logits, Index classes, SlotId labels,
                          std::optional<SlotId> weights, SlotId loss);
/// Writes the sum of `terms` to `loss`, and returns its gradient by them.
SlotId emit_total(Tape& tape, SlotId terms, SlotId loss);
/// Adds the squares of `gradient` to `total`, or else to a new sum, and returns that slot.
SlotId emit_squares(Tape& tape, SlotId gradient, std::optional<SlotId> total);
SlotId emit_clip_factor(Tape& tape, SlotId squares, double limit);
void emit_update(Tape& tape, Optimizer optimizer, std::size_t group, SlotId weight, SlotId gradient,
                 const std::vector<SlotId>& moments, std::optional<SlotId> factor);

}  // namespace overspill::graph
