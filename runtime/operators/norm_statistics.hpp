#pragma once

#include "kernels/trees.hpp"
#include "operators/fusable.hpp"

namespace overspill::operators {

/// The part of one BatchNorm call that joins the tiles: its statistics, and its gradient sums.
/// Fused operators bring their own ways to read the input.
class NormStatistics {
 public:
  NormStatistics(Tape& tape, NormLayer layer);

  [[nodiscard]] SlotId weight() const { return weight_; }
  /// They outlive the update of the weights, so what reads them can be recomputed at any time.
  [[nodiscard]] SlotId coefficients() const { return coefficients_; }

  /// In training, adds a node that reads all rows, `group` at a time, as `rows_of(binding)`.
  template <class RowsOf>
  void measure(Tape& tape, graph::Node node, Index group, RowsOf rows_of) const {
    if (!moments_) return;
    node.writes = {*moments_};
    node.workspace = workspace(layer_.rows, group);
    node.run = [=, *this](const Binding& b) {
      const kernels::GroupMoments<decltype(rows_of(b))> leaves{
          rows_of(b), b.scratch(), b.samples * layer_.rows, group, layer_.channels};
      kernels::accumulate_moments(b.launcher, leaves, b[*moments_],
                                  b.earlier_in_group() * layer_.rows);
    };
    tape.emit(std::move(node));
  }
  void measure(Tape& tape, SlotId x) const;
  /// Adds the coefficients. The next tiled node that reads them waits for all tiles.
  void settle(Tape& tape) const;

  /// Adds a node that sums over `rows` of each sample, and hands the parameters their gradients.
  /// `leaves_of(binding)` gives the NormGradientSums, whose `sums` are the scratch space.
  /// Returns the slot for `totals`. Frozen statistics pass on no gradient, so they give one that
  /// nothing has to wait for.
  template <class LeavesOf>
  SlotId sum_gradient(Tape& tape, graph::Node node, Index rows, Index group,
                      LeavesOf leaves_of) const {
    const SlotId sums = tape.by_group(2 * layer_.channels);
    node.writes.push_back(sums);
    node.workspace = workspace(rows, group);
    node.run = [=, width = 2 * layer_.channels](const Binding& b) {
      b.launch(leaves_of(b));
      const Index parts = kernels::ceil_div(b.samples * rows, group);
      kernels::sum_all_rows(
          b.launcher, {b.scratch(), b[sums], parts, parts, width, 1.0F, b.earlier_in_group() > 0},
          b.scratch() + parts * width);
    };
    tape.emit(std::move(node));
    hand_out(tape, sums);
    return moments_ ? sums : coefficients_;
  }

  /// The slots of a NormGradientSums on stored rows.
  struct Upstream {
    SlotId x;
    SlotId dy;
    float slope = kNoActivation;
    std::optional<SlotId> gated;
    std::optional<SlotId> mask;
    std::optional<SlotId> more_dy;
  };
  SlotId sum_gradient(Tape& tape, const Upstream& upstream) const;

  [[nodiscard]] kernels::NormTotals totals(const Binding& b, SlotId sums) const;
  /// Adds activation(norm(x)), for stored rows.
  SlotId apply(Tape& tape, SlotId x, float slope) const;

 private:
  [[nodiscard]] std::function<Index(Index)> workspace(Index rows, Index group) const;
  [[nodiscard]] Index group_rows(const Binding& b) const { return b.group_samples() * layer_.rows; }
  /// What each row counts for in the statistics.
  [[nodiscard]] float share(const Binding& b) const {
    return 1.0F / static_cast<float>(group_rows(b));
  }
  void hand_out(Tape& tape, SlotId sums) const;

  NormLayer layer_;
  SlotId weight_;
  SlotId bias_;
  SlotId coefficients_;
  std::optional<SlotId> moments_;  ///< Empty in evaluation, or if the statistics are frozen.
};

}  // namespace overspill::operators
