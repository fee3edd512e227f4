#pragma once

#include <cstddef>
#include <vector>

#include "passes/passes.hpp"

namespace overspill::passes {

/// The start of the host arena, which every plan of a trainer shares: a slot for each piece of
/// lasting state, for the results, and for two batches, so that one loads while the other is used.
/// All members are offsets in bytes, unless they say otherwise.
struct HostLayout {
  HostLayout() = default;
  /// `moments` is the number of tensors that the optimiser keeps for each trainable one.
  HostLayout(const Graph& graph, Index batch, int moments);

  /// Of its first sample, in the first bank. Zero for a temporary, which has no slot.
  [[nodiscard]] std::size_t offset_of(const ir::Value& value) const;

  /// For each parameter: its values, followed by those of its moments.
  std::vector<std::vector<std::size_t>> parameters;
  std::size_t state_bytes = 0;  ///< Where the state ends, and what a graph has to itself begins.
  std::size_t class_weights = 0;
  std::size_t loss = 0;
  std::size_t logits = 0;
  std::vector<std::size_t> inputs;  ///< In the first bank, as are the labels.
  std::size_t labels = 0;
  std::size_t bank_bytes = 0;  ///< The second bank lies this far after the first.
  std::size_t bytes = 0;       ///< The size of it all.
};

}  // namespace overspill::passes
