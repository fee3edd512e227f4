#pragma once

#include <cmath>

#include "io/data_set.hpp"

namespace overspill::io {

/// Each channel's mean and deviation. The sums are whole numbers, so their order does not matter.
class PixelSums {
 public:
  explicit PixelSums(std::size_t channels) : sums_(channels), squares_(channels) {}

  /// `padding` of the pixels are black, and do not count.
  void add(std::span<const std::uint8_t> pixels, std::int64_t padding = 0) {
    const std::size_t channels = sums_.size();
    for (std::size_t c = 0; c < channels; ++c) {
      std::uint64_t sum = 0;
      std::uint64_t square = 0;
      for (std::size_t i = c; i < pixels.size(); i += channels) {
        sum += pixels[i];
        square += std::uint64_t{pixels[i]} * pixels[i];
      }
      sums_[c] += sum;
      squares_[c] += square;
    }
    count_ += pixels.size() / channels - padding;
  }

  [[nodiscard]] Scaling scaling() const {
    Scaling scaling;
    for (std::size_t c = 0; c < sums_.size(); ++c) {
      const double mean = static_cast<double>(sums_[c]) / static_cast<double>(count_);
      const double variance =
          static_cast<double>(squares_[c]) / static_cast<double>(count_) - mean * mean;
      scaling.mean.push_back(static_cast<float>(mean / 255));
      scaling.deviation.push_back(variance > 1e-9 ? static_cast<float>(std::sqrt(variance) / 255)
                                                  : 1);
    }
    return scaling;
  }

 private:
  std::vector<std::uint64_t> sums_;
  std::vector<std::uint64_t> squares_;
  std::uint64_t count_ = 0;
};

}  // namespace overspill::io
