// One step as kernel launches on slots, before the batch is cut into tiles.
//
// A slot is tiled (each tile has its own) or shared (the step has one). A node with a tiled operand
// runs once a tile. If it writes a shared slot, the first tile writes it and the others add to it
// in order. That one rule covers the loss, weight gradients and BatchNorm's statistics.
//
// The batch may be cut into groups that BatchNorm keeps apart. Each has its own of a shared slot
// that is marked `by_group`, and the same rule joins the groups in any other.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.hpp"
#include "kernels/call.hpp"
#include "overspill/plan.hpp"
#include "scheduler/task_graph.hpp"

namespace overspill::graph {

/// What a slot of indices may hold, so that its readers can be timed on made-up ones.
struct IndexRange {
  Index count = 1;  ///< They are the first `count` multiples of `stride`.
  Index stride = 1;
  bool rising = false;  ///< Otherwise they come in any order.
};

struct Slot {
  Index elements = 0;  ///< For each sample if tiled, and so are the bytes.
  Index element_bytes = kernels::kFloatBytes;
  bool tiled = false;
  std::optional<IndexRange> indices;
  scheduler::Role role = scheduler::Role::transient;
  std::size_t host_offset = 0;
  bool by_group = false;

  [[nodiscard]] Index bytes() const { return elements * element_bytes; }
};

/// What may change from one step to the next without a new plan.
struct StepInputs {
  std::int64_t number = 1;  ///< From 1.
  std::uint64_t seed = 0;
  std::vector<ParameterGroup> groups{{}};  ///< The last also serves all later ones.
  double label_smoothing = 0;
  double loss_scale = 1;  ///< One over the summed weights of the batch's labels.
};

struct Node;

/// A node's view of one of its runs.
struct Binding {
  kernels::Launcher& launcher;
  const StepInputs& step;
  const Node& node;
  std::span<std::byte* const> addresses;  ///< Of the reads, the writes and then the updates.
  kernels::Workspace workspace;
  Index first_sample = 0;
  Index samples = 0;
  kernels::Range group{0, 1};  ///< The samples that BatchNorm joins these with.

  template <class Element>
  [[nodiscard]] Element* as(SlotId slot) const {
    return reinterpret_cast<Element*>(address(slot));
  }
  float* operator[](SlotId slot) const { return as<float>(slot); }
  [[nodiscard]] std::byte* address(SlotId slot) const;
  [[nodiscard]] float* scratch() const { return static_cast<float*>(workspace.data); }
  /// Whether an earlier tile has already written the node's shared results.
  [[nodiscard]] bool accumulate() const { return first_sample > 0; }
  /// The samples before these in their group, which have written its slots already.
  [[nodiscard]] Index earlier_in_group() const { return first_sample - group.begin; }
  [[nodiscard]] Index group_samples() const { return group.end - group.begin; }
  void launch(const kernels::Call& call) const { launcher.launch(call); }
};

/// Its results must be a function of its operands and the step's inputs, so that it can be rerun.
struct Node {
  std::string name;
  std::vector<SlotId> reads;
  std::vector<SlotId> writes;
  std::vector<SlotId> updates;  ///< Shared slots only, and only in a node that is not tiled.
  double flops_per_sample = 0;
  Index gathered_bytes_per_sample = 0;  ///< Read again and again from its operands, by index.
  /// Bytes, given a tile's samples. More samples must never need less.
  std::function<Index(Index)> workspace;
  std::function<void(const Binding&)> run;
  std::string layer;
};

struct Program {
  Index batch = 0;
  Index group = 0;  ///< The samples of each group but the last. At most the batch.
  std::vector<Slot> slots;
  std::vector<Node> nodes;
  std::size_t forward_nodes = 0;  ///< Those before the loss.
  std::size_t slot_bytes = 0;     ///< Of the host arena.
};

}  // namespace overspill::graph
