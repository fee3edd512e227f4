#pragma once

#include "overspill/trainer.hpp"
#include "training/flag_text.hpp"

namespace overspill::training {

enum class Purpose : std::uint8_t { train, plan, profile, eval, predict };

/// Takes the warnings and other notes that a user should see at once.
using Notify = std::function<void(const std::vector<std::string>&)>;

/// Steps, counted from 1.
struct Window {
  std::int64_t first = 0;
  std::int64_t last = 0;
};

/// What a user has asked to be done with a model. What is empty takes the model's default.
struct RunConfig {
  Purpose purpose = Purpose::train;

  std::string model;
  std::optional<std::int64_t> k;
  std::optional<double> dropout;

  std::string data;
  DataOptions data_options;
  std::optional<Shape> input_shape;
  std::optional<std::int64_t> batch_size;
  bool augments = true;

  std::optional<std::int64_t> epochs;
  std::optional<std::int64_t> steps;
  std::optional<double> learning_rate;
  std::optional<double> min_learning_rate;
  std::optional<double> momentum;
  std::optional<double> weight_decay;
  std::optional<double> label_smoothing;
  std::optional<double> warmup_epochs;

  /// The members of these two whose defaults do not depend on the model.
  TrainerOptions trainer;
  FitOptions fit{.schedule = Schedule::cosine};
  bool measures_costs = true;

  std::string out;  ///< The run's folder.
  bool resume = false;
  bool overwrite = false;
  std::optional<Window> profile;
  std::optional<std::int64_t> checkpoint_steps;
  double checkpoint_minutes = 10;
  std::int64_t eval_epochs = 1;  ///< Zero for only at the end.

  std::string run;  ///< The folder that `eval` and `predict` read. The next two are theirs too.
  bool best = false;
  std::optional<bool> test_split;

  /// Those that were `set`. A run stores them, and takes them over when it is resumed.
  Words flags;

  /// Takes `--name=value`, or a switch's `--name`. Throws std::invalid_argument, naming the flag.
  void set(const std::string& flag);
  [[nodiscard]] bool has(const std::string& flag) const {
    return given_value(flags, flag).has_value();
  }
  [[nodiscard]] bool balances_classes() const {
    return given_value(flags, "--class-weights") == "balanced";
  }
  [[nodiscard]] bool only_evaluates() const {
    return purpose == Purpose::eval || purpose == Purpose::predict;
  }
};

/// Each enumeration's words, in the order of its values.
inline Words words_for(Optimizer /*unused*/) { return {"sgd", "adam", "adamw"}; }
inline Words words_for(Schedule /*unused*/) { return {"constant", "cosine", "step"}; }
inline Words words_for(Strategy /*unused*/) { return {"auto", "offload", "recompute"}; }
inline Words words_for(Precision /*unused*/) { return {"fp32", "tf32", "fp16", "bf16"}; }

template <class Enumeration>
std::string name_of(Enumeration value) {
  return words_for(value)[static_cast<int>(value)];
}

}  // namespace overspill::training
