#include "training/state_dict.hpp"

#include <fmt/format.h>
#include <tbb/parallel_for.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "io/safetensors.hpp"
#include "kernels/elementwise.hpp"

namespace overspill::training {
namespace {

using graph::Index;
using graph::Parameter;

/// The positions of a filter, if they come before its channels in memory. Otherwise 1.
Index reordered_taps(const Parameter& parameter) {
  if (parameter.layout != graph::Layout::channels_last) return 1;
  return graph::element_count(parameter.shape) / parameter.shape[0] / parameter.shape[1];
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

bool all_finite(std::span<const float> values) {
  return std::all_of(values.begin(), values.end(),
                     [](float value) { return std::isfinite(value); });
}

float draw_one(const graph::Distribution& from, std::uint64_t bits) {
  const auto unit = [](std::uint64_t word) {  // In (0, 1).
    return (static_cast<float>(word & 0x7fffffU) + 0.5F) / 0x800000;
  };
  if (from.kind == graph::Distribution::Kind::constant) return from.scale;
  if (from.kind == graph::Distribution::Kind::uniform) return from.scale * (2 * unit(bits) - 1);
  return from.scale * std::sqrt(-2 * std::log(unit(bits))) *
         std::cos(2 * std::numbers::pi_v<float> * unit(bits >> 32U));
}

}  // namespace

StateDict::StateDict(const graph::Graph& graph, const graph::HostLayout& layout, std::byte* host)
    : graph_(graph) {
  for (std::size_t id = 0; id < graph.parameters.size(); ++id) {
    const Parameter& parameter = graph.parameters[id];
    const auto slot = [&](std::size_t which) {
      return std::span(reinterpret_cast<float*>(host + layout.parameters[id][which]),
                       graph::element_count(parameter.shape));
    };
    entries_[parameter.name] = {&parameter, slot(0)};
    for (std::size_t moment = 1; moment < layout.parameters[id].size(); ++moment) {
      std::fill_n(slot(moment).begin(), slot(moment).size(), 0.0F);
    }
  }
  for (const std::string& name : graph.counters) counters_[name] = 0;
}

void StateDict::draw(std::uint64_t seed) {
  for (const auto& named : entries_) {
    const Entry& entry = named.second;
    std::uint64_t key = seed;
    for (const unsigned char letter : named.first) key = kernels::derive_key(key, letter);
    tbb::parallel_for(std::size_t{0}, entry.values.size(), [&](std::size_t i) {
      entry.values[i] = draw_one(entry.parameter->start, kernels::derive_key(key, i));
    });
  }
}

void StateDict::load(const std::filesystem::path& path) {
  io::SafetensorsReader file(path);
  const auto refuse = [&](const std::string& problem) {
    throw std::invalid_argument(fmt::format("{}: {}", path.string(), problem));
  };
  const auto shapes = file.shapes();
  for (const auto& [name, entry] : entries_) {
    const auto stored = shapes.find(name);
    if (stored == shapes.end()) {
      refuse(fmt::format("it lacks the model's tensor '{}'; its own names start with '{}'", name,
                         shapes.empty() ? "" : shapes.begin()->first));
    }
    if (stored->second != entry.parameter->shape) {
      refuse(fmt::format(
          "'{}' is {} in the file, but {} in the model; the classes and channels must match", name,
          graph::describe(stored->second), graph::describe(entry.parameter->shape)));
    }
  }
  for (const auto& [name, shape] : shapes) {
    if (counters_.contains(name)) {
      counters_[name] = file.read_count(name);
    } else if (!entries_.contains(name)) {
      refuse(fmt::format("the model has no tensor '{}'", name));
    }
  }
  for (const auto& [name, entry] : entries_) {
    file.read_floats(name, entry.values);
    if (!all_finite(entry.values)) {
      refuse(fmt::format("'{}' holds a value that is not finite", name));
    }
    to_our_order(*entry.parameter, entry.values);
  }
}

void StateDict::save(const std::filesystem::path& path) const {
  std::vector<io::TensorSource> tensors;
  for (const auto& named : counters_) {
    tensors.push_back({named.first, {}, io::StoredType::int64, [&] {
                         return std::as_bytes(std::span(&named.second, 1));
                       }});
  }
  std::vector<float> reordered;  // One tensor at a time, so that saving takes little memory.
  for (const auto& named : entries_) {
    const Entry& entry = named.second;
    if (!all_finite(entry.values)) {
      throw std::runtime_error(
          fmt::format("training has diverged: '{}' is not finite, so no weights are saved; try a "
                      "lower learning rate",
                      named.first));
    }
    tensors.push_back({named.first, entry.parameter->shape, io::StoredType::float32, [&] {
                         if (reordered_taps(*entry.parameter) == 1)
                           return std::as_bytes(entry.values);
                         reordered = get(named.first);
                         return std::as_bytes(std::span(reordered));
                       }});
  }
  io::write_safetensors(path, tensors);
}

const StateDict::Entry& StateDict::find(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    throw std::invalid_argument(fmt::format("the model has no tensor '{}'", name));
  }
  return found->second;
}

std::vector<float> StateDict::get(const std::string& name) const {
  const Entry& entry = find(name);
  std::vector<float> values(entry.values.begin(), entry.values.end());
  const Index taps = reordered_taps(*entry.parameter);
  if (taps > 1) transpose_each(values, taps, entry.parameter->shape[1]);
  return values;
}

void StateDict::set(const std::string& name, std::span<const float> values) {
  const Entry& entry = find(name);
  if (values.size() != entry.values.size()) {
    throw std::invalid_argument(fmt::format("'{}' is {}, so it cannot take {} values", name,
                                            graph::describe(entry.parameter->shape),
                                            values.size()));
  }
  std::copy(values.begin(), values.end(), entry.values.begin());
  to_our_order(*entry.parameter, entry.values);
}

void StateDict::count_step() {
  for (const std::string& name : graph_.counters) ++counters_[name];
}

}  // namespace overspill::training
