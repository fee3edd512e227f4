// Models from descriptions. tests/python compares what the front end writes with PyTorch.
#include <nlohmann/json.hpp>

#include "support/models.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

/// Logits that are the mean of the embeddings of `length` tokens.
nlohmann::json bag_of_words(int length) {
  auto description = nlohmann::json::parse(R"({
    "version": 1,
    "parameters": [{"name": "table.weight", "shape": [4, 2], "group": 0}],
    "twins": {}, "constants": [], "targets": [],
    "inputs": [{"name": "tokens", "integers": true}],
    "steps": [
      {"op": "floats", "layer": "tokens", "in": [0]},
      {"op": "embedding", "layer": "table", "in": [1], "weight": 0, "rows": 4, "columns": 2, "skipped": -1},
      {"op": "sum", "layer": "mean", "in": [2], "columns": 2}],
    "training": {"tensor": 3, "classes": 2, "positions": []},
    "evaluation": {"tensor": 3, "classes": 2, "positions": []}})");
  description["inputs"][0]["shape"] = {length};
  description["steps"][2].update({{"group", length}, {"scale", 1.0 / length}});
  return description;
}

/// Its first logit says whether the second of two 64-bit numbers is the first plus one.
nlohmann::json successor_graph() {
  return nlohmann::json::parse(R"({
    "version": 2, "parameters": [], "tied_names": {}, "targets": [],
    "constants": [{"element": "i64", "values": [9007199254740993, 9007199254740992]}],
    "inputs": [{"name": "numbers", "shape": [2], "element": "i64"}],
    "nodes": [
      {"op": "combine", "layer": "shift", "inputs": [1, 0], "shape": [1, 2],
       "attributes": {"function": "add", "sizes": [2], "first": [1], "second": [1]}},
      {"op": "gather", "layer": "swap", "inputs": [2], "attributes": {"sizes": [1], "strides": [1], "offset": 1}},
      {"op": "combine", "layer": "same", "inputs": [2, 3],
       "attributes": {"function": "equal", "sizes": [2], "first": [1], "second": [0]}}],
    "training": {"value": 4, "classes": 2, "positions": []},
    "evaluation": {"value": 4, "classes": 2, "positions": []}})");
}

}  // namespace

TEST_CASE("integers are exact over their whole range") {
  using Longs = std::vector<std::int64_t>;
  TrainerOptions options = options_for(3);
  options.evaluation_only = true;
  Trainer trainer(parse_model(successor_graph().dump()), options);
  constexpr std::int64_t kLarge = INT64_MAX - 7;
  const Longs numbers{kLarge, kLarge + 1, kLarge, kLarge, INT64_MIN, INT64_MIN + 1};
  CHECK(trainer.predict({numbers}) == Floats{1, 1, 0, 1, 1, 1});
  const std::vector<std::int32_t> narrow{-1, 0, INT32_MAX, INT32_MIN};
  CHECK(trainer.predict({narrow}) == Floats{1, 1, 0, 1});
  check_refused([&] { trainer.predict({Floats(2)}); }, {"numbers takes integers"});
}

TEST_CASE("a graph that kernels could not trust is refused, with its node") {
  const auto refused = [](const char* place, const nlohmann::json& value, const char* cause) {
    nlohmann::json graph = successor_graph();
    graph[nlohmann::json::json_pointer(place)] = value;
    check_refused([&] { parse_model(graph.dump()); }, {cause});
  };
  refused("/nodes/1/attributes/offset", 2, "gather at swap takes a view past the end");
  refused("/nodes/1/op", "take_rows", "is unknown to this release");
  refused("/nodes/0/inputs/0", 2, "reads a tensor that comes after it");
  refused("/nodes/0/inputs/1", nullptr, "has too few operands");
  refused("/nodes/2", {{"op", "add"}, {"layer", "sum"}, {"inputs", {2, 2, 2}}},
          "too many operands");
  refused("/tied_names/a", "b", "a tied name has no parameter");
  refused("/nodes/0/shape", {1, 3}, "has an output of the wrong size");
  refused("/nodes/0/layout", {1, 1}, "has a bad layout");
  refused("/inputs/0/element", "f32", "an operand of the wrong kind");
  refused("/inputs/0/element", "u8", "unknown element type");
  refused("/training/value", 2, "an output holds integers");
}

TEST_CASE("a trainer keeps its state and its budget from one length to the next") {
  using Tokens = std::vector<std::int32_t>;
  const Model pairs = parse_model(bag_of_words(2).dump());
  const Model long_texts = parse_model(bag_of_words(5000).dump());
  TrainerOptions options = options_for(1);
  options.momentum = 0;
  options.device_memory = 1 << 20;
  options.slabs = 1;
  Trainer trainer(pairs, options);
  trainer.set_tensor("table.weight", Floats(8));
  const Tokens first{0, 3};
  CHECK(trainer.step({first}, Tokens{1}, 1.0) == doctest::Approx(std::log(2.0)));
  const Floats learnt{-0.25, 0.25, 0, 0, 0, 0, -0.25, 0.25};
  CHECK(trainer.tensor("table.weight") == learnt);

  trainer.switch_model(long_texts, 2);
  const Tokens threes(10000, 3);
  CHECK(relative_error(trainer.predict({threes}), Floats{-0.25, 0.25, -0.25, 0.25}) < 1e-6);
  CHECK(trainer.plan().device_bytes <= options.device_memory);
  CHECK_THROWS_AS(trainer.switch_model(parse_model(bag_of_words(1'000'000).dump()), 1),
                  BudgetError);
  CHECK_THROWS_AS(trainer.switch_model(small_cnn(0).model, 1), std::invalid_argument);

  trainer.switch_model(pairs, 1);
  CHECK(trainer.tensor("table.weight") == learnt);
  CHECK(trainer.step({first}, Tokens{1}, 1.0) == doctest::Approx(std::log1p(std::exp(-0.5))));
}

TEST_CASE("a description that kernels could not trust is refused, with its step") {
  const auto refused = [](const char* place, const nlohmann::json& value, const char* cause) {
    nlohmann::json description = bag_of_words(2);
    description[nlohmann::json::json_pointer(place)] = value;
    check_refused([&] { parse_model(description.dump()); }, {cause});
  };
  refused("/steps/1/rows", 5, "embedding at table cannot take table.weight, which is [4, 2]");
  refused("/steps/1/weight", 1, "names a parameter that there is not");
  refused("/steps/1/in/0", 0, "an operand of the wrong kind");
  refused("/steps/1/in/0", 2, "reads a tensor that comes after it");
  refused("/steps/2/group", 3, "sum at mean has an operand of the wrong size");
  refused("/steps/2/columns", -2, "has a bad 'columns'");
  refused("/steps/2/op", "fourier", "is unknown to this release");
  refused("/training/classes", 3, "an output has the wrong size");
  refused("/inputs", "tokens", "is damaged");
  check_refused([] { parse_model("{"); }, {"is damaged"});

  nlohmann::json later = bag_of_words(2);
  later["version"] = 4;
  check_refused<std::runtime_error>([&] { parse_model(later.dump()); }, {"a later release"});
}
