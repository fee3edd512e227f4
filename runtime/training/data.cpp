// The public face of io/'s data sets.
#include "overspill/data.hpp"

#include "io/data_set.hpp"
#include "io/prepare.hpp"

namespace overspill {
namespace {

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

 private:
  io::Split split_;
};

}  // namespace

DataSet open_data(const std::filesystem::path& path, const DataOptions& options) {
  io::DataSet stored =
      io::open_data_set(path, {options.classes, options.points, options.test_area});
  return {std::make_unique<StoredSamples>(std::move(stored.train)),
          stored.test ? std::make_unique<StoredSamples>(std::move(*stored.test)) : nullptr,
          stored.classes,
          std::move(stored.class_names),
          std::move(stored.scaling.mean),
          std::move(stored.scaling.deviation),
          std::move(stored.warnings)};
}

PreparedData prepare_images(const std::filesystem::path& source, const std::filesystem::path& out) {
  io::Prepared prepared = io::prepare_idx_images(source, out);
  return {prepared.train_samples, prepared.test_samples, std::move(prepared.classes)};
}

}  // namespace overspill
