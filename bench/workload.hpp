#pragma once

#include <optional>
#include <overspill/overspill.hpp>
#include <string>

#include "cli/random_samples.hpp"

namespace overspill::bench {

inline constexpr std::size_t kMebibyte = std::size_t{1} << 20U;

struct Workload {
  std::string model;
  std::int64_t batch;
  Shape shape;
  std::int64_t classes;

  [[nodiscard]] Model build() const { return builtin_model(model, {shape, classes}); }
  [[nodiscard]] cli::RandomSamples samples() const {
    return {batch, shape, model == "dgcnn-seg" ? shape[0] : 1, classes};
  }
  /// Such as "resnet50, 32 x 224 x 224 x 3".
  [[nodiscard]] std::string title() const;
};

struct Measurement {
  double seconds = 0;  ///< The median step, leaving out the first.
  double predicted_seconds = 0;
  std::size_t device_bytes = 0;
  std::size_t host_bytes = 0;
  std::size_t resident_bytes = 0;
};

/// Trains on random data, in a process of its own, since a peak of resident memory cannot be reset.
/// So the calling process must not have started threads, which planning does.
Measurement measure(const Workload& work, TrainerOptions options, int steps);

}  // namespace overspill::bench
