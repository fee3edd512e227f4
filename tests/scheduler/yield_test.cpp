// Plans that stop, and hand values to their caller.
#include "scheduler/bound.hpp"
#include "scheduler/planner.hpp"
#include "scheduler/random_graph.hpp"
#include "scheduler/simulator.hpp"
#include "scheduler/verifier.hpp"
#include "support/checks.hpp"

using namespace overspill::scheduler;
using namespace overspill::test;

namespace {

/// Puts a yield before one of the tasks. It hands over some of the state and of the outputs so far,
/// and later tasks read most of what it takes back.
void insert_yield(TaskGraph& graph, std::mt19937& engine) {
  const std::size_t place = engine() % graph.tasks.size();
  Yield yield;
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    if (graph.values[id].role == Role::state && engine() % 2 == 0) yield.handed.push_back(id);
  }
  for (std::size_t task = 0; task < place; ++task) {
    for (const ValueId id : graph.tasks[task].writes) {
      if (graph.values[id].role == Role::output) yield.handed.push_back(id);
    }
  }
  for (std::size_t left = engine() % 4; left > 0; --left) {
    const auto id = static_cast<ValueId>(graph.values.size());
    graph.values.push_back({1 + engine() % 40000, Role::returned, graph.slot_bytes});
    graph.slot_bytes += aligned(graph.values.back().bytes);
    yield.returned.push_back(id);
    for (std::size_t readers = engine() % 4; readers > 0; --readers) {
      Task& reader = graph.tasks[place + engine() % (graph.tasks.size() - place)];
      if (!reader.yield) reader.reads.push_back(id);
    }
  }
  graph.tasks.insert(graph.tasks.begin() + place, {.yield = yield});
}

TaskGraph random_yielding_graph(unsigned seed) {
  TaskGraph graph = random_graph(seed);
  std::mt19937 engine(seed);
  insert_yield(graph, engine);
  if (seed % 3 == 0) insert_yield(graph, engine);
  graph.leaves_device_empty = seed % 2 == 0;
  return graph;
}

bool yields(const TaskGraph& graph, const Instruction& instruction) {
  return instruction.queue == Queue::compute && graph.tasks[instruction.subject].yield;
}

}  // namespace

TEST_CASE(
    "a graph that yields gets a safe plan under every budget, and pauses once at each yield") {
  for (unsigned seed = 0; seed < 120; ++seed) {
    CAPTURE(seed);
    const TaskGraph graph = random_yielding_graph(seed);
    const std::size_t least = bottleneck(graph).bytes;
    const std::size_t in_core = plan_in_core(graph, kLink).device_bytes;
    for (const std::size_t eighths : {0, 1, 4, 8}) {
      const Request request{.device_bytes = least + (in_core - least) * eighths / 8,
                            .link = kLink,
                            .strategy = static_cast<Strategy>((seed / 6 + eighths) % 3)};
      const Plan plan = make_plan(graph, request);
      verify(graph, plan);
      CHECK(plan.device_bytes <= request.device_bytes);
      const Prediction prediction = simulate(graph, plan, kLink);
      CHECK(prediction.seconds >= lower_bound_seconds(graph, request) * (1 - 1e-9));
      int pauses = 0;
      for (std::size_t i = 0; i < plan.instructions.size(); ++i) {
        if (!yields(graph, plan.instructions[i])) continue;
        ++pauses;
        CHECK(std::all_of(prediction.starts.begin() + i + 1, prediction.starts.end(),
                          [&](double start) { return start >= prediction.ends[i]; }));
      }
      CHECK(pauses == (seed % 3 == 0 ? 2 : 1));
    }
  }
}

TEST_CASE("a plan that yields keeps to every host budget from the stated least up") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const TaskGraph graph = random_yielding_graph(seed);
    Request request{bottleneck(graph).bytes * 5 / 4, 1, kLink};
    request.host_bytes = make_plan(graph, request).host_bytes + seed % 4 * 20000;
    CHECK(make_plan(graph, request).host_bytes <= request.host_bytes);
  }
}

