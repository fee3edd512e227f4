#include "scheduler/planner.hpp"

#include <doctest/doctest.h>

#include "scheduler/bound.hpp"
#include "scheduler/random_graph.hpp"
#include "scheduler/simulator.hpp"
#include "scheduler/verifier.hpp"

using namespace overspill::scheduler;
using namespace overspill::test;

namespace {
constexpr std::size_t kLayerBytes = 1 << 20;  // About a millisecond on the link.
}

TEST_CASE("every budget from the minimum up gets a safe plan that keeps to it") {
  std::size_t recomputed = 0;
  for (unsigned seed = 0; seed < 100; ++seed) {
    const TaskGraph graph = random_graph(seed);
    const std::size_t least = bottleneck(graph).bytes;
    const std::size_t in_core = plan_in_core(graph, kLink).device_bytes;
    for (const std::size_t eighths : {0, 1, 3, 6, 8}) {
      for (const Strategy strategy :
           {Strategy::automatic, Strategy::offload, Strategy::recompute}) {
        CAPTURE(seed);
        const std::size_t budget = least + (in_core - least) * eighths / 8;
        const Request request{.device_bytes = budget, .link = kLink, .strategy = strategy};
        const Plan plan = make_plan(graph, request);
        verify(graph, plan);
        const Prediction prediction = simulate(graph, plan, kLink);
        CHECK(plan.device_bytes <= budget);
        CHECK(plan.peak_live_bytes <= plan.device_bytes);
        CHECK(prediction.seconds >= lower_bound_seconds(graph, request) * (1 - 1e-9));
        if (strategy == Strategy::offload) CHECK(prediction.recomputed_tasks == 0);
        recomputed += prediction.recomputed_tasks;
      }
    }
  }
  CHECK(recomputed > 0);
}

TEST_CASE("every host budget from the stated least up is kept to") {
  for (unsigned seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    const TaskGraph graph = random_graph(seed);
    const std::size_t least = bottleneck(graph).bytes;
    Request request{least + (plan_in_core(graph, kLink).device_bytes - least) / 4, 1, kLink};
    const std::size_t least_host = make_plan(graph, request).host_bytes;
    for (const std::size_t more : {0, 1000, 30000, 100000}) {
      request.host_bytes = least_host + more;
      const Plan plan = make_plan(graph, request);
      CHECK(plan.host_bytes <= request.host_bytes);
      CHECK(plan.device_bytes <= request.device_bytes);
      CHECK(simulate(graph, plan, kLink).seconds >=
            lower_bound_seconds(graph, request) * (1 - 1e-9));
    }
  }
}

TEST_CASE("the first input is uploaded during the step before") {
  const TaskGraph graph = layered_graph(200, kLayerBytes, 5e-3);
  for (const std::size_t layers : {100, 300}) {
    const Plan plan = make_plan(graph, {.device_bytes = layers * kLayerBytes, .link = kLink});
    REQUIRE(plan.carried.size() == 1);
    const auto first_task =
        std::find_if(plan.instructions.begin(), plan.instructions.end(),
                     [](const Instruction& i) { return i.queue == Queue::compute; });
    CHECK(first_task->waits.empty());
  }
}

TEST_CASE("a budget below the largest task is refused") {
  const TaskGraph graph = layered_graph(4, kLayerBytes, 1e-3);
  CHECK(bottleneck(graph).bytes == 3 * kLayerBytes);
  CHECK_THROWS_AS(make_plan(graph, {.device_bytes = 3 * kLayerBytes - 1, .link = kLink}),
                  std::logic_error);
}

TEST_CASE("a graph that fits moves only its input and output") {
  const TaskGraph graph = layered_graph(20, kLayerBytes, 1e-3);
  const Plan plan = make_plan(graph, {.link = kLink});
  const Prediction prediction = simulate(graph, plan, kLink);
  CHECK(plan.device_bytes == 22 * kLayerBytes);
  CHECK(prediction.upload_bytes == kLayerBytes);
  CHECK(prediction.download_bytes == kLayerBytes);
  CHECK(prediction.recomputed_tasks == 0);
  CHECK(prediction.seconds == doctest::Approx(40e-3 + 2 * kLink.seconds(kLayerBytes)));
}

TEST_CASE("costly layers are offloaded behind compute, and cheap ones recomputed") {
  const Request request{.device_bytes = 10 * kLayerBytes, .link = kLink};
  const TaskGraph costly = layered_graph(30, kLayerBytes, 5e-3);
  const Prediction hidden = simulate(costly, make_plan(costly, request), kLink);
  CHECK(hidden.recomputed_tasks == 0);
  CHECK(hidden.seconds < 1.01 * 60 * 5e-3);

  const TaskGraph cheap = layered_graph(30, kLayerBytes, 1e-6);
  const Prediction remade = simulate(cheap, make_plan(cheap, request), kLink);
  CHECK(remade.recomputed_tasks > 0);
  CHECK(remade.download_bytes < hidden.download_bytes / 4);
}

TEST_CASE("a tight host budget turns offloading into recomputation") {
  const TaskGraph graph = layered_graph(30, kLayerBytes, 5e-3);
  const Request request{10 * kLayerBytes, graph.slot_bytes + 4 * kLayerBytes, kLink};
  const Plan plan = make_plan(graph, request);
  CHECK(plan.host_bytes <= request.host_bytes);
  CHECK(simulate(graph, plan, kLink).recomputed_tasks > 0);
}

TEST_CASE("many tiles are planned from a few, as well as they would be on their own") {
  // Each layer is a pass over all tiles, forward and then backward.
  constexpr std::uint32_t kTiles = 3000;
  const TaskGraph one = layered_graph(4, kLayerBytes, 4e-4);
  TaskGraph graph{.slot_bytes = kTiles * one.slot_bytes};
  for (std::uint32_t tile = 0; tile < kTiles; ++tile) {
    for (const Value& value : one.values)
      graph.values.push_back({value.bytes, value.role, value.host_offset + tile * one.slot_bytes});
  }
  for (const Task& task : one.tasks) {
    for (std::uint32_t tile = 0; tile < kTiles; ++tile) {
      Task& own = graph.tasks.emplace_back(task);
      own.tile = tile;
      for (ValueId& value : own.reads) value += tile * one.values.size();
      for (ValueId& value : own.writes) value += tile * one.values.size();
    }
  }
  const Request request{.device_bytes = 60 * kLayerBytes, .link = kLink};
  const Plan plan = make_plan(graph, request);
  CHECK(plan.device_bytes <= request.device_bytes);
  const double estimate = estimate_seconds(graph, request);
  CHECK(simulate(graph, plan, kLink).seconds < 1.05 * estimate);

  const Request tight{request.device_bytes, graph.slot_bytes + kTiles * kLayerBytes, kLink};
  CHECK(make_plan(graph, tight).host_bytes <= tight.host_bytes);

  for (Task& task : graph.tasks) task.tile = 0;
  CHECK(estimate < 1.05 * estimate_seconds(graph, request));
}
