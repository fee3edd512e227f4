#include "scheduler/bound.hpp"

#include <doctest/doctest.h>
#include <utility>

#include <bit>
#include <unordered_set>

#include "scheduler/random_graph.hpp"
#include "scheduler/simulator.hpp"

using namespace overspill::scheduler;

namespace {

constexpr std::size_t kUnit = kAlignment;
constexpr Link kUnitLink{static_cast<double>(kUnit), 0};  // A unit a tick.

/// Value 0 is the input, and task i writes value i + 1. Sizes and times are whole units and ticks.
TaskGraph tiny_graph(unsigned seed) {
  std::mt19937 engine(seed);
  TaskGraph graph{.values = {{kUnit, Role::input, 0}}, .slot_bytes = kUnit};
  for (ValueId last = 0; last < 6; ++last) {
    graph.values.push_back({(last < 3 ? 1 + engine() % 3 : 1) * kUnit});
    graph.tasks.push_back({.reads = {last},
                           .writes = {last + 1},
                           .seconds = engine() % 4 == 3 ? 2.0 : 1.0,
                           .recomputable = engine() % 4 != 0});
    if (last >= 3) graph.tasks.back().reads.push_back(engine() % 4 == 0 ? engine() % 3 : 5 - last);
  }
  graph.barriers = {0, 3};
  return graph;
}

/// Tries everything that three queues can do, tick by tick, with perfect packing.
class Exhaustive {
 public:
  Exhaustive(const TaskGraph& graph, std::size_t budget) : graph_(graph), budget_(budget) {}

  int least_ticks() {
    std::vector<State> later{{.on_host = 1}};
    for (int tick = 0;; ++tick) {
      std::vector<State> open = std::exchange(later, {});
      while (!open.empty()) {
        const State state = open.back();
        open.pop_back();
        if (!seen_.insert(std::bit_cast<std::uint64_t>(state)).second) continue;
        if (state.done == graph_.tasks.size()) return tick;
        add_choices(state, open);
        later.push_back(after_tick(state));
      }
    }
  }

 private:
  struct Job {
    std::uint8_t value : 4 = 0;  ///< The one it makes or moves.
    std::uint8_t ticks : 4 = 0;  ///< Zero when its queue is idle.
  };
  struct State {
    std::uint16_t on_device = 0;  ///< A bit a value.
    std::uint16_t on_host = 0;
    std::uint8_t done = 0;
    Job compute;
    Job upload;
    Job download;
  };

  static unsigned bit(unsigned value) { return 1U << value; }
  static unsigned bit(Job job) { return job.ticks > 0 ? bit(job.value) : 0; }
  static Job job(ValueId value, double ticks) {
    return {static_cast<std::uint8_t>(value), static_cast<std::uint8_t>(ticks)};
  }

  [[nodiscard]] unsigned inputs_of(ValueId result) const {
    unsigned inputs = 0;
    for (const ValueId value : graph_.tasks[result - 1].reads) inputs |= bit(value);
    return inputs;
  }

  void add_choices(const State& state, std::vector<State>& open) const {
    const unsigned placed = state.on_device | bit(state.compute) | bit(state.upload);
    const unsigned in_use =
        bit(state.download) | (state.compute.ticks > 0 ? inputs_of(state.compute.value) : 0);
    std::size_t used = 0;
    for (ValueId v = 0; v < graph_.values.size(); ++v)
      used += (placed & bit(v)) != 0 ? graph_.values[v].bytes : 0;
    for (ValueId v = 0; v < graph_.values.size(); ++v) {
      const double copy = kUnitLink.seconds(graph_.values[v].bytes);
      const bool on_host = (state.on_host & bit(v)) != 0;
      if ((state.on_device & bit(v)) != 0) {
        if ((in_use & bit(v)) == 0) open.emplace_back(state).on_device ^= bit(v);
        if (!on_host && state.download.ticks == 0) open.emplace_back(state).download = job(v, copy);
      }
      if ((placed & bit(v)) != 0 || used + graph_.values[v].bytes > budget_) continue;
      if (on_host && state.upload.ticks == 0) open.emplace_back(state).upload = job(v, copy);
      if (v == 0 || state.compute.ticks > 0 || (inputs_of(v) & ~state.on_device) != 0) continue;
      const Task& maker = graph_.tasks[v - 1];
      if (v - 1 == state.done || (v - 1 < state.done && maker.recomputable)) {
        open.emplace_back(state).compute = job(v, maker.seconds);
      }
    }
  }

  static State after_tick(State state) {
    const auto advance = [](Job& running, std::uint16_t& place) {
      if (running.ticks == 0 || --running.ticks > 0) return;
      place |= bit(running.value);
      running = {};
    };
    if (state.compute.ticks == 1 && state.compute.value == state.done + 1) ++state.done;
    advance(state.compute, state.on_device);
    advance(state.upload, state.on_device);
    advance(state.download, state.on_host);
    return state;
  }

  const TaskGraph& graph_;
  std::size_t budget_;
  std::unordered_set<std::uint64_t> seen_;
};

}  // namespace

TEST_CASE("on tiny graphs the best of all schedules lies between the bound and the plan") {
  int informative = 0;
  double best_total = 0;
  double planned_total = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    const TaskGraph graph = tiny_graph(seed);
    const Request request{.device_bytes = bottleneck(graph).bytes + seed % 2 * kUnit,
                          .link = kUnitLink};
    const double best = Exhaustive(graph, request.device_bytes).least_ticks();
    const double bound = lower_bound_seconds(graph, request);
    const double planned = simulate(graph, make_plan(graph, request), kUnitLink).seconds;
    CHECK(bound <= best + 1e-6);
    CHECK(best <= planned + 1e-6);
    informative += bound > lower_bound_seconds(graph, {.link = kUnitLink}) + 0.1 ? 1 : 0;
    best_total += best;
    planned_total += planned;
  }
  CHECK(informative > 0);
  CHECK(planned_total < 1.25 * best_total);
}

TEST_CASE("the bound charges for what the link cannot hide") {
  // Ten layers of a second each way, whose results take two seconds to copy and cannot be remade.
  TaskGraph graph = overspill::test::layered_graph(10, 2 * kUnit, 1);
  for (Task& task : graph.tasks) task.recomputable = false;
  CHECK(lower_bound_seconds(graph, {.link = kUnitLink}) == doctest::Approx(20));
  // The first backward task leaves no room for nine values that are needed later. They take 18
  // seconds to come back, and all but the input take 16 to leave.
  CHECK(lower_bound_seconds(graph, {.device_bytes = 6 * kUnit, .link = kUnitLink}) ==
        doctest::Approx(34));
}
