#pragma once

#include "arguments.hpp"

namespace overspill::cli {

/// What a command that runs a model is to do, with every default filled in.
struct Job {
  std::string model_name;
  BuiltinOptions model_options;
  Model model;
  std::optional<std::uint32_t> file_fingerprint;  ///< If the model is from a file.
  DataOptions data_options;
  DataSet data;  ///< Without samples if only a shape was given.
  TrainerOptions trainer;
  FitOptions fit;
  std::int64_t steps_per_epoch = 0;
  std::int64_t epochs = 0;  ///< The last may be partial.
  std::vector<std::string> warnings;
  Samples* evaluated = nullptr;  ///< The split of `data` that `eval` or `predict` covers.
};

/// Whether `--model` gives a path, and not a built-in model's name.
bool is_model_file(const std::string& model);

/// Opens and checks the data, and builds the model for it.
Job make_job(const Arguments& arguments);

}  // namespace overspill::cli
