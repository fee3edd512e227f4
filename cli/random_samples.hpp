#pragma once

#include <algorithm>
#include <random>

#include "overspill/data.hpp"

namespace overspill::cli {

/// Samples for timing alone. A long period of random values repeats, so reading costs only a copy.
class RandomSamples final : public Samples {
 public:
  RandomSamples(std::int64_t count, Shape shape, std::int64_t labels_per_sample,
                std::int64_t classes)
      : count_(count),
        shape_(std::move(shape)),
        labels_(labels_per_sample),
        classes_(classes),
        period_(kPeriod) {
    std::normal_distribution<float> normal;
    for (float& value : period_) value = normal(random_);
  }

  [[nodiscard]] std::int64_t size() const override { return count_; }
  [[nodiscard]] Shape sample_shape() const override { return shape_; }
  [[nodiscard]] std::int64_t labels_per_sample() const override { return labels_; }
  void read(std::span<const std::int64_t> /*indices*/, std::span<float> data,
            std::span<std::int32_t> labels) override {
    for (std::size_t i = 0; i < data.size(); i += kPeriod)
      std::copy_n(period_.begin(), std::min(kPeriod, data.size() - i), &data[i]);
    for (std::int32_t& label : labels) label = static_cast<std::int32_t>(random_() % classes_);
  }

 private:
  static constexpr std::size_t kPeriod = 100'003;

  std::int64_t count_;
  Shape shape_;
  std::int64_t labels_;
  std::int64_t classes_;
  std::mt19937 random_;
  std::vector<float> period_;
};

}  // namespace overspill::cli
