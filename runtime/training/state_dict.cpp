#include "training/state_dict.hpp"

#include <fmt/format.h>
#include <tbb/parallel_for.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/elementwise.hpp"

namespace overspill::training {
namespace {

using ir::Index;
using ir::Parameter;

constexpr const char* kCounter = ".num_batches_tracked";

/// The positions of a filter, if they come before its channels in memory. Otherwise 1.
Index reordered_taps(const Parameter& parameter) {
  if (!parameter.is_channels_last) return 1;
  return ir::element_count(parameter.shape) / parameter.shape[0] / parameter.shape[1];
}

/// Transposes, in place, each [height, width] matrix of `values`.
void transpose_each(std::span<float> values, Index height, Index width) {
  if (height == 1 || width == 1) return;
  std::vector<float> matrix(height * width);
  for (auto at = values.begin(); at != values.end();) {
    std::copy_n(at, matrix.size(), matrix.begin());
    for (Index column = 0; column < width; ++column) {
      for (Index row = 0; row < height; ++row) *at++ = matrix[row * width + column];
    }
  }
}

void to_our_order(const Parameter& parameter, std::span<float> values) {
  const Index taps = reordered_taps(parameter);
  if (taps > 1) transpose_each(values, parameter.shape[1], taps);
}

std::vector<float> in_their_order(const StateDict::Entry& entry) {
  std::vector<float> values(entry.values.begin(), entry.values.end());
  const Index taps = reordered_taps(*entry.parameter);
  if (taps > 1) transpose_each(values, taps, entry.parameter->shape[1]);
  return values;
}

bool is_sound(const StateDict::Entry& entry) {
  return entry.parameter->may_be_infinite ||
         std::all_of(entry.values.begin(), entry.values.end(),
                     [](float value) { return std::isfinite(value); });
}

float draw_one(const ir::Distribution& from, std::uint64_t bits) {
  const auto unit = [](std::uint64_t word) {  // In (0, 1).
    return (static_cast<float>(word & 0x7fffffU) + 0.5F) / 0x800000;
  };
  if (from.kind == ir::Distribution::Kind::constant) return from.scale;
  if (from.kind == ir::Distribution::Kind::uniform) return from.scale * (2 * unit(bits) - 1);
  return from.scale * std::sqrt(-2 * std::log(unit(bits))) *
         std::cos(2 * std::numbers::pi_v<float> * unit(bits >> 32U));
}

}  // namespace

StateDict::StateDict(const ir::Graph& graph, const passes::HostLayout& layout, std::byte* host)
    : graph_(graph) {
  for (std::size_t id = 0; id < graph.parameters.size(); ++id) {
    const Parameter& parameter = graph.parameters[id];
    if (!parameter.constant.empty()) continue;
    const auto slot = [&](std::size_t which) {
      return std::span(reinterpret_cast<float*>(host + layout.parameters[id][which]),
                       ir::element_count(parameter.shape));
    };
    entries_[parameter.name] = {&parameter, slot(0)};
    for (std::size_t moment = 1; moment < layout.parameters[id].size(); ++moment) {
      std::fill_n(slot(moment).begin(), slot(moment).size(), 0.0F);
      moments_[fmt::format("{}moment{}.{}", io::kOwnPrefix, moment, parameter.name)] = {
          &parameter, slot(moment)};
    }
  }
  for (const std::string& norm : graph.norms) counters_[norm + kCounter] = 0;
}

void StateDict::draw(std::uint64_t seed, const std::function<bool(const std::string&)>& chosen) {
  for (const auto& named : entries_) {
    if (!chosen(named.first)) continue;
    const Entry& entry = named.second;
    std::uint64_t key = seed;
    for (const unsigned char letter : named.first) key = kernels::derive_key(key, letter);
    tbb::parallel_for(std::size_t{0}, entry.values.size(), [&](std::size_t i) {
      entry.values[i] = draw_one(entry.parameter->start, kernels::derive_key(key, i));
    });
  }
}

void read_entry(io::SafetensorsReader& file, const std::string& name,
                const StateDict::Entry& entry) {
  file.read_floats(name, entry.values);
  if (!is_sound(entry)) {
    throw std::invalid_argument(
        fmt::format("{}: '{}' holds a value that is not finite", file.path().string(), name));
  }
  to_our_order(*entry.parameter, entry.values);
}

std::map<std::string, StateDict::Entry> StateDict::entries(bool with_optimizer) const {
  std::map<std::string, Entry> all = entries_;
  if (with_optimizer) all.insert(moments_.begin(), moments_.end());
  return all;
}

void StateDict::save(const std::filesystem::path& path, io::Metadata metadata,
                     bool is_checkpoint) const {
  std::vector<io::TensorSource> tensors;
  std::map<std::string, std::int64_t> counts = counters_;
  std::map<std::string, Entry> saved = entries(is_checkpoint);
  for (const auto& [tied, name] : graph_.tied_names) {
    if (!is_checkpoint && counters_.contains(name)) counts[tied] = counters_.at(name);
    if (!is_checkpoint && entries_.contains(name)) saved[tied] = entries_.at(name);
  }
  if (!graph_.source.empty()) metadata[ir::kGraphKey] = graph_.source;
  tensors.reserve(counts.size() + saved.size());
  for (const auto& named : counts) {
    tensors.push_back({named.first, {}, io::StoredType::int64, [&] {
                         return std::as_bytes(std::span(&named.second, 1));
                       }});
  }
  std::vector<float> reordered;  // One tensor at a time, so that saving takes little memory.
  for (const auto& named : saved) {
    const Entry& entry = named.second;
    if (!is_sound(entry)) {
      throw std::runtime_error(
          fmt::format("training has diverged: '{}' is not finite, so it is not saved; try a "
                      "lower learning rate",
                      entry.parameter->name));
    }
    tensors.push_back({named.first, entry.parameter->shape, io::StoredType::float32, [&] {
                         if (reordered_taps(*entry.parameter) == 1)
                           return std::as_bytes(entry.values);
                         reordered = in_their_order(entry);
                         return std::as_bytes(std::span(reordered));
                       }});
  }
  io::write_safetensors(
      path, tensors, metadata,
      is_checkpoint ? io::ChecksumPlace::last_tensor : io::ChecksumPlace::metadata);
}

const StateDict::Entry& StateDict::find(const std::string& name) const {
  const auto& among = name.starts_with(io::kOwnPrefix) ? moments_ : entries_;
  const auto found = among.find(name);
  if (found == among.end()) {
    throw std::invalid_argument(fmt::format("the model has no tensor '{}'", name));
  }
  return found->second;
}

std::vector<float> StateDict::get(const std::string& name) const {
  if (counters_.contains(name)) return {static_cast<float>(counters_.at(name))};
  return in_their_order(find(name));
}

void StateDict::set(const std::string& name, std::span<const float> values) {
  if (counters_.contains(name) && values.size() == 1) {
    counters_[name] = std::llround(values[0]);
    return;
  }
  const Entry& entry = find(name);
  if (values.size() != entry.values.size()) {
    throw std::invalid_argument(fmt::format("'{}' is {}, so it cannot take {} values", name,
                                            ir::describe(entry.parameter->shape), values.size()));
  }
  std::copy(values.begin(), values.end(), entry.values.begin());
  to_our_order(*entry.parameter, entry.values);
}

void StateDict::count_calls(const std::vector<std::string>& norms) {
  for (const std::string& norm : norms) ++counters_[norm + kCounter];
}

void StateDict::move(const std::byte* old_host, std::byte* host) {
  for (auto* all : {&entries_, &moments_}) {
    for (auto& [name, entry] : *all) {
      const auto offset = reinterpret_cast<const std::byte*>(entry.values.data()) - old_host;
      entry.values = {reinterpret_cast<float*>(host + offset), entry.values.size()};
    }
  }
}

}  // namespace overspill::training
