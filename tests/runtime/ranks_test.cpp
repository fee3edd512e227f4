#include "support/ranks.hpp"

#include <future>

#include "devices/cuda_module.hpp"
#include "models/access.hpp"
#include "support/models.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

class BatchSamples final : public Samples {
 public:
  BatchSamples(const Model& model, Shape shape, std::int64_t count)
      : all_(random_batch(model, count, 5)), shape_(std::move(shape)), count_(count) {}

  [[nodiscard]] std::int64_t size() const override { return count_; }
  [[nodiscard]] Shape sample_shape() const override { return shape_; }
  [[nodiscard]] std::int64_t labels_per_sample() const override {
    return std::ssize(all_.labels) / count_;
  }
  void read(std::span<const std::int64_t> indices, std::span<float> data,
            std::span<std::int32_t> labels) override {
    const std::int64_t floats = std::ssize(all_.data) / count_;
    for (std::size_t i = 0; i < indices.size(); ++i) {
      std::copy_n(&all_.data[indices[i] * floats], floats, &data[i * floats]);
      std::copy_n(&all_.labels[indices[i] * labels_per_sample()], labels_per_sample(),
                  &labels[i * labels_per_sample()]);
    }
    reads += std::ssize(indices);
  }

  std::int64_t reads = 0;

 private:
  Batch all_;
  Shape shape_;
  std::int64_t count_;
};

struct RankResult {
  Weights weights;
  std::vector<double> losses;
  std::vector<std::vector<std::int64_t>> confusion;
  std::int64_t reads = 0;
  PlanSummary plan;
};

/// Two epochs of a batch of 7 and one of 2.
RankResult fit_nine(const Model& model, const TrainerOptions& options) {
  const ir::Graph& graph = ir::Access::graph(model);
  const Shape& input = graph.type(graph.inputs[0]).shape;
  BatchSamples samples(model, Shape(input.begin() + 1, input.end()), 9);
  Trainer trainer(model, options);
  RankResult result;
  const auto augmentation =
      input.size() == 3 ? Augmentation::deform_points : Augmentation::crop_and_flip;
  trainer.fit(samples, {.steps = 3, .learning_rate = 0.01, .augmentation = augmentation},
              [&](const StepReport& report) {
                result.losses.push_back(report.loss);
                return true;
              });
  result.reads = samples.reads;
  result.confusion = trainer.evaluate(samples).confusion;
  result.weights = weights_of(trainer, model);
  result.plan = trainer.plan();
  return result;
}

/// On the CPU, since the stand-in for a card serves one thread.
template <class Work>
auto on_ranks(int count, TrainerOptions options, const Work& work) {
  options.device = "cpu";
  std::vector<std::future<decltype(work(options, 0))>> running;
  for (const auto& ranks : thread_ranks(count)) {
    options.ranks = ranks;
    running.push_back(std::async(std::launch::async, work, options, ranks->own()));
  }
  std::vector<decltype(work(options, 0))> results;
  results.reserve(count);
  for (auto& one : running) results.push_back(one.get());
  return results;
}

TrainerOptions seven_a_batch() {
  return {.batch_size = 7, .last_batch_size = 2, .momentum = 0.9, .device = "cpu"};
}

}  // namespace

TEST_CASE(
    "ranks with uneven shares, idle turns and budgets of their own train as one process does") {
  for (const Subject& subject : small_models(0.3)) {
    for (const int variant : {0, 1, 2}) {
      INFO(subject.name, ", variant ", variant);
      TrainerOptions options = seven_a_batch();
      if (variant == 1) options.clip_gradient_norm = 0.5;
      if (variant == 1) options.ignored_label = 1;
      if (variant == 2)
        options = {.batch_size = 6, .last_batch_size = 3, .batch_norm_group = 3, .device = "cpu"};
      const RankResult alone = fit_nine(subject.model, options);
      const auto results =
          on_ranks(variant == 2 ? 2 : 3, options, [&](TrainerOptions own, int rank) {
            if (rank == 1) own.slabs = 2;
            if (rank == 0) own.tile = 1;
            if (rank == 0) own.device_memory = plan(subject.model, own).minimum_device_bytes;
            return fit_nine(subject.model, own);
          });
      CHECK(results[0].plan.recomputed_tasks + results[0].plan.download_bytes > 0);
      CHECK(results[1].plan.slabs == 2);
      CHECK(results[0].reads < alone.reads * 2 / 3 + 1);
      check_each_tensor(results[0].weights, alone.weights, 2e-4);
      CHECK(relative_error(results[0].losses, alone.losses) < 1e-5);
      for (const RankResult& other : results) {
        CHECK(other.weights == results[0].weights);
        CHECK(other.losses == results[0].losses);
        CHECK(other.confusion == alone.confusion);
      }
    }
  }
}

