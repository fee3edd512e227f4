#pragma once

#include "overspill/profile.hpp"
#include "profiling/timeline.hpp"

namespace overspill::profiling {

/// One layer's share of a mean step.
struct LayerTimes {
  std::string name;
  double compute_seconds = 0;
  double recompute_seconds = 0;
  double stall_seconds = 0;  ///< Of waiting for the copies of its tensors.
  double upload_bytes = 0;
  double download_bytes = 0;
};

struct Analysis {
  ProfileSummary summary;  ///< Without advice, which needs plans.
  std::vector<LayerTimes> layers;
};

/// Uses nothing that the trace lacks, and no prediction.
Analysis analyse(const Timeline& timeline);

}  // namespace overspill::profiling
