#pragma once

#include <cstddef>
#include <vector>

#include "passes/passes.hpp"

namespace overspill::passes {

/// The start of the host arena, which every plan of a trainer shares: a slot for each piece of
/// lasting state, for the results, and for two batches, so that one loads while the other is used.
/// A caller that owns the weights has one batch and no moments.
/// All members are offsets in bytes, unless they say otherwise.
struct HostLayout {
  HostLayout() = default;
  /// `moments` is the number of tensors that the optimiser keeps for each trainable one.
  HostLayout(const Graph& graph, Index batch, int moments);

  /// The size of a value's slot.
  [[nodiscard]] static std::size_t slot_bytes(const ir::Type& type, Index batch) {
    return type.bytes() * (type.is_per_sample() ? batch : 1);
  }
  /// Copies the graph's constants into their slots.
  void write_constants(const Graph& graph, std::byte* host) const;

  /// Of its first sample, in the first bank. Zero for a temporary, which has no slot.
  [[nodiscard]] std::size_t offset_of(const ir::Value& value) const;

  /// For each parameter: its values, followed by those of its moments.
  std::vector<std::vector<std::size_t>> parameters;
  std::size_t state_bytes = 0;  ///< Where the state ends, and what a graph has to itself begins.
  std::size_t class_weights = 0;
  std::size_t loss = 0;
  std::size_t verdict = 0;
  std::size_t logits = 0;
  std::vector<std::size_t> outputs;
  std::vector<std::size_t> output_gradients;  ///< By output. It takes no room if there is none.
  std::vector<std::size_t> input_gradients;   ///< By input, likewise.
  std::vector<std::size_t> inputs;            ///< In the first bank, as are the labels.
  std::size_t labels = 0;
  std::size_t bank_bytes = 0;  ///< The second bank lies this far after the first.
  std::size_t bytes = 0;       ///< The size of it all.

 private:
  [[nodiscard]] std::size_t slot_of(const ir::Value& value) const;
};

}  // namespace overspill::passes
