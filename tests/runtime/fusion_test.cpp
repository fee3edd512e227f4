// Each fusion against the same model with a harmless operator between all layers, which stops it.
#include <functional>

#include "support/models.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

using Fence = std::function<Tensor(const Tensor&)>;
using Body = std::function<Tensor(const Tensor&, const Fence&)>;

/// Over several steps with evaluations, on scales of both signs, with a short last tile.
void check_fusion(const Shape& sample, const Body& body, bool saves_tasks = true) {
  const auto build = [&](const Fence& fence) {
    Model model;
    const Tensor lifted = linear(channels_first(model.input("x", sample)), "lift", {.outputs = 6});
    model.set_output(
        linear(flatten(body(lifted, fence)), "head", {.outputs = 3, .init = Init::small_normal}));
    return model;
  };
  const Model fused = build([](const Tensor& x) { return x; });
  const Model plain = build([](const Tensor& x) { return dropout(x, 0); });
  TrainerOptions options = options_for(5);
  options.tile = 2;
  const PlanSummary ours = plan(fused, options);
  const PlanSummary theirs = plan(plain, options);
  CHECK((saves_tasks ? ours.tasks < theirs.tasks : ours.step_flops < theirs.step_flops));

  const Batch batch = random_batch(fused, 5, 1);
  const auto outcome = [&](const Model& model) {
    Trainer trainer(model, options);
    vary_norm_scales(trainer, model);
    Weights change = weights_of(trainer, model);
    for (int step = 0; step < 2; ++step) trainer.step({batch.data}, batch.labels, 0.1);
    for (const auto& [name, values] : weights_of(trainer, model)) {
      for (std::size_t i = 0; i < values.size(); ++i) change[name][i] -= values[i];
    }
    change["logits"] = trainer.predict({batch.data});
    return change;
  };
  const Weights actual = outcome(fused);
  for (const auto& entry : outcome(plain)) {
    for (std::size_t i = 0; i < entry.second.size(); ++i) {
      INFO(entry.first, "[", i, "]");
      REQUIRE(std::abs(actual.at(entry.first)[i] - entry.second[i]) <
              2e-6 + 1e-3 * std::abs(entry.second[i]));
    }
  }
}

Tensor normed(const Tensor& x, const std::string& name, const Fence& f) {
  return f(batch_norm(f(linear(x, name, {.outputs = 8, .bias = false})), name + "_norm"));
}

Tensor edges_of(const Tensor& x, const Fence& f) {
  return f(edge_features(x, nearest_neighbours(x, 4)));
}

}  // namespace

TEST_CASE("a norm fuses with residuals, activations and pooling") {
  const Shape image{7, 5, 2};
  check_fusion(image, [](const Tensor& x, const Fence& f) { return relu(normed(x, "a", f)); });
  check_fusion(image, [](const Tensor& x, const Fence& f) {
    const Tensor first = relu(f(add(normed(x, "a", f), normed(x, "b", f))));
    const Tensor second = f(add(first, normed(first, "c", f)));
    return leaky_relu(f(add(normed(second, "d", f), second)), 0.1);
  });
  check_fusion(image, [](const Tensor& x, const Fence& f) {
    return max_pool2d(f(relu(normed(x, "a", f))), {.kernel = 3, .padding = 1});
  });
  for (const int axis : {1, 2, 3}) {
    check_fusion({8, 8, 2}, [axis](const Tensor& x, const Fence& f) {
      return max_over(f(leaky_relu(normed(x, "a", f), 0.2)), axis);
    });
  }
  check_fusion({300, 2},
               [](const Tensor& x, const Fence& f) { return max_over(normed(x, "a", f), 2); });
}

TEST_CASE("products fuse with activations, and a norm that is used twice or shared stays apart") {
  check_fusion({4, 4, 2}, [](const Tensor& x, const Fence& f) {
    const Tensor y = relu(f(conv2d(x, "conv", {.outputs = 6, .kernel = 3, .padding = 1})));
    const Tensor first = f(batch_norm(y, "twice"));
    const Tensor second = f(batch_norm(x, "twice"));
    const Tensor shared = f(batch_norm(add(f(relu(second)), f(relu(first))), "shared"));
    return leaky_relu(f(linear(add(f(relu(shared)), shared), "b", {.outputs = 5})), 0.3);
  });
}

TEST_CASE("EdgeConv's first layer is computed per point") {
  const Shape cloud{13, 3};
  check_fusion(
      cloud,
      [](const Tensor& x, const Fence& f) {
        return max_over(f(relu(f(linear(edges_of(x, f), "a", {.outputs = 7})))), 3);
      },
      false);
  for (const int axis : {2, 3}) {
    for (const std::int64_t points : {4, 13}) {  // At 4, both axes have the length k.
      check_fusion(
          {points, 3},
          [axis](const Tensor& x, const Fence& f) {
            return max_over(f(leaky_relu(normed(edges_of(x, f), "a", f), 0.2)), axis);
          },
          false);
    }
  }
  check_fusion(
      cloud,
      [](const Tensor& x, const Fence& f) {
        return max_over(f(relu(normed(f(relu(normed(edges_of(x, f), "a", f))), "b", f))), 3);
      },
      false);
}

TEST_CASE("a layer on a repeated feature runs once a cloud") {
  check_fusion(
      {13, 3},
      [](const Tensor& x, const Fence& f) {
        const Tensor most = repeat_per_point(max_over(x, 2), 13);
        const Tensor mean = repeat_per_point(mean_over(x, 2), 13);
        return relu(linear(f(concat({x, most, relu(x), mean})), "a", {.outputs = 5}));
      },
      false);
}

TEST_CASE(
    "a one-layer EdgeConv stores no edge, and two layers fit clouds of 50,000 points in 1 GiB") {
  const auto in_core = [](std::int64_t k) {
    return plan(builtin_model("dgcnn-cls", {{1024, 3}, 40, 0.5, k}), options_for(2)).in_core_bytes;
  };
  constexpr std::size_t kEdgeTensor = 2 * 1024 * 20 * 64 * sizeof(float);
  CHECK(in_core(40) - in_core(20) < kEdgeTensor / 4);
  CHECK(plan(builtin_model("dgcnn-seg", {{50000, 9}, 13}), options_for(2)).minimum_device_bytes <
        std::size_t{1} << 30U);
}

// The stand-in for CUDA would take hours.
TEST_CASE("one cloud of 50,000 points trains in a hundredth of its distance matrix" *
          doctest::skip(test_device() != "cpu")) {
  Model model;
  const Tensor x = channels_first(model.input("x", {50000, 3}));
  const Tensor edges =
      linear(edge_features(x, nearest_neighbours(x, 4)), "edge", {.outputs = 4, .bias = false});
  model.set_output(linear(max_over(relu(batch_norm(edges, "norm")), 3), "head", {.outputs = 2}));
  TrainerOptions options = options_for(1);
  options.device_memory = std::size_t{50000} * 50000 * sizeof(float) / 100;
  Trainer trainer(model, options);
  const Batch batch = random_batch(model, 1, 1);
  const double first = trainer.step({batch.data}, batch.labels, 0.01);
  CHECK(trainer.step({batch.data}, batch.labels, 0.01) < first);
}
