// Models that come from PyTorch. docs/model-files.md describes the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>

#include "overspill/model.hpp"

namespace overspill {

/// From a description in JSON. `Trainer::save_weights` makes a model file of such a model.
Model parse_model(const std::string& description);

/// One tile of a `host` node, in host memory. A tensor that the batch shares is there once.
struct HostTask {
  std::int64_t number = 0;  ///< The node's `task`.
  std::int64_t samples = 0;
  bool is_gradient = false;
  /// The node's inputs. For a gradient, that of the node's result follows.
  std::vector<std::span<const std::byte>> inputs;
  /// The result, or else each input's gradient, which is empty if it is not wanted. If only the
  /// input is shared, its gradient has a term for each sample.
  std::vector<std::span<std::byte>> outputs;
};

/// For a model with `host` nodes. `compute` runs on the thread that steps. What it throws ends the
/// step, which in the forward pass changes nothing.
Model parse_model(const std::string& description, std::function<void(const HostTask&)> compute);

struct ModelFile {
  Model model;
  Shape sample_shape;  ///< Of its first input.
  std::int64_t classes = 0;
  std::int64_t labels_per_sample = 0;
  bool has_batch_norm = false;
  bool has_dropout = false;
  std::uint32_t fingerprint = 0;  ///< Of the description, whatever the weights.
};

/// The file also holds weights, for `TrainerOptions::initial_weights`. With a `sample_shape`, the
/// model takes that: its own, or its own with the channels last, as data sets store them.
ModelFile read_model(const std::filesystem::path& path, const Shape& sample_shape = {});

}  // namespace overspill
