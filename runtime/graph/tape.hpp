#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "graph/host_layout.hpp"
#include "graph/program.hpp"
#include "overspill/plan.hpp"

namespace overspill::graph {

/// Where operators write their nodes, and which collects the gradients that they hand back.
class Tape {
 public:
  /// The forward pass, the loss, the gradients, and each update as soon as its gradient is whole.
  static Program training(const Graph& graph, const HostLayout& layout, Index batch,
                          Optimizer optimizer);
  /// The forward pass, with running statistics and no dropout, leaving the logits on the host.
  static Program evaluation(const Graph& graph, const HostLayout& layout, Index batch);

  [[nodiscard]] bool is_training() const { return training_; }
  [[nodiscard]] Index batch() const { return program_.batch; }
  /// Tells the current operator from all others of the model.
  [[nodiscard]] std::size_t operator_id() const { return current_; }
  [[nodiscard]] Index elements(SlotId slot) const { return program_.slots[slot].elements; }
  [[nodiscard]] bool is_tiled(SlotId slot) const { return program_.slots[slot].tiled; }

  SlotId tiled(Index elements_per_sample);
  SlotId tiled_indices(Index elements_per_sample, Index element_bytes, IndexRange range = {});
  SlotId shared(Index elements);
  /// A new slot of the same size and kind.
  SlotId like(SlotId slot);
  /// A parameter, or some of its rows. Ranges of one parameter must be equal or disjoint.
  SlotId parameter(std::size_t id, std::optional<kernels::Range> rows = std::nullopt);

  void emit(Node node);

  /// For an operator of several stages: notes one stage's gradient rule, and returns its result.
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
  void run_backward(Optimizer optimizer);

  const Graph& graph_;
  const HostLayout& layout_;
  bool training_;
  Program program_;
  std::size_t current_ = 0;
  std::vector<bool> wanted_;                ///< By slot.
  std::vector<std::vector<SlotId>> terms_;  ///< By slot: at most two, which sum to its gradient.
  std::map<std::pair<std::size_t, Index>, SlotId> pieces_;  ///< By parameter and first row.
  std::vector<Record> records_;
  bool uses_trainable_ = false;  ///< Of the current operator.
};

// The nodes that a tape adds by itself. They are defined beside the other operators.

SlotId emit_sum(Tape& tape, SlotId a, SlotId b);
/// Writes the mean cross-entropy to `loss`, and returns its gradient by the logits.
SlotId emit_cross_entropy(Tape& tape, SlotId logits, Index classes, SlotId labels, SlotId loss);
void emit_update(Tape& tape, Optimizer optimizer, SlotId weight, SlotId gradient,
                 const std::vector<SlotId>& moments);

}  // namespace overspill::graph
