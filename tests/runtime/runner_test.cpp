// Forward and backward passes for a caller that owns the weights and the loss.
#include <numeric>

#include "support/two_heads.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

using Exact = std::map<std::string, std::vector<double>>;

std::vector<double> times_transposed(const std::vector<double>& x,
                                     const std::vector<double>& weight, std::size_t inputs) {
  std::vector<double> y;
  for (auto row = x.begin(); row != x.end(); row += inputs) {
    for (auto own = weight.begin(); own != weight.end(); own += inputs)
      y.push_back(std::inner_product(row, row + inputs, own, 0.0));
  }
  return y;
}

/// The outputs and running statistics of `two_heads` without dropout, in plain double precision.
Exact exact_forward(const Exact& given, std::size_t rows) {
  using namespace two_heads;
  Exact made;
  auto& h = made["features"] = times_transposed(given.at("x"), given.at("lift.weight"), kChannels);
  const auto count = static_cast<double>(h.size()) / kWidth;
  for (std::size_t c = 0; c < kWidth; ++c) {
    double mean = 0;
    double squares = 0;
    for (std::size_t i = c; i < h.size(); i += kWidth) mean += h[i] / count;
    for (std::size_t i = c; i < h.size(); i += kWidth) squares += std::pow(h[i] - mean, 2);
    const double scale = given.at("norm.weight")[c] / std::sqrt(squares / count + 1e-5);
    for (std::size_t i = c; i < h.size(); i += kWidth)
      h[i] = std::tanh((h[i] - mean) * scale + given.at("norm.bias")[c]);
    made[kNames[3]].push_back(0.9 * given.at(kNames[3])[c] + 0.1 * mean);
    made[kNames[4]].push_back(0.9 * given.at(kNames[4])[c] + 0.1 * squares / (count - 1));
  }
  auto& logits = made["logits"] = times_transposed(h, given.at("head.weight"), kWidth);
  for (std::size_t i = 0; i < logits.size(); ++i) logits[i] += given.at("head.bias")[i % kClasses];
  const auto side = times_transposed(h, given.at("side.weight"), kWidth);
  auto& total = made["total"] = std::vector<double>(rows * kSideColumns);
  for (std::size_t i = 0; i < side.size(); ++i) total[i % total.size()] += side[i];
  return made;
}

/// What `both_passes` must return. The gradients are central differences of `exact_forward`.
Weights exact_passes(const Weights& start, std::size_t rows, bool uses_total) {
  constexpr double kNudge = 1e-6;
  Exact given;
  for (const auto& [name, values] : start) given[name].assign(values.begin(), values.end());
  const auto loss = [&] {
    const Exact made = exact_forward(given, rows);
    const auto term = [&](const char* name, unsigned seed) {
      const Floats gradient = random_floats(made.at(name).size(), seed);
      return std::inner_product(gradient.begin(), gradient.end(), made.at(name).begin(), 0.0);
    };
    return term("logits", 100) + (uses_total ? term("total", 101) : 0);
  };
  Weights results;
  for (const auto& [name, values] : exact_forward(given, rows))
    results[name].assign(values.begin(), values.end());
  for (auto& [name, values] : given) {
    if (results.contains(name)) continue;
    for (double& value : values) {
      value += kNudge;
      const double above = loss();
      value -= 2 * kNudge;
      results[name].push_back(static_cast<float>((above - loss()) / (2 * kNudge)));
      value += kNudge;
    }
  }
  return results;
}

Model two_heads_model(int rows, double dropout_chance) {
  return parse_model(two_heads::description(rows, dropout_chance).dump());
}

Runner loaded(const Model& model, const TrainerOptions& options) {
  Runner runner(options);
  runner.load(model, options.batch_size);
  return runner;
}

}  // namespace

