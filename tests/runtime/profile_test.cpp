#include <nlohmann/json.hpp>
#include <thread>

#include "cli/random_samples.hpp"
#include "profiling/analysis.hpp"
#include "support/files.hpp"
#include "support/models.hpp"

using namespace overspill;
using namespace overspill::test;
using doctest::Approx;
using profiling::Queue;

namespace {

/// One step: a task over [0, 2], an upload of two seconds from `start`, and the task that reads it.
profiling::Timeline with_upload_from(double start) {
  const double second = std::max(start + 2, 2.0);
  return {.labels = {{"conv2d", "a"}, {"weights", "b"}},
          .slices = {{Queue::compute, {0, 2}, 0},
                     {Queue::upload, {start, start + 2}, 1, false, 6000, 2},
                     {Queue::compute, {second, second + 1}, 0, true, 0, 1}},
          .steps = {{1, {0, second + 1}, 0, 3}}};
}

}  // namespace

TEST_CASE("full, half and no overlap give their known figures") {
  for (const double start : {0.0, 1.0, 2.0}) {
    const profiling::Analysis analysis = profiling::analyse(with_upload_from(start));
    const ProfileSummary& s = analysis.summary;
    CHECK(s.hidden_copy_fraction == Approx(1 - start / 2));
    CHECK(s.step_seconds == 3 + start);
    CHECK(s.compute_seconds == 3);
    CHECK(s.recompute_seconds == 1);
    CHECK(s.copy_seconds == 2);
    CHECK(s.stall_seconds == start);
    CHECK(s.link_stall_seconds == start);
    CHECK(s.upload_bytes_per_second == 3000);
    CHECK(s.verdict == (start > 1 ? "link-bound" : "recompute-bound"));
    CHECK(analysis.layers[1].stall_seconds == start);
    REQUIRE(s.worst_stalls.size() == (start > 0 ? 1 : 0));
    if (start > 0) CHECK(s.worst_stalls[0].layer == "b");
  }
}

TEST_CASE("two directions at once count once, and each idle second has one cause") {
  profiling::Timeline timeline = with_upload_from(1);
  timeline.slices.push_back({Queue::download, {2, 5}, 0, false, 300});
  timeline.steps[0] = {1, {0, 10}, 0, 4};
  timeline.data_waits = {{1, 8}};
  const ProfileSummary s = profiling::analyse(timeline).summary;
  CHECK(s.copy_seconds == 4);
  CHECK(s.hidden_copy_fraction == 0.5);
  CHECK(s.stall_seconds == 7);
  CHECK(s.link_stall_seconds == 2);
  CHECK(s.data_stall_seconds == 3);
  CHECK(s.verdict == "input-bound");

  timeline.data_waits.clear();
  CHECK(profiling::analyse(timeline).summary.verdict == "launch-bound");
}

TEST_CASE("a profile holds each task and copy of its steps, and changes no bit") {
  const Model model = small_dgcnn(0.3, 10).model;
  TrainerOptions options = options_for(6);
  options.tile = 2;
  options.strategy = Strategy::recompute;
  options.device_memory = plan(model, options).in_core_bytes / 2;
  const Batch batch = random_batch(model, 6, 1);
  Trainer plain(model, options);
  Trainer profiled(model, options);
  check_refused([&] { profiled.finish_profile(); }, {"no step"});
  check_refused([&] { profiled.start_profile(1'000'000); }, {"can hold 1 to"});
  profiled.start_profile(2, 1);
  for (int step = 0; step < 4; ++step) {
    for (Trainer* trainer : {&plain, &profiled}) trainer->step({batch.data}, batch.labels, 0.1);
  }
  const Profile profile = profiled.finish_profile();
  CHECK(weights_of(profiled, model) == weights_of(plain, model));

  const Scratch folder;
  profile.write_trace(folder / "trace.json");
  const auto trace = nlohmann::json::parse(read_file(folder / "trace.json"));
  std::map<std::string, std::size_t> totals;
  std::size_t peak = 0;
  for (const auto& event : trace["traceEvents"]) {
    const std::string name = event["name"];
    const std::string category = event.value("cat", "");
    if (category == "kernel")
      ++totals[event["args"]["recomputed"] == true ? "recomputed" : "tasks"];
    if (category == "gpu_memcpy") totals[name] += event["args"]["bytes"].get<std::size_t>();
    if (category == "user_annotation") ++totals[name];
    if (name == "device memory") peak = std::max(peak, event["args"]["bytes"].get<std::size_t>());
  }
  const PlanSummary& planned = profiled.plan();
  CHECK(totals["ProfilerStep#2"] + totals["ProfilerStep#3"] == 2);
  CHECK(totals["tasks"] == 2 * planned.tasks);
  CHECK(totals["recomputed"] == 2 * planned.recomputed_tasks);
  CHECK(totals["Memcpy HtoD"] == 2 * planned.upload_bytes);
  CHECK(totals["Memcpy DtoH"] == 2 * planned.download_bytes);
  CHECK(peak <= planned.device_bytes);
  CHECK(peak > planned.device_bytes / 2);
}

TEST_CASE("a slow source is input-bound, in fit and in a loop of one's own") {
  const Model model = small_cnn(0).model;
  Trainer trainer(model, options_for(2));
  cli::RandomSamples quick(2, {9, 7, 2}, 1, 4);
  // The delay follows the step's own time, so that the verdict holds on any machine.
  struct Slow : Samples {
    Samples* source = nullptr;
    std::chrono::duration<double> delay{};
    [[nodiscard]] std::int64_t size() const override { return source->size(); }
    [[nodiscard]] Shape sample_shape() const override { return source->sample_shape(); }
    [[nodiscard]] std::int64_t labels_per_sample() const override { return 1; }
    void read(std::span<const std::int64_t> indices, std::span<float> data,
              std::span<std::int32_t> labels) override {
      std::this_thread::sleep_for(delay);
      source->read(indices, data, labels);
    }
  } slow;
  slow.source = &quick;
  trainer.fit(quick, {.steps = 2}, [&](const StepReport& report) {
    slow.delay = std::chrono::duration<double>(std::max(10 * report.seconds, 0.2));
    return true;
  });
  trainer.start_profile(2);
  trainer.fit(slow, {.steps = 4});
  const ProfileSummary fitted = trainer.finish_profile().summary();
  CHECK(fitted.verdict == "input-bound");
  check_mentions(fitted.advice, {"data that arrived in time would save"});

  const Batch batch = random_batch(model, 2, 1);
  trainer.start_profile(1);
  std::this_thread::sleep_for(slow.delay);
  trainer.step({batch.data}, batch.labels, 0);
  CHECK(trainer.finish_profile().summary().verdict == "input-bound");
}
