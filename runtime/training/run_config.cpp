#include "training/run_config.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "io/names.hpp"

namespace overspill::training {
namespace {

template <class Enumeration>
Enumeration parse_choice(const std::string& text) {
  const Words words = words_for(Enumeration{});
  const auto found = std::find(words.begin(), words.end(), text);
  if (found == words.end()) {
    throw std::invalid_argument(fmt::format("expected {}, not '{}'{}", fmt::join(words, " or "),
                                            text, io::did_you_mean(text, words)));
  }
  return static_cast<Enumeration>(found - words.begin());
}

double parse_bandwidth(const std::string& text) {
  const std::size_t bytes =
      parse_bytes(text.ends_with("/s") ? text.substr(0, text.size() - 2) : text);
  if (bytes == 0) throw std::invalid_argument("expected a rate above 0");
  return static_cast<double>(bytes);
}

/// Balanced weights stay empty until the labels are counted.
std::vector<float> parse_class_weights(const std::string& text) {
  if (text == "balanced") return {};
  return list_of(number<float>(0, 1e30F, "'balanced', or numbers such as 1,2.5,0"))(text);
}

/// Every flag that a run stores, in the order that it lists them.
std::vector<FlagSetter> setters_of(RunConfig& c) {
  const auto amount = number<double>(0, 1e30, "a number from 0 to 1e30");
  const auto fraction = number<double>(0, 1, "a number from 0 to 1");
  const auto limit = [amount](const std::string& text) {
    return amount(text) > 0 ? std::optional(amount(text)) : std::nullopt;
  };
  const auto switch_off = [](const std::string& text) { return text == "false"; };
  DataOptions& data = c.data_options;
  return {
      {"--model", c.model, some_text},
      {"--classes", data.classes, whole_number(1, 1'000'000)},
      {"--k", c.k, whole_number(1, 128)},
      {"--dropout", c.dropout, number<double>(0, 0.9999, "a number of 0 or more, below 1")},
      {"--init", c.trainer.initial_weights, some_text},
      {"--reinit", c.trainer.redrawn, list_of(some_text)},
      {"--freeze", c.trainer.frozen, list_of(some_text)},
      {"--freeze-bn", c.trainer.frozen_statistics, list_of(some_text)},
      {"--bn-group", c.trainer.batch_norm_group, from_one},
      {"--data", c.data, some_text},
      {"--batch-size", c.batch_size, whole_number(1, 1 << 20)},
      {"--points", data.points, from_one},
      {"--test-area", data.test_area, from_one},
      {"--ignore-label", data.ignored_value,
       number<std::int32_t>(-1'000'000, 1'000'000, "a whole number, such as -1 or 255")},
      {"--data-key", data.data_key, some_text},
      {"--label-key", data.label_key, some_text},
      {"--mean", data.mean, list_of(number<float>(-1e6, 1e6, "numbers such as 0.485,0.456,0.406"))},
      {"--std", data.deviation,
       list_of(number<float>(1e-6F, 1e6, "numbers above 0, such as 0.229,0.224,0.225"))},
      {"--no-shuffle", c.fit.shuffle, switch_off},
      {"--no-augment", c.augments, switch_off},
      {"--epochs", c.epochs, from_one},
      {"--steps", c.steps, from_one},
      {"--optimizer", c.trainer.optimizer, parse_choice<Optimizer>},
      {"--lr", c.learning_rate, amount},
      {"--momentum", c.momentum, fraction},
      {"--weight-decay", c.weight_decay, amount},
      {"--schedule", c.fit.schedule, parse_choice<Schedule>},
      {"--min-lr", c.min_learning_rate, amount},
      {"--step-size", c.fit.step_epochs, from_one},
      {"--gamma", c.fit.gamma, amount},
      {"--warmup-steps", c.fit.warmup_steps, from_zero},
      {"--warmup-epochs", c.warmup_epochs, number<double>(0, 1e6, "a number from 0 to 1e6")},
      {"--clip-grad-norm", c.trainer.clip_gradient_norm, limit},
      {"--class-weights", c.trainer.class_weights, parse_class_weights},
      {"--label-smoothing", c.label_smoothing, fraction},
      {"--seed", c.trainer.seed, any_seed},
      {"--precision", c.trainer.precision, parse_choice<Precision>},
      {"--no-deterministic", c.trainer.deterministic, switch_off},
      {"--device", c.trainer.device, some_text},
      {"--device-memory", c.trainer.device_memory, parse_bytes},
      {"--host-memory", c.trainer.host_memory, parse_bytes},
      {"--strategy", c.trainer.strategy, parse_choice<Strategy>},
      {"--link-bandwidth", c.trainer.link_bandwidth, parse_bandwidth},
      {"--no-measure", c.measures_costs, switch_off},
      {"--checkpoint-every", c.checkpoint_steps, from_one},
      {"--checkpoint-minutes", c.checkpoint_minutes,
       number<double>(1e-30, 1e30, "a number above 0")},
      {"--eval-every", c.eval_epochs, from_zero},
  };
}

}  // namespace

void RunConfig::set(const std::string& flag) {
  const std::vector<FlagSetter> setters = setters_of(*this);
  const auto setter_of = [&](const std::string& given) {
    return std::find_if(setters.begin(), setters.end(),
                        [&](const FlagSetter& row) { return row.name == flag_name(given); });
  };
  const auto setter = setter_of(flag);
  if (setter == setters.end())
    throw std::invalid_argument(flag_name(flag) + " is not a flag that a run stores");
  setter->set(given_value({flag}, setter->name).value());
  flags.insert(std::find_if(flags.begin(), flags.end(),
                            [&](const std::string& other) { return setter_of(other) > setter; }),
               flag);
}

}  // namespace overspill::training