TEST_CASE("a runner's outputs, statistics and each of its gradients are those of the whole batch") {
  const Model model = two_heads_model(3, 0);
  for (const TrainerOptions& options : {options_for(5), two_heads::options_at(model, 5, 0)}) {
    Runner runner = loaded(model, options);
    const Weights expected = exact_passes(two_heads::fill(runner), 3, true);
    check_each_tensor(two_heads::both_passes(runner), expected, 1e-5);
    CHECK(runner.output_gradient(2).empty());
  }
}

TEST_CASE("only what an output's gradient reaches, and what asks for one, gets a gradient") {
  nlohmann::json description = two_heads::description(3, 0);
  description["outputs"][1]["gradient"] = false;
  std::vector<std::string> without{"side.weight"};
  SUBCASE("an unused output") {}
  SUBCASE("also a frozen layer, and an input that wants none") {
    description["parameters"][0].erase("group");
    description["inputs"][0].erase("gradient");
    without.insert(without.end(), {"lift.weight", "x"});
  }
  SUBCASE("no output that takes one") {
    description["outputs"][0]["gradient"] = false;
    without.insert(without.end(),
                   {"lift.weight", "norm.weight", "norm.bias", "head.weight", "head.bias", "x"});
  }
  const Model model = parse_model(description.dump());
  Runner runner = loaded(model, two_heads::options_at(model, 5, 1));
  const Weights start = two_heads::fill(runner);
  Weights expected = exact_passes(start, 3, false);
  for (const std::string& name : without) expected.erase(name);
  check_each_tensor(two_heads::both_passes(runner), expected, 1e-5);
  CHECK(two_heads::read(runner.parameter(two_heads::kSide)) == start.at("side.weight"));
}

TEST_CASE("an output may be an input, a parameter, or another output again") {
  nlohmann::json description = two_heads::description(3, 0);
  description["outputs"] = nlohmann::json::array();
  for (const int value : {8, 6, 13, 13})
    description["outputs"].push_back({{"value", value}, {"gradient", true}});
  const Model model = parse_model(description.dump());
  Runner runner = loaded(model, two_heads::options_at(model, 5, 0));
  const Weights start = two_heads::fill(runner);
  runner.forward(0);
  CHECK(two_heads::read(runner.output(0)) == start.at("x"));
  CHECK(two_heads::read(runner.output(1)) == start.at("head.bias"));
  CHECK(two_heads::read(runner.output(2)) == two_heads::read(runner.output(3)));
  two_heads::write(runner.output_gradient(0), start.at("x"));
  two_heads::write(runner.output_gradient(1), {1, 2, 3});
  two_heads::write(runner.output_gradient(2), Floats(45, 2));
  two_heads::write(runner.output_gradient(3), Floats(45, -2));
  runner.backward();
  CHECK(two_heads::read(runner.input_gradient(0)) == start.at("x"));
  CHECK(two_heads::read(runner.parameter_gradient(6)) == Floats{1, 2, 3});
}

TEST_CASE("a runner's results are bit-identical under every budget, strategy and link") {
  const Model model = two_heads_model(200, 0.3);
  Runner roomy = loaded(model, two_heads::options_at(model, 7, 8));
  const Weights in_core = two_heads::both_passes(roomy);
  CHECK(two_heads::both_passes(roomy, 1).at("logits") != in_core.at("logits"));
  std::size_t recomputed = 0;
  for (const Strategy strategy : {Strategy::automatic, Strategy::offload, Strategy::recompute}) {
    for (const std::size_t eighths : {0, 3}) {
      TrainerOptions options = two_heads::options_at(model, 7, eighths);
      options.strategy = strategy;
      if (eighths > 0) options.link_bandwidth = 200e6;  // A missing wait would read stale bytes.
      Runner runner = loaded(model, options);
      CHECK(runner.plan().device_bytes <= options.device_memory);
      recomputed += runner.plan().recomputed_tasks;
      for (int step = 0; step < 2; ++step) CHECK(two_heads::both_passes(runner) == in_core);
    }
  }
  CHECK(recomputed > 0);
}

