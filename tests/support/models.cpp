#include "support/models.hpp"

#include <numeric>

#include "models/access.hpp"

namespace overspill::test {

using ir::Access;

Subject small_cnn(double dropout_chance, std::int64_t stretch) {
  Model model;
  Tensor x = channels_first(model.input("image", {9 * stretch, 7, 2}));
  x = conv2d(x, "stem", {.outputs = 9, .kernel = 3, .padding = 1, .bias = false});
  x = relu(batch_norm(x, "stem_norm"));
  const auto twice_used = [](const Tensor& in) {
    return leaky_relu(conv2d(in, "shared", {.outputs = 9, .kernel = 1}), 0.1);
  };
  x = add(x, twice_used(twice_used(dropout(x, dropout_chance))));
  x = max_pool2d(x, {.kernel = 3, .stride = 2, .padding = 1});
  x = conv2d(x, "strided", {.outputs = 3, .kernel = 3, .stride = 2, .padding = 1});
  model.set_output(linear(flatten(adaptive_avg_pool2d(x, 2, 3)), "head", {.outputs = 4}));
  return {"cnn", model};
}

Subject small_clip_model(double dropout_chance, std::int64_t stretch) {
  Model model;
  Tensor x = channels_first(fold_frames(model.input("clip", {2, 5 * stretch, 5, 1})));
  x = relu(linear(x, "lift", {.outputs = 12}));
  x = batch_norm(conv2d(x, "conv", {.outputs = 4, .kernel = 2, .bias = false}), "norm");
  x = flatten(max_pool2d(x, {.kernel = 3, .ceil_mode = true}));
  x = linear(dropout(x, dropout_chance), "head", {.outputs = 3});
  model.set_output(mean_over(unfold_frames(x), 1));
  return {"clips", model};
}

Subject small_dgcnn(double dropout_chance, std::int64_t stretch) {
  Model model;
  const Tensor points = channels_first(model.input("cloud", {11 * stretch, 4}));
  // The graph depends on no weight, so the loss is continuous in them.
  const Tensor neighbours = nearest_neighbours(points, 3, 1, 3);
  Tensor x = edge_features(linear(points, "lift", {.outputs = 9}), neighbours);
  x = batch_norm(linear(x, "edge", {.outputs = 10, .bias = false}), "edge_norm");
  x = max_over(leaky_relu(x, 0.2), 3);
  const Tensor scene = batch_norm(concat({max_over(x, 2), mean_over(x, 2)}), "scene_norm");
  x = dropout(concat({repeat_per_point(scene, 11 * stretch), x}), dropout_chance);
  model.set_output(linear(x, "head", {.outputs = 5}));
  return {"dgcnn", model};
}

std::vector<Subject> small_models(double dropout_chance, std::int64_t stretch) {
  return {small_cnn(dropout_chance, stretch), small_clip_model(dropout_chance, stretch),
          small_dgcnn(dropout_chance, stretch)};
}

Batch random_batch(const Model& model, std::int64_t samples, unsigned seed) {
  const ir::Graph& graph = Access::graph(model);
  const auto& output = graph.type(graph.output);
  const std::size_t each = graph.type(graph.inputs.front()).elements();
  Batch batch{random_floats(samples * each, seed), {}};
  for (std::size_t i = 0; i < batch.data.size(); ++i) {
    const auto place = static_cast<float>(i / each % 3);
    batch.data[i] = batch.data[i] * (0.5F + 0.4F * place) + 0.3F * place;
  }
  std::mt19937 engine(seed);
  batch.labels.resize(samples * output.rows());
  for (auto& label : batch.labels) label = static_cast<std::int32_t>(engine() % output.channels());
  return batch;
}

TrainerOptions options_for(std::int64_t batch_size) {
  return {.batch_size = batch_size, .device = test_device()};
}

Weights weights_of(Trainer& trainer, const Model& model) {
  Weights weights;
  for (const auto& parameter : Access::graph(model).parameters) {
    weights[parameter.name] = trainer.tensor(parameter.name);
  }
  return weights;
}

Floats joined(const Weights& weights) {
  Floats all;
  for (const auto& [name, values] : weights) all.insert(all.end(), values.begin(), values.end());
  return all;
}

void check_each_tensor(const Weights& actual, const Weights& expected, double tolerance) {
  constexpr double kRounding = 2e-7;
  REQUIRE(actual.size() == expected.size());
  const auto size_of = [](const Floats& values) {
    return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  };
  for (const auto& error : difference(actual, expected)) {
    INFO(error.first);
    CHECK(size_of(error.second) <= tolerance * size_of(expected.at(error.first)) +
                                       kRounding * std::sqrt(error.second.size()));
  }
}

Weights difference(Weights from, const Weights& taken) {
  for (auto& [name, values] : from) {
    REQUIRE(values.size() == taken.at(name).size());
    std::transform(values.begin(), values.end(), taken.at(name).begin(), values.begin(),
                   std::minus());
  }
  return from;
}

void vary_norm_scales(Trainer& trainer, const Model& model) {
  for (const auto& parameter : Access::graph(model).parameters) {
    if (parameter.shape.size() != 1 || !parameter.name.ends_with(".weight")) continue;
    Floats scales = random_floats(parameter.shape[0], 7);
    for (float& scale : scales) scale += std::copysign(0.5F, scale);
    trainer.set_tensor(parameter.name, scales);
  }
}

Weights train(const Model& model, const TrainerOptions& options, int steps) {
  Trainer trainer(model, options);
  CHECK(trainer.plan().device_bytes <= options.device_memory.value_or(SIZE_MAX));
  vary_norm_scales(trainer, model);
  for (int step = 0; step < steps; ++step) {
    const bool last = step + 1 == steps && options.last_batch_size;
    const Batch batch =
        random_batch(model, last ? *options.last_batch_size : options.batch_size, step);
    CHECK(std::isfinite(trainer.step({batch.data}, batch.labels, 0.02)));
    if (step % 2 == 1) trainer.predict({batch.data});
  }
  return weights_of(trainer, model);
}

}  // namespace overspill::test
