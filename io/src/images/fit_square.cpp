#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>
#include <stdexcept>

#include "decoders.hpp"

namespace overspill::io {
namespace {

using Lanes = float __attribute__((vector_size(16)));

/// The weights of the source pixels from `first` on that make one result pixel. They sum to 1.
struct Taps {
  std::int64_t first = 0;
  std::span<const float> weights;
};

/// Pillow's triangle filter along one axis, for only the pixels that the crop keeps.
class AxisFilter {
 public:
  AxisFilter(std::int64_t length, std::int64_t shorter, std::int64_t size) {
    const auto [scaled, margin] = SquareCrop(length, shorter, size);
    const double scale = static_cast<double>(length) / static_cast<double>(scaled);
    const double radius = std::max(scale, 1.0);
    const auto most_taps = static_cast<std::int64_t>(2 * radius) + 2;
    weights_.resize(size * most_taps);
    taps_.reserve(size);
    for (std::int64_t i = 0; i < size; ++i) {
      const double centre = (margin + i + 0.5) * scale - 0.5;
      const auto first = static_cast<std::int64_t>(std::max(std::floor(centre - radius) + 1, 0.0));
      const auto end = std::min(static_cast<std::int64_t>(std::ceil(centre + radius)), length);
      const std::span<float> weights(&weights_[i * most_taps], end - first);
      float sum = 0;
      for (std::int64_t at = first; at < end; ++at) {
        sum += weights[at - first] = static_cast<float>(radius - std::abs(at - centre));
      }
      for (float& weight : weights) weight /= sum;
      taps_.push_back({first, weights});
    }
  }
  AxisFilter(const AxisFilter&) = delete;
  AxisFilter& operator=(const AxisFilter&) = delete;

  [[nodiscard]] const std::vector<Taps>& taps() const { return taps_; }
  /// The half-open range of the source that is used.
  [[nodiscard]] std::int64_t first() const { return taps_.front().first; }
  [[nodiscard]] std::int64_t end() const {
    return taps_.back().first + std::ssize(taps_.back().weights);
  }

 private:
  std::vector<float> weights_;
  std::vector<Taps> taps_;
};

void add_row(const std::uint8_t* __restrict row, float weight, std::int64_t count,
             float* __restrict sums) {
  for (std::int64_t i = 0; i < count; ++i) sums[i] += weight * row[i];
}

}  // namespace

Image fit_square(const Image& image, std::int64_t size) {
  require_whole(image);
  if (size < 1) {
    throw std::invalid_argument("an image's size must be at least 1, not " + std::to_string(size));
  }
  if (image.height == size && image.width == size) return image;
  const std::int64_t shorter = std::min(image.height, image.width);
  const AxisFilter down(image.height, shorter, size);
  const AxisFilter across(image.width, shorter, size);

  // Rows are blended first: that pass reads the whole source, and it vectorises. One spare value
  // lets the second pass take a pixel as four lanes.
  const std::int64_t left = across.first();
  const std::int64_t count = (across.end() - left) * 3;
  std::vector<float> blended(count + 1);
  Image square{size, size, std::vector<std::uint8_t>(size * size * 3)};
  std::uint8_t* result = square.pixels.data();
  for (const Taps& rows : down.taps()) {
    std::fill(blended.begin(), blended.end(), 0.0F);
    std::int64_t y = rows.first;
    for (const float weight : rows.weights) {
      add_row(&image.pixels[(y++ * image.width + left) * 3], weight, count, blended.data());
    }
    for (const Taps& columns : across.taps()) {
      const float* pixel = &blended[(columns.first - left) * 3];
      Lanes sum = {0.5F, 0.5F, 0.5F, 0.5F};  // So that truncating rounds.
      for (const float weight : columns.weights) {
        Lanes lanes;
        std::memcpy(&lanes, pixel, sizeof lanes);
        sum += weight * lanes;
        pixel += 3;
      }
      for (int channel = 0; channel < 3; ++channel) {
        *result++ = static_cast<std::uint8_t>(sum[channel]);
      }
    }
  }
  return square;
}

}  // namespace overspill::io
