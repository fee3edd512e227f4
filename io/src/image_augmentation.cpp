#include <algorithm>
#include <cmath>

#include "io/sampling.hpp"

namespace overspill::io {
namespace {

/// A position of the result as a blend of two stored ones. The weights are zero in the padding.
struct Tap {
  std::int64_t first;
  std::int64_t second;
  float first_weight;
  float second_weight;
};

std::vector<Tap> shifted(std::int64_t size, Random& random) {
  const std::int64_t shift = static_cast<std::int64_t>(random.below(size / 8 * 2 + 1)) - size / 8;
  std::vector<Tap> taps;
  for (std::int64_t i = shift; i < size + shift; ++i) {
    const std::int64_t from = std::clamp<std::int64_t>(i, 0, size - 1);
    taps.push_back({from, from, from == i ? 1.0F : 0.0F, 0});
  }
  return taps;
}

std::vector<Tap> cropped(std::int64_t size, double share, Random& random) {
  const auto whole = static_cast<double>(size);
  const double start = random.fraction() * (1 - share) * whole;
  std::vector<Tap> taps;
  for (std::int64_t i = 0; i < size; ++i) {
    const double place =
        std::clamp(start + (static_cast<double>(i) + 0.5) * share - 0.5, 0.0, whole - 1);
    const auto first = static_cast<std::int64_t>(place);
    const auto weight = static_cast<float>(place - static_cast<double>(first));
    taps.push_back({first, std::min(first + 1, size - 1), 1 - weight, weight});
  }
  return taps;
}

}  // namespace

void crop_and_flip(const Frames& frames, Random& random) {
  constexpr std::int64_t kLargestSmall = 64;
  const std::int64_t row_floats = frames.width * frames.channels;
  const std::int64_t frame_floats = frames.height * row_floats;
  const bool small = std::max(frames.height, frames.width) <= kLargestSmall;
  const double area = random.between(std::ssize(frames.values) > frame_floats ? 0.44F : 0.08F, 1);
  const double aspect = std::pow(4.0 / 3, random.between(-1, 1));
  const auto along = [&](std::int64_t size, double ratio) {
    return small ? shifted(size, random)
                 : cropped(size, std::min(std::sqrt(area * ratio), 1.0), random);
  };
  const std::vector<Tap> down = along(frames.height, 1 / aspect);
  std::vector<Tap> across = along(frames.width, aspect);
  if (random.below(2) == 1) std::reverse(across.begin(), across.end());

  std::vector<float> frame(frame_floats);
  std::vector<float> row(row_floats);
  for (auto out = frames.values.begin(); out != frames.values.end();) {
    std::copy_n(out, frame_floats, frame.begin());
    for (const Tap& y : down) {
      for (std::int64_t i = 0; i < row_floats; ++i) {
        row[i] = frame[y.first * row_floats + i] * y.first_weight +
                 frame[y.second * row_floats + i] * y.second_weight;
      }
      for (const Tap& x : across) {
        for (std::int64_t c = 0; c < frames.channels; ++c) {
          *out++ = row[x.first * frames.channels + c] * x.first_weight +
                   row[x.second * frames.channels + c] * x.second_weight;
        }
      }
    }
  }
}

}  // namespace overspill::io