TEST_CASE("a yield waits for what it hands over, while other copies go on") {
  constexpr std::size_t kBytes = 1 << 20;
  // A large output that the caller does not read follows the small one that it does.
  const TaskGraph graph{.values = {{256, Role::output, 0}, {kBytes, Role::output, 256}},
                        .tasks = {{.writes = {0}, .seconds = 1e-6},
                                  {.writes = {1}, .seconds = 1e-6},
                                  {.seconds = 1e-6},
                                  {.yield = Yield{{0}, {}}}},
                        .slot_bytes = 256 + kBytes};
  const Plan plan = plan_in_core(graph, kLink);
  const Prediction prediction = simulate(graph, plan, kLink);
  REQUIRE(yields(graph, plan.instructions.back()));
  CHECK(prediction.ends.back() >= kLink.seconds(256));
  CHECK(prediction.ends.back() < kLink.seconds(kBytes) / 2);
}

TEST_CASE("the verifier names each kind of fault around a yield") {
  // y = f(x), which also updates s. The caller reads y and s and returns g, from which dx follows.
  TaskGraph graph{.values = {{256, Role::input, 0},
                             {256, Role::state, 256},
                             {256, Role::output, 512},
                             {256, Role::returned, 768},
                             {256, Role::output, 1024},
                             {256, Role::transient}},
                  .tasks = {{.reads = {0}, .writes = {2}, .updates = {1}},
                            {.yield = Yield{{1, 2}, {3}}},
                            {.reads = {3}, .writes = {4}}},
                  .slot_bytes = 1280,
                  .leaves_device_empty = true};
  Plan plan{.instructions = {{Queue::upload, 0, {0}, 0, {}},
                             {Queue::upload, 1, {256}, 256, {}},
                             {Queue::compute, 0, {0, 512, 256}, 0, {1}},
                             {Queue::download, 1, {256}, 256, {2}},
                             {Queue::download, 2, {512}, 512, {}},
                             {Queue::compute, 1, {}, 0, {4}},
                             {Queue::upload, 3, {512}, 768, {}},  // The yield has freed that block.
                             {Queue::compute, 2, {512, 0}, 0, {6}},
                             {Queue::download, 4, {0}, 1024, {7}}},
            .device_bytes = 1024,
            .host_bytes = 1280};
  verify(graph, plan);

  auto& code = plan.instructions;
  const auto check_fault = [&](const char* fault) {
    check_refused<UnsafePlan>([&] { verify(graph, plan); }, {fault});
  };
  SUBCASE("a yield that does not wait for its last download") {
    code[5].waits = {3};
    check_fault("instruction 5: it reads what may not be written yet");
  }
  SUBCASE("an output that is never downloaded") {
    code[4] = code[3];
    check_fault("instruction 5: it reads a wrong or stale value");
  }
  SUBCASE("state that is handed over as it was before its update") {
    code[3] = code[4];
    code[3].waits = {2};
    check_fault("instruction 5: it reads a wrong or stale value");
  }
  SUBCASE("an upload of what the caller has yet to return") {
    std::swap(code[5], code[6]);
    check_fault("instruction 5: it reads a wrong or stale value");
  }
  SUBCASE("a task that does not wait for what came back") {
    code[7].waits = {};
    check_fault("instruction 7: it reads what may not be written yet");
  }
  SUBCASE("an upload over a block that a copy beside the yield still reads") {
    graph.tasks[1].yield = Yield{{1}, {3}};
    code[5].waits = {3};
    check_fault("instruction 6: it overwrites what may still be in use");
  }
  SUBCASE("a repeated yield") {
    graph.tasks[1].recomputable = true;
    code.insert(code.begin() + 6, code[5]);
    check_fault("must run once");
  }
  SUBCASE("a handed value without a slot") {
    graph.tasks[1].yield = Yield{{5}, {3}};
    check_fault("has no slot");
  }
  SUBCASE("a returned value that is an input") {
    graph.tasks[1].yield = Yield{{1, 2}, {0}};
    check_fault("of another role");
  }
  SUBCASE("state that stays on the device, where the caller cannot change it") {
    plan.residents = {{1, 256}};
    check_fault("keeps something on the device");
  }
  SUBCASE("an input that is uploaded before the caller has given it") {
    plan.carried = {{0, 0, 768}};
    check_fault("keeps something on the device");
  }
}
