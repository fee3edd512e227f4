#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "overspill/plan.hpp"

namespace overspill {

namespace profiling {
struct Findings;
}

/// Time that compute spent waiting for the copies of one tensor, over all its tiles.
struct Stall {
  std::string tensor;
  std::string layer;
  bool for_room = false;  ///< It waited for the tensor to leave, not to arrive.
  double seconds = 0;
};

/// Times are means a step. A step is its compute time plus its stall time.
struct ProfileSummary {
  std::int64_t steps = 0;
  double step_seconds = 0;
  double compute_seconds = 0;
  double recompute_seconds = 0;  ///< A part of the compute time.
  double stall_seconds = 0;
  double link_stall_seconds =
      0;  ///< A part of the stall time, as is the next. Launches are the rest.
  double data_stall_seconds = 0;
  double copy_seconds = 0;             ///< While either direction is busy.
  double hidden_copy_fraction = 0;     ///< Of that, while compute ran.
  double upload_bytes_per_second = 0;  ///< While that direction is busy, as is the next.
  double download_bytes_per_second = 0;
  /// "kernel-bound", "recompute-bound", "link-bound", "input-bound", "launch-bound" or
  /// "collective-bound".
  std::string verdict;
  std::string advice;
  std::vector<Stall> worst_stalls;
  double collective_seconds = 0;          ///< With several ranks, and the waits for them.
  double hidden_collective_fraction = 1;  ///< Of that, while compute ran.
  double collective_stall_seconds = 0;    ///< One more part of the stall time.

  [[nodiscard]] double launch_stall_seconds() const {
    return stall_seconds - link_stall_seconds - data_stall_seconds - collective_stall_seconds;
  }
};

/// Where the time of some steps went. It outlives its trainer.
class Profile {
 public:
  explicit Profile(std::shared_ptr<const profiling::Findings> findings)
      : findings_(std::move(findings)) {}

  [[nodiscard]] const ProfileSummary& summary() const;
  /// Chrome trace JSON. Like the next, it replaces the file atomically.
  void write_trace(const std::filesystem::path& path) const;
  /// One HTML file that works offline.
  void write_report(const std::filesystem::path& path, const std::string& title) const;

 private:
  std::shared_ptr<const profiling::Findings> findings_;
};

/// One step of `plan(model, options)` as the simulator plays it, marked as predicted.
Profile predict_profile(const Model& model, const TrainerOptions& options);

}  // namespace overspill
