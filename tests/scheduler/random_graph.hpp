#pragma once

#include <algorithm>
#include <random>

#include "scheduler/task_graph.hpp"

namespace overspill::test {

inline constexpr scheduler::Link kLink{1e9, 1e-6};

/// Tasks with inputs, outputs, state, sums in place, repeated operands, workspaces and unused
/// results.
inline scheduler::TaskGraph random_graph(unsigned seed, int most_tasks = 60) {
  using namespace scheduler;
  std::mt19937 engine(seed);
  const auto below = [&](std::size_t limit) {
    return static_cast<std::uint32_t>(engine() % limit);
  };
  TaskGraph graph;
  const auto add_value = [&](Role role) {
    const std::size_t bytes = 1 + below(below(3) == 0 ? 600 : 40000);
    graph.values.push_back({bytes, role, graph.slot_bytes});
    if (role != Role::transient) graph.slot_bytes += aligned(bytes);
    return static_cast<ValueId>(graph.values.size() - 1);
  };
  for (int i = 0; i < 5; ++i) add_value(i < 2 ? Role::input : Role::state);
  for (std::uint32_t left = 2 + below(most_tasks - 1); left > 0; --left) {
    Task task{.workspace_bytes = below(4) == 0 ? below(20000) : 0,
              .seconds = 1e-6 * (1 + below(below(2) == 0 ? 5 : 100)),
              .recomputable = below(8) != 0};
    const std::size_t known = graph.values.size();
    for (std::uint32_t reads = 1 + below(3); reads > 0; --reads) {
      task.reads.push_back(below(2) == 0 ? below(known) : known - 1 - below(3));
    }
    const ValueId target = below(known);
    if (below(4) == 0 && graph.values[target].role != Role::input &&
        std::count(task.reads.begin(), task.reads.end(), target) == 0) {
      task.updates.push_back(target);
    }
    for (std::uint32_t writes = below(5) == 0 ? 2 : 1; writes > 0; --writes) {
      task.writes.push_back(add_value(below(15) == 0 ? Role::output : Role::transient));
    }
    graph.tasks.push_back(task);
  }
  return graph;
}

/// A forward chain of equal layers, then a backward one that reads each layer's input again.
inline scheduler::TaskGraph layered_graph(std::uint32_t layers, std::size_t bytes, double seconds) {
  using namespace scheduler;
  TaskGraph graph{.values = {{bytes, Role::input, 0}}, .slot_bytes = 2 * bytes};
  for (ValueId last = 0; last < 2 * layers; ++last) {
    graph.values.push_back({bytes, last + 1 == 2 * layers ? Role::output : Role::transient, bytes});
    graph.tasks.push_back(
        {.reads = {last}, .writes = {last + 1}, .seconds = seconds, .recomputable = true});
    if (last >= layers) graph.tasks.back().reads.push_back(2 * layers - 1 - last);
  }
  return graph;
}

}  // namespace overspill::test
