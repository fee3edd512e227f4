#pragma once

#include "overspill/builtin.hpp"
#include "training/run_config.hpp"

namespace overspill::training {

/// A RunConfig with its data opened, its model built and every default filled in.
struct Job {
  std::string model_name;
  BuiltinOptions model_options;
  Model model;
  std::optional<std::uint32_t> file_fingerprint;  ///< If the model is from a file.
  std::int64_t labels_per_sample = 0;             ///< That the model takes.
  DataSet data;                                   ///< Without samples if only a shape was given.
  TrainerOptions trainer;
  FitOptions fit;
  std::int64_t steps_per_epoch = 0;
  std::int64_t epochs = 0;  ///< The last may be partial.
  std::vector<std::string> warnings;
  Samples* evaluated = nullptr;  ///< The split of `data` that `eval` or `predict` covers.
};

/// Whether `model` is a path, and not a built-in model's name.
bool is_model_file(const std::string& model);

/// Opens and checks the data, and builds the model for it.
Job make_job(const RunConfig& config);

}  // namespace overspill::training
