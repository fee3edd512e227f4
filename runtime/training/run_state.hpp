#pragma once

#include "overspill/trainer.hpp"
#include "training/json.hpp"
#include "training/loss_watch.hpp"

namespace overspill::training {

/// What a checkpoint's note holds: the part of a run's state that the trainer does not own.
// NOLINTNEXTLINE(bugprone-exception-escape): it is about the destructor of nlohmann's JSON.
struct RunState {
  Json settings;
  StepReport last;
  std::int64_t evaluated_step = 0;
  LossWatch losses;
  /// The step of the latest checkpoint that a good loss followed, or 0. A step's own loss comes
  /// before its update, so it says nothing of the weights that are saved after it.
  std::int64_t good_step = 0;
  bool tracks_good_step = true;  ///< Version 1 did not.

  /// Throws std::invalid_argument unless the note is one of ours.
  static RunState from(const CheckpointInfo& checkpoint);
  [[nodiscard]] std::string note() const;
};

}  // namespace overspill::training
