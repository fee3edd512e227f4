// Nodes that the model's caller computes, among those for volumes and points.
#include <cstring>
#include <thread>

#include "support/two_heads.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

constexpr std::int64_t kVoxelValues = 864;

/// A volume's features times `scales`, then picked by the farthest points and by a random order.
nlohmann::json volume_model(bool on_host) {
  nlohmann::json model = nlohmann::json::parse(R"({
    "version": 3, "tied_names": {}, "constants": [], "targets": [],
    "parameters": [{"name": "filters", "shape": [4, 54], "group": 0},
                   {"name": "scales", "shape": [864], "group": 0}],
    "inputs": [{"name": "x", "shape": [6, 6, 6, 2], "element": "f32", "gradient": true}],
    "nodes": [
      {"op": "convolution", "layer": "conv", "inputs": [2, 0], "attributes": {
        "inputs": 2, "outputs": 4, "groups": 1, "size": [6, 6, 6], "kernel": [3, 3, 3],
        "stride": [1, 1, 1], "dilation": [1, 1, 1], "padding_before": [1, 1, 1],
        "padding_after": [1, 1, 1]}},
      {"op": "instance_norm", "layer": "norm", "inputs": [3],
       "attributes": {"rows": 216, "channels": 4, "group": 2, "epsilon": 1e-5}},
      {"op": "combine", "layer": "scale", "inputs": [4, 1],
       "attributes": {"function": "multiply", "sizes": [864], "first": [1], "second": [1]}},
      {"op": "farthest_points", "layer": "sample", "inputs": [2],
       "attributes": {"clouds": 1, "channels": 3, "points": 144, "count": 20}},
      {"op": "lookup", "layer": "pick", "inputs": [5, 6],
       "attributes": {"columns": 6, "first": 0, "skipped": -1}},
      {"op": "random", "layer": "draw", "inputs": [], "attributes": {"elements": 20, "key": 1}},
      {"op": "sort", "layer": "order", "inputs": [8], "attributes": {"columns": 20, "k": 20}},
      {"op": "put_rows", "layer": "put", "inputs": [7, 9],
       "attributes": {"rows": 20, "columns": 6, "joining": "last"}}],
    "outputs": [{"value": 10, "gradient": true}]})");
  if (on_host) {
    model["nodes"][2]["op"] = "host";
    model["nodes"][2]["attributes"] = {
        {"task", 7}, {"name", "scaling"}, {"elements", kVoxelValues}, {"differentiable", {0, 1}}};
  }
  return model;
}

void scale_on_host(const HostTask& task) {
  const auto in = [&](int input, std::int64_t i) {
    return reinterpret_cast<const float*>(task.inputs[input].data())[i];
  };
  const auto out = [&](int output) {
    return reinterpret_cast<float*>(task.outputs[output].data());
  };
  for (std::int64_t i = 0; i < task.samples * kVoxelValues; ++i) {
    out(0)[i] = in(task.is_gradient ? 2 : 0, i) * in(1, i % kVoxelValues);
    if (task.is_gradient) out(1)[i] = in(2, i) * in(0, i);
  }
}

Weights volume_passes(const Model& model, const TrainerOptions& options) {
  Runner runner(options);
  runner.load(model, options.batch_size);
  unsigned seed = 0;
  const auto fill = [&](std::span<std::byte> slot) {
    std::memcpy(slot.data(), random_floats(slot.size() / sizeof(float), ++seed).data(),
                slot.size());
  };
  const auto read = [](std::span<std::byte> slot) {
    const auto* first = reinterpret_cast<const float*>(slot.data());
    return Floats(first, first + slot.size() / sizeof(float));
  };
  for (const auto slot : {runner.parameter(0), runner.parameter(1), runner.input(0)}) fill(slot);
  runner.forward(3);
  const Floats output = read(runner.output(0));
  fill(runner.output_gradient(0));
  runner.backward();
  return {{"output", output},
          {"filters", read(runner.parameter_gradient(0))},
          {"scales", read(runner.parameter_gradient(1))},
          {"x", read(runner.input_gradient(0))}};
}

}  // namespace

TEST_CASE("a host task gives what a kernel would, a tile at a time and under any budget") {
  std::vector<std::int64_t> tiles;
  const Model model = parse_model(
      volume_model(true).dump(), [&, caller = std::this_thread::get_id()](const HostTask& task) {
        CHECK((task.number == 7 && std::this_thread::get_id() == caller));
        tiles.push_back(task.samples);
        scale_on_host(task);
      });
  TrainerOptions options = options_for(5);
  options.tile = 2;
  const Weights resident = volume_passes(model, options);
  CHECK(tiles == std::vector<std::int64_t>{2, 2, 1, 2, 2, 1});

  Runner runner(options);
  runner.load(model, 5);
  CHECK(runner.plan().host_operators == std::vector<std::string>{"scaling"});
  options.device_memory = runner.plan().minimum_device_bytes;
  CHECK(volume_passes(model, options) == resident);

  TrainerOptions on_cpu = options_for(5);
  on_cpu.device = "cpu";
  check_each_tensor(resident, volume_passes(parse_model(volume_model(false).dump()), on_cpu), 1e-4);
}

TEST_CASE("a model with a host task is refused without a function for it") {
  CHECK_THROWS_WITH_AS(parse_model(volume_model(true).dump()),
                       doctest::Contains("host at scale needs the program"), std::invalid_argument);
}
