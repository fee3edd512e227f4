#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "scheduler/task_graph.hpp"

namespace overspill::training {

/// What has been measured on one device, kept in a JSON file between runs. It is only ever a
/// saving: a file that is missing, damaged or cannot be written means that costs are measured
/// again.
class CostCache {
 public:
  /// Past this many kinds of task, which is some dozens of models, the next to be timed starts
  /// anew.
  static constexpr std::size_t kMostTasks = 20'000;

  /// `device` holds everything that the figures depend on.
  CostCache(const std::filesystem::path& folder, std::string device);

  void save() const;

  std::map<int, scheduler::Link> links;   ///< By the eighths of the host arena that are not pinned.
  std::size_t pinnable_bytes = SIZE_MAX;  ///< What the system pinned when it last refused more.
  std::map<std::string, double> task_seconds;

 private:
  std::string device_;
  std::filesystem::path path_;
};

}  // namespace overspill::training
