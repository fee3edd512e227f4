#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "io/safetensors.hpp"
#include "passes/host_layout.hpp"

namespace overspill::training {

/// A model's tensors under PyTorch's names, seen through their host slots. Values cross this
/// interface in PyTorch's order of elements, whatever their layout in the slots.
class StateDict {
 public:
  /// Clears the optimiser's state. The tensors are undefined until they are drawn or read.
  StateDict(const ir::Graph& graph, const passes::HostLayout& layout, std::byte* host);

  /// Each tensor's start depends only on the seed and its name.
  void draw(std::uint64_t seed, const std::function<bool(const std::string&)>& chosen);

  [[nodiscard]] std::vector<float> get(const std::string& name) const;
  void set(const std::string& name, std::span<const float> values);

  struct Entry {
    const ir::Parameter* parameter;
    std::span<float> values;  ///< In the parameter's layout.
  };
  /// The state_dict's floats. With the optimiser's, those are under io::kOwnPrefix.
  [[nodiscard]] std::map<std::string, Entry> entries(bool with_optimizer) const;
  std::map<std::string, std::int64_t>& counters() { return counters_; }

  /// Writes the state_dict, and for a checkpoint also the optimiser's state.
  void save(const std::filesystem::path& path, io::Metadata metadata, bool is_checkpoint) const;

  /// Adds one to the `num_batches_tracked` of each of these layers.
  void count_calls(const std::vector<std::string>& norms);
  /// Follows the slots into another arena.
  void move(const std::byte* old_host, std::byte* host);

 private:
  [[nodiscard]] const Entry& find(const std::string& name) const;

  const ir::Graph& graph_;
  std::map<std::string, Entry> entries_;
  std::map<std::string, Entry> moments_;
  std::map<std::string, std::int64_t> counters_;
};

/// Reads a tensor of the entry's size, and refuses one that is not finite.
void read_entry(io::SafetensorsReader& file, const std::string& name,
                const StateDict::Entry& entry);

}  // namespace overspill::training
