// The order of samples, and their augmentation. Both are functions of a seed alone.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace overspill::io {

/// SplitMix64. It is the same everywhere, as the standard's distributions are not, and costs
/// nothing to seed for each sample.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits() {
    std::uint64_t word = state_ += 0x9e3779b97f4a7c15ULL;
    word = (word ^ (word >> 30U)) * 0xbf58476d1ce4e5b9ULL;
    word = (word ^ (word >> 27U)) * 0x94d049bb133111ebULL;
    return word ^ (word >> 31U);
  }
  /// From 0 up to 1.
  double fraction() {
    return static_cast<double>(static_cast<std::int64_t>(bits() >> 11U)) * 0x1p-53;
  }
  std::size_t below(std::size_t limit) {
    return limit <= UINT32_MAX / 256 ? (bits() >> 24U) * limit >> 40U : bits() % limit;
  }
  float between(float low, float high) {
    return low + (high - low) * static_cast<float>(bits() >> 40U) / (1U << 24U);
  }

 private:
  std::uint64_t state_;
};

/// Which samples each step of a run takes.
class BatchOrder {
 public:
  /// Without a seed, samples keep their order. Throws if no batch is left.
  BatchOrder(std::int64_t samples, std::int64_t batch_size, bool drop_last,
             std::optional<std::uint64_t> seed);

  [[nodiscard]] std::int64_t steps_per_epoch() const { return steps_per_epoch_; }
  /// `step` counts from 0, across epochs.
  std::vector<std::int64_t> batch(std::int64_t step);

 private:
  std::int64_t batch_size_;
  std::int64_t steps_per_epoch_;
  std::optional<std::uint64_t> seed_;
  std::int64_t epoch_ = -1;  ///< The one that `order_` is for.
  std::vector<std::int64_t> order_;
};

struct Cloud {
  std::span<float> values;  ///< [points, channels], starting with x, y and z.
  std::int64_t channels = 0;
  std::span<std::int32_t> labels;  ///< One, or one a point.
};

/// Scales each axis by 2/3 to 3/2 and shifts it by up to 0.2, as DGCNN's recipe does.
void scale_and_shift(const Cloud& cloud, Random& random);
void shuffle_points(const Cloud& cloud, Random& random);

/// Standardised images of [frames, height, width, channels], which all change alike.
struct Frames {
  std::span<float> values;
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t channels = 0;
};

/// Mirrors half of all samples. Small images also shift by up to an eighth, as for CIFAR. Others
/// are cropped and enlarged again: to 8% or more of the area as for ImageNet, or 44% for TSN's
/// clips.
void crop_and_flip(const Frames& frames, Random& random);

}  // namespace overspill::io
