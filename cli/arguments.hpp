#pragma once

#include <optional>
#include <string>
#include <vector>

#include "overspill/overspill.hpp"

namespace overspill::cli {

enum class Command : std::uint8_t { train, plan, profile, eval, predict, prepare, inspect, doctor };

/// Steps, counted from 1.
struct Window {
  std::int64_t first = 0;
  std::int64_t last = 0;
};

/// The command line as it was given. What is empty here takes the model's default.
struct Arguments {
  Command command = Command::train;
  bool json = false;
  std::string out;
  std::string source;  ///< For `prepare` and `inspect`.
  RawData raw_data = RawData::images;
  PrepareOptions preparation;
  InspectOptions inspection;

  std::string model;
  std::optional<std::int64_t> k;
  std::optional<double> dropout;

  std::string data;
  DataOptions data_options;
  std::optional<std::string> data_key;
  std::optional<std::string> label_key;
  std::optional<Shape> input_shape;
  std::optional<std::int64_t> batch_size;
  bool no_shuffle = false;
  bool no_augment = false;

  std::optional<std::int64_t> epochs;
  std::optional<std::int64_t> steps;
  std::optional<double> learning_rate;
  std::optional<double> min_learning_rate;
  std::optional<double> momentum;
  std::optional<double> weight_decay;
  std::optional<double> label_smoothing;
  std::optional<std::int64_t> step_epochs;
  std::optional<double> gamma;
  std::optional<double> warmup_epochs;
  bool balances_classes = false;

  bool resume = false;
  std::optional<std::int64_t> checkpoint_steps;
  double checkpoint_minutes = 10;
  std::int64_t eval_epochs = 1;  ///< Zero for only at the end.
  /// Each flag as it was given, here, in a file or to the run that is resumed, as `--name[=value]`.
  std::vector<std::string> flags;

  std::string run;  ///< For `eval` and `predict`, as are the next three.
  bool best = false;
  std::optional<bool> test_split;
  std::string ply;

  bool overwrite = false;
  bool sweep = false;
  bool no_measure = false;
  std::optional<Window> profile;
  std::optional<std::string> report;  ///< Empty text if no file was named.

  /// The members of these two whose defaults do not depend on the model.
  TrainerOptions trainer;
  FitOptions fit{.schedule = Schedule::cosine};

  [[nodiscard]] bool only_evaluates() const {
    return command == Command::eval || command == Command::predict;
  }
};

/// Returns nothing if it printed the help or the version. Throws std::invalid_argument on bad
/// usage.
std::optional<Arguments> parse_arguments(std::vector<std::string> words);

/// The word that selects a value on the command line.
std::string name_of(Optimizer optimizer);
std::string name_of(Schedule schedule);
std::string name_of(Strategy strategy);
std::string name_of(Precision precision);

}  // namespace overspill::cli
