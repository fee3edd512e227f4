#include "scheduler/planner.hpp"
#include "scheduler/simulator.hpp"
#include "scheduler/verifier.hpp"
#include "support/checks.hpp"

using namespace overspill;
using namespace overspill::scheduler;

namespace {

/// A value is made, exchanged beside a task of the same length, and then used.
TaskGraph with_exchange(std::size_t bytes = 1024) {
  return {.values = {{1024}, {1024}, {1024}, {256, Role::output}},
          .tasks = {{.writes = {0}, .seconds = 1},
                    {.reads = {0},
                     .writes = {1},
                     .collective = Collective{.bytes = bytes, .seconds = 1}},
                    {.writes = {2}, .seconds = 1},
                    {.reads = {0, 1, 2}, .writes = {3}, .seconds = 1}},
          .slot_bytes = 256};
}

constexpr Link kInstantLink{1e12};

}  // namespace

TEST_CASE("a collective runs beside compute, and the verifier misses none of its waits") {
  const TaskGraph graph = with_exchange();
  const Plan plan = plan_in_core(graph, kInstantLink);
  CHECK(plan.instructions[1].queue == Queue::collective);
  CHECK(simulate(graph, plan, kInstantLink).seconds == doctest::Approx(3));
  for (const std::size_t waiter : {1, 3}) {
    Plan careless = plan;
    careless.instructions[waiter].waits.clear();
    test::check_refused<UnsafePlan>([&] { verify(graph, careless); }, {"may not be written yet"});
  }
  Plan misplaced = plan;
  misplaced.instructions[1].queue = Queue::compute;
  test::check_refused<UnsafePlan>([&] { verify(graph, misplaced); }, {"wrong queue"});
}

TEST_CASE("the verifier names the first collective in which a rank differs") {
  const auto issued = [](std::size_t bytes) {
    return issued_collectives(with_exchange(bytes),
                              plan_in_core(with_exchange(bytes), kInstantLink));
  };
  CHECK_NOTHROW(verify_same_collectives({issued(1024), issued(1024)}));
  test::check_refused<UnsafePlan>(
      [&] {
        verify_same_collectives({issued(1024), issued(1024), issued(512)});
      },
      {"collective 1, rank 2", "512 bytes"});
  test::check_refused<UnsafePlan>(
      [&] {
        verify_same_collectives({issued(1024), {}});
      },
      {"issues none"});
}
