#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/host_layout.hpp"

namespace overspill::training {

/// A model's tensors under PyTorch's names, seen through their host slots. Values cross this
/// interface in PyTorch's order of elements, whatever their layout in the slots.
class StateDict {
 public:
  /// Clears the optimiser's state. The tensors are undefined until `draw` or `load`.
  StateDict(const graph::Graph& graph, const graph::HostLayout& layout, std::byte* host);

  /// Each tensor's start depends only on the seed and its name.
  void draw(std::uint64_t seed);
  /// The file must hold exactly the model's tensors, though it may lack the batch counters.
  void load(const std::filesystem::path& path);
  void save(const std::filesystem::path& path) const;

  [[nodiscard]] std::vector<float> get(const std::string& name) const;
  void set(const std::string& name, std::span<const float> values);

  void count_step();

 private:
  struct Entry {
    const graph::Parameter* parameter;
    std::span<float> values;
  };

  [[nodiscard]] const Entry& find(const std::string& name) const;

  const graph::Graph& graph_;
  std::map<std::string, Entry> entries_;
  std::map<std::string, std::int64_t> counters_;
};

}  // namespace overspill::training
