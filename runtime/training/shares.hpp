#pragma once

#include "devices/team.hpp"
#include "ops/operator.hpp"

namespace overspill::training {

/// Which samples of a batch are one rank's. Ranks take runs of a full batch in rank order, of whole
/// BatchNorm groups if there are enough. A short batch fills the same runs from the start, so the
/// last ranks may get nothing. Without ranks, or if each has its own caller, all are its own.
class Shares {
 public:
  /// Throws std::invalid_argument if the batch has fewer samples than there are ranks.
  explicit Shares(const TrainerOptions& options);

  /// The size of a full batch.
  [[nodiscard]] ir::Index batch() const { return batch_; }
  [[nodiscard]] kernels::Range of(ir::Index samples) const { return of(samples, own_); }
  [[nodiscard]] kernels::Range of(ir::Index samples, int rank) const;
  /// Whether some rank's last BatchNorm group would hold a single sample.
  [[nodiscard]] bool leave_one_alone(ir::Index samples) const;
  /// The options with this rank's batch sizes.
  [[nodiscard]] TrainerOptions own(TrainerOptions options) const;

 private:
  ir::Index batch_;
  std::optional<ir::Index> group_;
  int count_ = 1;
  int own_ = 0;
};

/// Null without ranks, and for a plan alone.
inline devices::Team* team_of(const TrainerOptions& options) {
  return options.ranks ? options.ranks->team.get() : nullptr;
}
/// Whether this is rank 0, or the only one.
inline bool leads(const TrainerOptions& options) {
  return !options.ranks || options.ranks->own() == 0;
}

}  // namespace overspill::training
