// Models that come from PyTorch. docs/model-files.md describes the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "overspill/model.hpp"

namespace overspill {

/// From a description in JSON. `Trainer::save_weights` makes a model file of such a model.
Model parse_model(const std::string& description);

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
