#include "scheduler/verifier.hpp"

#include "support/checks.hpp"

using namespace overspill::scheduler;
using overspill::test::check_refused;

TEST_CASE("the verifier accepts a safe plan and names each kind of fault") {
  // y = f(x, w), and then w is updated from y. The weight lives on the host.
  const TaskGraph graph{
      .values = {{256, Role::input, 0}, {256, Role::state, 256}, {256, Role::transient}},
      .tasks = {{.reads = {0, 1}, .writes = {2}, .recomputable = true},
                {.reads = {2}, .updates = {1}}},
      .slot_bytes = 512};
  Plan plan{.instructions = {{Queue::upload, 0, {0}, 0, {}},
                             {Queue::upload, 1, {256}, 256, {}},
                             {Queue::compute, 0, {0, 256, 512}, 0, {1}},
                             {Queue::compute, 1, {512, 256}, 0, {}},
                             {Queue::download, 1, {256}, 256, {3}}},
            .device_bytes = 768,
            .host_bytes = 512};
  verify(graph, plan);

  auto& code = plan.instructions;
  const auto check_fault = [&](const char* fault) {
    check_refused<UnsafePlan>([&] { verify(graph, plan); }, {fault});
  };
  SUBCASE("a task that does not wait for its upload") {
    code[2].waits = {0};
    check_fault("instruction 2: it reads what may not be written yet");
  }
  SUBCASE("a download that does not wait for its task") {
    code[4].waits = {2};
    check_fault("may not be written yet");
  }
  SUBCASE("an upload over a block that is still read") {
    code.push_back({Queue::upload, 0, {512}, 0, {2}});
    check_fault("may still be in use");
  }
  SUBCASE("a wait that would deadlock") {
    code[1].waits = {2};
    check_fault("not issued yet");
  }
  SUBCASE("an address outside the arena") {
    plan.device_bytes = 767;
    check_fault("outside its arena");
  }
  SUBCASE("a misaligned address") {
    code[0].device_offsets = {8};
    check_fault("misaligned");
  }
  SUBCASE("a result on top of an operand") {
    code[2].device_offsets[2] = 0;
    check_fault("operands overlap");
  }
  SUBCASE("swapped operands") {
    code[2].device_offsets = {256, 0, 512};
    check_fault("wrong or stale");
  }
  SUBCASE("recomputation through an updated weight") {
    code.push_back(code[2]);
    check_fault("wrong or stale");
  }
  SUBCASE("a repeated update") {
    code.insert(code.begin() + 4, code[3]);
    check_fault("must run once");
  }
  SUBCASE("state that does not come home") {
    code.pop_back();
    check_fault("its end: it reads a wrong or stale value");
  }
  SUBCASE("a download into another value's slot") {
    code[4].host_offset = 0;
    check_fault("another value's slot");
  }
  SUBCASE("a result on top of the next step's input") {
    plan.carried = {{0, 0, 512}};
    check_fault("its end: it reads a wrong or stale value");
  }
  SUBCASE("a missing task") {
    code.resize(3);
    check_fault("never runs");
  }
}
