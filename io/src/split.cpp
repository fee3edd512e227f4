#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "files.hpp"
#include "shard.hpp"

namespace overspill::io {

Split::Split(std::vector<Run> runs, Scaling scaling, std::size_t cache_bytes)
    : runs_(std::move(runs)), scaling_(std::move(scaling)) {
  std::set<const Shard*> counted;
  std::size_t bytes = 0;
  for (const Run& run : runs_) {
    ends_.push_back((ends_.empty() ? 0 : ends_.back()) + run.count);
    if (counted.insert(run.shard.get()).second) bytes += run.shard->stored_bytes();
  }
  cached_ = bytes <= cache_bytes;
}

Shape Split::sample_shape() const { return runs_.front().shard->sample_shape(); }

std::int64_t Split::labels_per_sample() const { return runs_.front().shard->labels_per_sample(); }

void Split::read(std::span<const std::int64_t> indices, std::span<float> data,
                 std::span<std::int32_t> labels) {
  const std::size_t floats = runs_.front().shard->sample_elements();
  const std::size_t label_count = labels_per_sample();
  if (data.size() != indices.size() * floats || labels.size() != indices.size() * label_count) {
    throw std::invalid_argument("the buffers do not have the size of the samples asked for");
  }
  // In stored order, so that each file is opened once and neighbours share a read.
  std::vector<std::size_t> places(indices.size());
  std::iota(places.begin(), places.end(), 0);
  std::stable_sort(places.begin(), places.end(),
                   [&](std::size_t a, std::size_t b) { return indices[a] < indices[b]; });
  Shard* current = nullptr;
  for (std::size_t i = 0; i < places.size();) {
    const std::size_t place = places[i];
    const std::int64_t index = indices[place];
    if (index < 0 || index >= size()) {
      throw std::invalid_argument(fmt::format("there is no sample {} among {}", index, size()));
    }
    const auto end = std::upper_bound(ends_.begin(), ends_.end(), index);
    const Run& run = runs_[end - ends_.begin()];
    std::size_t count = 1;
    while (i + count < places.size() && places[i + count] == place + count &&
           indices[place + count] == indices[place + count - 1] + 1 &&
           indices[place + count] < *end) {
      ++count;
    }
    if (current != nullptr && current != run.shard.get()) current->close();
    current = run.shard.get();
    if (cached_) current->cache();
    const std::int64_t row = run.first + run.count - (*end - index);
    current->read(row, data.subspan(place * floats, count * floats),
                  labels.subspan(place * label_count, count * label_count));
    for (std::size_t j = 0; j < count; ++j, ++i) {
      finish(*current, row + static_cast<std::int64_t>(j),
             data.subspan((place + j) * floats, floats));
    }
  }
  if (current != nullptr) current->close();
}

/// Standardises bytes. Refuses floats that are not finite, since a ReLU or a maximum could hide
/// them.
void Split::finish(const Shard& shard, std::int64_t row, std::span<float> sample) const {
  if (!shard.holds_bytes()) {
    const auto bad =
        std::count_if(sample.begin(), sample.end(), [](float v) { return !std::isfinite(v); });
    if (bad > 0) refuse(shard.path(), fmt::format("sample {} has a value that is not finite", row));
    return;
  }
  const std::size_t channels = scaling_.mean.size();
  for (std::size_t c = 0; c < channels; ++c) {
    const float scale = 1 / (255 * scaling_.deviation[c]);
    const float shift = scaling_.mean[c] / scaling_.deviation[c];
    for (std::size_t i = c; i < sample.size(); i += channels) sample[i] = sample[i] * scale - shift;
  }
}

}  // namespace overspill::io
