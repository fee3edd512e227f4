// A model with several outputs, for callers that compute the loss themselves.
#pragma once

#include <nlohmann/json.hpp>
#include <span>

#include "support/models.hpp"

namespace overspill::test::two_heads {

inline constexpr int kChannels = 4;
inline constexpr int kWidth = 16;
inline constexpr int kClasses = 3;
inline constexpr int kSideColumns = 2;
inline const std::vector<std::string> kNames{"lift.weight",       "norm.weight",      "norm.bias",
                                             "norm.running_mean", "norm.running_var", "head.weight",
                                             "head.bias",         "side.weight"};
inline constexpr std::size_t kSide = 7;

/// Linear, BatchNorm, tanh and dropout on each of a sample's `rows`. The outputs are logits, a
/// second head's sum over the batch, and the features before dropout, which take no gradient.
inline nlohmann::json description(int rows, double dropout_chance) {
  auto graph = nlohmann::json::parse(R"({
    "version": 2, "tied_names": {}, "constants": [], "targets": [],
    "parameters": [
      {"name": "lift.weight", "shape": [16, 4], "group": 0},
      {"name": "norm.weight", "shape": [16], "group": 0},
      {"name": "norm.bias", "shape": [16], "group": 0},
      {"name": "norm.running_mean", "shape": [16]},
      {"name": "norm.running_var", "shape": [16]},
      {"name": "head.weight", "shape": [3, 16], "group": 0},
      {"name": "head.bias", "shape": [3], "group": 0},
      {"name": "side.weight", "shape": [2, 16], "group": 0}],
    "inputs": [{"name": "x", "element": "f32", "gradient": true}],
    "nodes": [
      {"op": "linear", "layer": "lift", "inputs": [8, 0, null], "attributes": {"inputs": 4, "outputs": 16}},
      {"op": "batch_norm", "layer": "norm", "inputs": [9, 1, 2, 3, 4],
       "attributes": {"channels": 16, "epsilon": 1e-5, "momentum": 0.1, "measured": true}},
      {"op": "function", "layer": "tanh", "inputs": [10], "attributes": {"function": "tanh", "a": 0, "b": 0}},
      {"op": "dropout", "layer": "drop", "inputs": [11], "attributes": {"key": 1, "channels": 16, "positions": 1}},
      {"op": "linear", "layer": "head", "inputs": [12, 5, 6], "attributes": {"inputs": 16, "outputs": 3}},
      {"op": "linear", "layer": "side", "inputs": [12, 7, null], "attributes": {"inputs": 16, "outputs": 2}},
      {"op": "sum_samples", "layer": "total", "inputs": [14]}],
    "outputs": [{"value": 13, "gradient": true}, {"value": 15, "gradient": true}, {"value": 11}]})");
  graph["inputs"][0]["shape"] = {rows, kChannels};
  graph["nodes"][3]["attributes"]["probability"] = dropout_chance;
  return graph;
}

/// The same for a Trainer. Its loss is the logits' cross-entropy if it `has_loss`, or the caller's.
inline nlohmann::json for_trainer(nlohmann::json graph, bool has_loss) {
  graph["evaluation"] = {
      {"value", 13}, {"classes", kClasses}, {"positions", {graph["inputs"][0]["shape"][0]}}};
  if (has_loss) graph["training"] = graph["evaluation"];
  return graph;
}

inline Floats read(std::span<const std::byte> slot) {
  Floats values(slot.size() / sizeof(float));
  std::ranges::copy(slot, reinterpret_cast<std::byte*>(values.data()));
  return values;
}

inline void write(std::span<std::byte> slot, const Floats& values) {
  REQUIRE(slot.size() == values.size() * sizeof(float));
  std::ranges::copy(std::as_bytes(std::span(values)), slot.begin());
}

/// Fills the loaded model's parameters and input, and returns them.
inline Weights fill(Runner& runner, unsigned seed = 0) {
  Weights given;
  const auto fill_slot = [&](const std::string& name, std::span<std::byte> slot) {
    Floats& values = given[name] = random_floats(slot.size() / sizeof(float), ++seed);
    for (std::size_t i = 0; i < values.size(); ++i) {
      // So that a tile's statistics are not the batch's.
      if (name == "x") values[i] += 2 * static_cast<float>(i) / static_cast<float>(values.size());
      if (name == "norm.running_var") values[i] = 0.5F + std::abs(values[i]);
    }
    write(slot, values);
  };
  for (std::size_t i = 0; i < kNames.size(); ++i) fill_slot(kNames[i], runner.parameter(i));
  fill_slot("x", runner.input(0));
  return given;
}

/// Gives each output that takes one a gradient that follows from its size.
template <class Owner>
void write_output_gradients(Owner& owner) {
  for (const unsigned output : {0, 1}) {
    const std::span<std::byte> slot = owner.output_gradient(output);
    write(slot, random_floats(slot.size() / sizeof(float), 100 + output));
  }
}

/// A forward and a backward pass from `fill`. Returns the outputs, the running statistics, and each
/// gradient that there is, under its tensor's name.
inline Weights both_passes(Runner& runner, std::uint64_t seed = 0) {
  fill(runner);
  runner.forward(seed);
  Weights results{{"logits", read(runner.output(0))},
                  {"total", read(runner.output(1))},
                  {"features", read(runner.output(2))},
                  {kNames[3], read(runner.parameter(3))},
                  {kNames[4], read(runner.parameter(4))}};
  write_output_gradients(runner);
  runner.backward();
  const auto add = [&](const std::string& name, std::span<std::byte> slot) {
    if (!slot.empty()) results[name] = read(slot);
  };
  for (std::size_t i = 0; i < kNames.size(); ++i) add(kNames[i], runner.parameter_gradient(i));
  add("x", runner.input_gradient(0));
  return results;
}

/// Tiles of 2, in a budget that is `eighths` of the way from the least to that of keeping all.
inline TrainerOptions options_at(const Model& model, std::int64_t samples, std::size_t eighths) {
  TrainerOptions options = options_for(samples);
  options.tile = 2;
  const PlanSummary roomy = plan(model, options);
  options.device_memory =
      roomy.minimum_device_bytes + (roomy.in_core_bytes - roomy.minimum_device_bytes) * eighths / 8;
  return options;
}

}  // namespace overspill::test::two_heads