TEST_CASE("a forward pass needs no backward pass, but a backward pass needs its forward pass") {
  const Model model = two_heads_model(200, 0.3);
  TrainerOptions options = two_heads::options_at(model, 7, 1);
  options.link_bandwidth = 200e6;
  Runner runner = loaded(model, options);
  check_refused([&] { runner.backward(); }, {"a forward pass of its own"});
  const Weights expected = two_heads::both_passes(runner);
  check_refused([&] { runner.backward(); }, {"a forward pass of its own"});

  const Weights start = two_heads::fill(runner);
  runner.forward(5);
  const Floats moved_once = two_heads::read(runner.parameter(3));
  CHECK(moved_once == expected.at("norm.running_mean"));
  runner.forward(0);
  CHECK(two_heads::read(runner.output(0)) == expected.at("logits"));
  CHECK(two_heads::read(runner.parameter(3)) != moved_once);
  CHECK(two_heads::read(runner.parameter(0)) == start.at("lift.weight"));

  runner.load(model, 7);
  check_refused([&] { runner.backward(); }, {"a forward pass of its own"});
  CHECK(two_heads::both_passes(runner) == expected);
  runner.forward(0);  // It is destroyed while paused.
}

TEST_CASE("a runner goes from one model or batch size to another within its budget") {
  const Model narrow = two_heads_model(3, 0.3);
  const Model wide = two_heads_model(200, 0.3);
  TrainerOptions options = two_heads::options_at(wide, 7, 2);
  Runner runner(options);
  check_refused([&] { runner.forward(0); }, {"no model is loaded"});
  const std::vector<std::pair<const Model*, int>> turns{{&narrow, 7}, {&wide, 7},   {&narrow, 7},
                                                        {&wide, 3},   {&narrow, 1}, {&wide, 7}};
  Weights latest;
  for (const auto& [model, samples] : turns) {
    runner.load(*model, samples);
    CHECK(runner.plan().device_bytes <= options.device_memory);
    options.batch_size = samples;
    Runner fresh = loaded(*model, options);
    latest = two_heads::both_passes(runner);
    CHECK(latest == two_heads::both_passes(fresh));
  }
  CHECK_THROWS_AS(runner.load(two_heads_model(20000, 0), 7), BudgetError);
  check_refused([&] { runner.load(wide, 0); }, {"batch size"});
  check_refused([&] { runner.load(small_cnn(0).model, 2); }, {"'outputs'"});
  CHECK(two_heads::both_passes(runner) == latest);

  check_refused([&] { static_cast<void>(runner.parameter(8)); }, {"no parameter 8"});
  check_refused([&] { static_cast<void>(runner.input_gradient(1)); }, {"no input 1"});
  check_refused([&] { static_cast<void>(runner.output(3)); }, {"no output 3"});
}

TEST_CASE("outputs that a plan could not honour are refused") {
  const auto refused = [](const char* place, const nlohmann::json& value, const char* cause) {
    nlohmann::json description = two_heads::description(3, 0);
    description[nlohmann::json::json_pointer(place)] = value;
    check_refused([&] { parse_model(description.dump()); }, {cause});
  };
  refused("/outputs/0/value", 16, "not a value of the model");
  refused("/outputs", nlohmann::json::array(), "neither 'training' nor 'outputs'");
  refused("/inputs/0/element", "i64", "only an input of f32");
  refused("/nodes/6/inputs/0", 7, "sum_samples at total has an operand of the wrong kind");
  refused("/nodes/6/op", "yield", "is unknown to this release");
  refused(
      "/nodes/6",
      {{"op", "convert"}, {"layer", "whole"}, {"inputs", {14}}, {"attributes", {{"to", "i64"}}}},
      "only an output of f32");

  const Model model = two_heads_model(3, 0);
  TrainerOptions options = options_for(4);
  check_refused([&] { Trainer(model, options); }, {"for a Runner"});
  options.batch_norm_group = 2;
  check_refused([&] { loaded(model, options); }, {"BatchNorm groups"});
}
