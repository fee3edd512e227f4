#include "io/prepare.hpp"

#include <stdexcept>

namespace overspill {
namespace {

void check_ranges(const PrepareOptions& options) {
  const auto require = [](bool holds, const char* message) {
    if (!holds) throw std::invalid_argument(message);
  };
  const auto within = [](auto value, double low, double high) {
    return value >= low && value <= high;
  };
  require(within(options.points.value_or(2), 2, 1e6), "a sample must have 2 to 1000000 points");
  require(within(options.block_size, 1e-9, 1e9), "the block size must be from 1e-9 to 1e9");
  require(within(options.stride.value_or(options.block_size) / options.block_size, 0.0999, 1000),
          "the stride must be from a tenth of the block size to 1000 times it");
  require(within(options.size.value_or(1), 1, 4096), "the size must be from 1 to 4096");
  require(within(options.segments.value_or(1), 1, 1024), "there must be 1 to 1024 segments");
  require(options.segments.value_or(1) * options.size.value_or(224) * options.size.value_or(224) <=
              100'000'000,
          "a clip can have at most 100 million pixels");
  require(within(options.test_fraction.value_or(0), 0, 0.999),
          "the test fraction must be 0 or more, and below 1");
  require(!options.segments || (options.masks.empty() && !options.full_size),
          "clips take neither masks nor their full size");
  require(!(options.size && options.full_size), "give a size or the full size, not both");
  require(!options.unlabelled || options.masks.empty(), "unlabelled data has no masks");
  require(options.spacing.size() <= 1 || options.spacing.size() == 3,
          "the spacing must be one number or three");
  for (const double spacing : options.spacing)
    require(within(spacing, 1e-6, 1e6), "the spacing must be from 1e-6 to 1e6");
  require(within(options.threads.value_or(1), 1, 1024), "there must be 1 to 1024 threads");
}

}  // namespace

PreparedData prepare(RawData kind, const std::filesystem::path& source,
                     const std::filesystem::path& out, const PrepareOptions& options) {
  check_ranges(options);
  const auto run = kind == RawData::images    ? io::prepare_images
                   : kind == RawData::shapes  ? io::prepare_shapes
                   : kind == RawData::volumes ? io::prepare_volumes
                                              : io::prepare_scenes;
  return run({options, source, out});
}

}  // namespace overspill