TEST_CASE("at the same tiles, ranks get the same bits under every budget") {
  const Model model = small_dgcnn(0.3).model;
  TrainerOptions options = seven_a_batch();
  options.tile = 2;
  const auto weights_at = [&](int tight_rank) {
    return on_ranks(2, options, [&](TrainerOptions own, int rank) {
      if (rank == tight_rank) own.device_memory = plan(model, own).minimum_device_bytes;
      return fit_nine(model, own).weights;
    });
  };
  CHECK(weights_at(0) == weights_at(1));
}

TEST_CASE("an overflow on one rank skips the update on all") {
  Model model;
  model.set_output(linear(model.input("x", {4}), "fc", {.outputs = 3}));
  const TrainerOptions options{.batch_size = 4, .ignored_label = -1, .precision = Precision::fp16};
  for (const auto& [overflowed, is_unchanged] :
       on_ranks(2, options, [&](const TrainerOptions&own, int rank) {
         Trainer trainer(model, own);
         const Weights before = weights_of(trainer, model);
         // At the first scale, 65536, only a mean over few labels overflows.
         const std::vector<std::int32_t> labels{rank == 1 ? 0 : -1, -1};
         trainer.set_tensor("fc.bias", Floats{-20, 0, 0});
         trainer.step({Floats(8, 0.1F)}, labels, 0.1);
         return std::pair(trainer.loss_scale().skipped_steps == 1,
                          trainer.tensor("fc.weight") == before.at("fc.weight"));
       })) {
    CHECK(overflowed);
    CHECK(is_unchanged);
  }
}

TEST_CASE("ranks whose plans would issue other collectives are refused before the step") {
  for (const std::string& message :
       on_ranks(2, seven_a_batch(), [](const TrainerOptions&own, int rank) {
         Model model;
         model.set_output(linear(model.input("x", {4}), "fc", {.outputs = 3 + rank}));
         try {
           Trainer(model, own).step({Floats(4)}, std::vector<std::int32_t>{0}, 0.1);
         } catch (const std::invalid_argument& refusal) {
           return std::string(refusal.what());
         }
         return std::string();
       }))
    check_mentions(message, {"do not run the same model", "rank 1 issues an all-reduce of"});
}

TEST_CASE("a plan for several ranks shares the batch, and hides most of the gradients' exchange") {
  const Model model = builtin_model("resnet18", {.sample_shape = {224, 224, 3}, .classes = 10});
  TrainerOptions options{.batch_size = 128, .batch_norm_group = 64, .machine = "rtx2080"};
  options.ranks = std::make_shared<Ranks>(Ranks{2});
  const PlanSummary shared = plan(model, options);
  CHECK(shared.ranks == 2);
  CHECK(shared.tile == 64);
  CHECK(shared.collective_bytes > 11'000'000 * sizeof(float));
  CHECK(predict_profile(model, options).summary().hidden_collective_fraction > 0.5);
  options.batch_size = 1;
  check_refused([&] { plan(model, options); }, {"cannot be shared among 2 ranks"});
}

TEST_CASE("one rank's collectives on the device under test change only rounding") {
  const Model model = small_cnn(0.3).model;
  TrainerOptions options = options_for(5);
  const Weights alone = train(model, options, 2);
  options.ranks = thread_ranks(1)[0];
  if (test_device() != "cpu" && devices::load_cuda_module().examine_nccl({}).version.empty())
    return;
  check_each_tensor(train(model, options, 2), alone, 1e-4);
}
