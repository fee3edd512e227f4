#pragma once

#include "io/data_set.hpp"
#include "overspill/data.hpp"

namespace overspill::training {

class StoredSamples final : public Samples {
 public:
  explicit StoredSamples(io::Split split) : split_(std::move(split)) {}

  [[nodiscard]] std::int64_t size() const override { return split_.size(); }
  [[nodiscard]] Shape sample_shape() const override { return split_.sample_shape(); }
  [[nodiscard]] std::int64_t labels_per_sample() const override {
    return split_.labels_per_sample();
  }
  void read(std::span<const std::int64_t> indices, std::span<float> data,
            std::span<std::int32_t> labels) override {
    split_.read(indices, data, labels);
  }
  [[nodiscard]] std::uint64_t fingerprint() const override { return split_.fingerprint(); }

  io::Split& split() { return split_; }

 private:
  io::Split split_;
};

}  // namespace overspill::training
