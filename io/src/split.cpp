#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "checksum.hpp"
#include "shard.hpp"

namespace overspill::io {

Split::Split(std::vector<Run> runs, Scaling scaling, Labelling labelling,
             std::vector<std::string> names)
    : runs_(std::move(runs)),
      scaling_(std::move(scaling)),
      labelling_(std::move(labelling)),
      names_(std::move(names)) {
  for (const Run& run : runs_) ends_.push_back((ends_.empty() ? 0 : ends_.back()) + run.count);
}

std::vector<std::int64_t> Split::count_labels(std::int64_t classes) {
  const std::int64_t block = std::max<std::int64_t>((1 << 20) / labels_per_sample(), 1);
  std::vector<std::int64_t> counts(classes);
  std::vector<std::int32_t> labels;
  for (const Run& run : runs_) {
    for (std::int64_t done = 0; done < run.count; done += block) {
      labels.resize(std::min(block, run.count - done) * labels_per_sample());
      run.shard->read_labels(run.first + done, labels);
      renumber(labels);
      for (const std::int32_t label : labels) {
        if (label != labelling_.ignored) ++counts.at(label);
      }
    }
    run.shard->close();
  }
  return counts;
}

std::uint64_t Split::fingerprint() const {
  constexpr std::uint64_t kMostBytes = std::uint64_t{4} << 30U;
  constexpr std::uint64_t kBlockBytes = std::uint64_t{4} << 20U;
  const auto require_unchanged = [&] {
    for (const Run& run : runs_) run.shard->require_unchanged();
  };
  require_unchanged();
  std::vector<std::filesystem::path> files;
  std::uint64_t total = 0;
  Checksum sum;
  for (const Run& run : runs_) {
    const std::array rows{run.first, run.count};
    sum.add(std::as_bytes(std::span(rows)));
    if (!files.empty() && files.back() == run.shard->path()) continue;
    total += std::filesystem::file_size(files.emplace_back(run.shard->path()));
  }
  for (const std::filesystem::path& file : files) {
    const std::uint64_t bytes = std::filesystem::file_size(file);
    for (std::uint64_t at = 0; at < bytes; at += (total / kMostBytes + 1) * kBlockBytes)
      sum.add_from_file(file, at, std::min(kBlockBytes, bytes - at));
  }
  require_unchanged();
  return total << 32U | sum.value();
}

std::pair<Shard*, std::int64_t> Split::locate(std::int64_t index) const {
  if (index < 0 || index >= size()) {
    throw std::invalid_argument(fmt::format("there is no sample {} among {}", index, size()));
  }
  const auto end = std::upper_bound(ends_.begin(), ends_.end(), index);
  const Run& run = runs_[end - ends_.begin()];
  return {run.shard.get(), run.first + run.count - (*end - index)};
}

Placement Split::placement(std::int64_t index) {
  const auto [shard, row] = locate(index);
  return shard->placement(row);
}

std::map<std::string, std::int64_t> Split::other_label_keys() {
  return runs_.front().shard->other_label_keys();
}

void Split::renumber(std::span<std::int32_t> labels) const {
  for (std::int32_t& label : labels) {
    if (label >= 0 && label < std::ssize(labelling_.renumbered))
      label = labelling_.renumbered[label];
    if (label == -1 && labelling_.has_void)
      label = static_cast<std::int32_t>(labelling_.ignored.value());
  }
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
  // In stored order, so that each file is opened once.
  std::vector<std::size_t> places(indices.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::stable_sort(places, {}, [&](std::size_t place) { return indices[place]; });
  Shard* current = nullptr;
  for (const std::size_t place : places) {
    const auto [shard, row] = locate(indices[place]);
    if (current != nullptr && current != shard) current->close();
    current = shard;
    const std::span<float> sample = data.subspan(place * floats, floats);
    current->read(row, sample, labels.subspan(place * label_count, label_count));
    finish(*current, row, sample);
  }
  if (current != nullptr) current->close();
  renumber(labels);
}

void Split::read_slab(std::int64_t index, std::int64_t first, std::span<float> data,
                      std::span<std::int32_t> labels) {
  const auto [shard, row] = locate(index);
  shard->read_slab(row, first, data, labels);
  shard->close();
  finish(*shard, row, data);
  renumber(labels);
}

/// Standardises bytes. Refuses floats that are not finite, since a ReLU or a maximum could hide
/// them.
void Split::finish(const Shard& shard, std::int64_t row, std::span<float> sample) const {
  if (!shard.holds_bytes()) {
    const auto bad = std::ranges::count_if(sample, [](float v) { return !std::isfinite(v); });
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
