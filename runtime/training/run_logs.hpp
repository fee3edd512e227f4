#pragma once

#include <optional>

#include "overspill/trainer.hpp"
#include "training/json.hpp"
#include "training/open_file.hpp"

namespace overspill::training {

/// The figures that are not by class, under the keys that logs and results share.
Json overall_metrics(const Metrics& metrics);

/// A run's figures, as JSON lines and as TensorBoard events.
class RunLogs {
 public:
  /// Drops the lines after `steps`, and the evaluations after `evaluated_step`: they will come
  /// again.
  RunLogs(const std::filesystem::path& folder, std::int64_t steps, std::int64_t evaluated_step);

  void add_step(const StepReport& report);
  void add_evaluation(const StepReport& after, const Metrics& metrics);
  /// Before a checkpoint, so that none that outlives a power cut is ahead of the logs.
  void flush_to_disk() const;

 private:
  std::filesystem::path folder_;
  OpenFile steps_;
  std::optional<OpenFile> evaluations_;
  OpenFile events_;
};

}  // namespace overspill::training
