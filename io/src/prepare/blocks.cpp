#include "prepare/blocks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace overspill::io {

Blocks::Blocks(Geometry scan, double size, std::optional<double> stride)
    : scan_(std::move(scan)),
      size_(size),
      stride_(stride),
      inverse_step_(1 / stride.value_or(size)) {
  constexpr double kMostBlocks = 50e6;
  const auto box = bounds_of(scan_.points);
  if (!box) throw std::invalid_argument("it has no finite point");
  origin_ = box->first;
  for (std::size_t axis = 0; axis < 3; ++axis) extent_[axis] = box->second[axis] - origin_[axis];
  const auto along = [&](std::size_t axis) {
    return std::max(std::ceil((extent_[axis] - size) / stride.value_or(size)) + 1, 1.0);
  };
  if (!(along(0) * along(1) <= kMostBlocks) || !(extent_[2] < 1e30)) {
    throw std::invalid_argument(
        fmt::format("its extent of {:.4g} x {:.4g} x {:.4g} is over {:.0f} blocks of {}; does it "
                    "have stray points, or other units?",
                    extent_[0], extent_[1], extent_[2], kMostBlocks, size));
  }
  counts_ = {static_cast<std::int64_t>(along(0)), static_cast<std::int64_t>(along(1))};
}

template <class Visit>
void Blocks::visit_blocks(const Point& point, const Visit& visit) const {
  if (!is_finite(point)) return;
  const double step = stride_.value_or(size_);
  std::array<std::int64_t, 2> first{};
  std::array<std::int64_t, 2> last{};
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const double place = point[axis] - origin_[axis];
    const auto start = [&](std::int64_t block) { return static_cast<double>(block) * step; };
    last[axis] = std::min(static_cast<std::int64_t>(place * inverse_step_), counts_[axis] - 1);
    if (last[axis] + 1 < counts_[axis] && start(last[axis] + 1) <= place) ++last[axis];
    if (start(last[axis]) > place) --last[axis];
    first[axis] = last[axis] + (stride_ ? 1 : 0);
    while (stride_ && first[axis] > 0 && place <= start(first[axis] - 1) + size_) --first[axis];
  }
  for (std::int64_t x = first[0]; x <= last[0]; ++x) {
    for (std::int64_t y = first[1]; y <= last[1]; ++y) visit(x * counts_[1] + y);
  }
}

std::vector<std::vector<std::uint32_t>> Blocks::sample(std::size_t count, Random& random) const {
  // A counting sort. Each start moves to its block's end as the block fills.
  std::vector<std::size_t> starts(counts_[0] * counts_[1] + 1);
  for (const Point& point : scan_.points)
    visit_blocks(point, [&](std::int64_t block) { ++starts[block + 1]; });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<std::uint32_t> members(starts.back());
  for (std::uint32_t i = 0; i < scan_.points.size(); ++i) {
    visit_blocks(scan_.points[i], [&](std::int64_t block) { members[starts[block]++] = i; });
  }
  std::vector<std::vector<std::uint32_t>> blocks;
  std::vector<std::uint32_t> chosen;
  std::size_t fullest = 0;
  for (std::size_t block = 0, begin = 0; block + 1 < starts.size(); begin = starts[block++]) {
    fullest = std::max(fullest, starts[block] - begin);
    if (starts[block] - begin < kLeastBlockPoints) continue;
    chosen.assign(members.begin() + begin, members.begin() + starts[block]);
    draw(chosen, count, random);
    blocks.push_back(chosen);
  }
  if (blocks.empty()) {
    throw std::invalid_argument(fmt::format(
        "it yields no block: its {} points span {:.4g} x {:.4g} x {:.4g}, and all {} blocks of "
        "size {} were dropped, since the fullest has {} points and {} are needed",
        scan_.points.size(), extent_[0], extent_[1], extent_[2], starts.size() - 1, size_, fullest,
        kLeastBlockPoints));
  }
  return blocks;
}

std::vector<float> Blocks::channels(const std::vector<std::uint32_t>& points) const {
  // The gathering has a loop of its own, so that many cache misses are in flight at once.
  std::vector<Point> places(points.size());
  std::vector<std::array<std::uint8_t, 3>> colours(points.size());
  for (std::size_t i = 0; i < points.size(); ++i) places[i] = scan_.points[points[i]];
  for (std::size_t i = 0; i < points.size() && !scan_.colours.empty(); ++i)
    colours[i] = scan_.colours[points[i]];
  Point centre{places[0][0], places[0][1], origin_[2]};
  Point inverse{};
  for (std::size_t axis = 0; axis < 3; ++axis)
    inverse[axis] = extent_[axis] > 0 ? 1 / extent_[axis] : 0;
  for (const Point& place : places)
    centre = {std::min(centre[0], place[0]), std::min(centre[1], place[1]), centre[2]};
  centre = {centre[0] + size_ / 2, centre[1] + size_ / 2, centre[2]};
  std::vector<float> values(points.size() * kBlockChannels);
  for (std::size_t i = 0; i < points.size(); ++i) {
    float* out = &values[i * kBlockChannels];
    for (std::size_t axis = 0; axis < 3; ++axis) {
      out[axis] = static_cast<float>(places[i][axis] - centre[axis]);
      out[3 + axis] = static_cast<float>(colours[i][axis] * (1 / 255.0));
      out[6 + axis] = static_cast<float>((places[i][axis] - origin_[axis]) * inverse[axis]);
    }
  }
  return values;
}

}  // namespace overspill::io
