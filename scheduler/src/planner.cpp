#include "scheduler/planner.hpp"

#include "miniature.hpp"
#include "overlap.hpp"
#include "scheduler/verifier.hpp"
#include "search.hpp"

namespace overspill::scheduler {
namespace {

/// The schedule that keeps everything, and the most bytes that its tasks need at once.
std::pair<Schedule, std::size_t> in_core_schedule(const TaskGraph& graph, const Uses& uses,
                                                  const Link& link) {
  constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();
  SweepPolicy policy{.capacity = kUnlimited, .resident_bytes = kUnlimited};
  const Schedule plain = sweep(graph, uses, link, policy).value();
  std::vector<Lifetime> blocks;
  blocks.reserve(plain.stays.size());
  for (const Stay& stay : plain.stays)
    blocks.push_back({stay.first_use, stay.last_use + 1, stay.bytes});
  const std::size_t peak = peak_live_bytes(blocks);
  policy.carried_bytes = static_cast<std::size_t>(kCarriedShare * static_cast<double>(peak));
  return {sweep(graph, uses, link, policy).value(), peak};
}

/// The most bytes of transients that are live at once in core. It takes no sweep to find.
std::size_t peak_transient_bytes(const TaskGraph& graph) {
  std::vector<Lifetime> blocks(graph.values.size());
  for (TaskId id = 0; id < graph.tasks.size(); ++id) {
    const Task& task = graph.tasks[id];
    for (const ValueId value : task.writes) {
      if (graph.values[value].role == Role::transient)
        blocks[value] = {id, id + 1, graph.values[value].bytes};
    }
    for (const ValueId value : task.reads) blocks[value].end = id + 1;
  }
  return peak_live_bytes(blocks);
}

Plan packed_plan(Schedule schedule, const TaskGraph& graph) {
  pack_stays(schedule);
  return finished_plan(schedule, graph);
}

Plan verified(const TaskGraph& graph, Plan plan) {
  overlap_collectives(graph, plan);
  verify(graph, plan);
  return plan;
}

}  // namespace

Plan plan_in_core(const TaskGraph& graph, const Link& link) {
  return verified(graph, packed_plan(in_core_schedule(graph, Uses(graph), link).first, graph));
}

bool fits_in_core(const TaskGraph& graph, const Request& request) {
  if (peak_transient_bytes(graph) > request.device_bytes) return false;
  auto [schedule, peak] = in_core_schedule(graph, Uses(graph), request.link);
  return peak <= request.device_bytes &&
         packed_plan(std::move(schedule), graph).device_bytes <= request.device_bytes;
}

Plan make_plan(const TaskGraph& graph, const Request& request) {
  if (fits_in_core(graph, request)) return plan_in_core(graph, request.link);
  const Uses uses(graph);
  const auto search = [&](std::size_t host_bytes, Effort effort) {
    Request changed = request;
    changed.host_bytes = host_bytes;
    const std::optional<Miniature> small = miniature_of(graph, changed);
    if (!small) return Search(graph, uses, changed, effort).best_plan();
    effort = std::min(effort, Effort::full);  // The sweeps of a large graph take long enough.
    const Uses small_uses(small->graph);
    const Search rehearsal(small->graph, small_uses, small->request, effort);
    return Search(graph, uses, changed, effort, &rehearsal).best_plan();
  };
  // The last search is the same whatever the host budget, so its size surely works as one.
  if (request.host_bytes >= graph.slot_bytes) {
    for (const std::size_t host_bytes :
         {request.host_bytes, std::numeric_limits<std::size_t>::max()}) {
      Plan plan = search(host_bytes, Effort::persistent);
      if (plan.host_bytes <= request.host_bytes) return verified(graph, std::move(plan));
    }
  }
  return verified(graph, search(0, Effort::quick));
}

double estimate_seconds(const TaskGraph& graph, const Request& request) {
  const auto estimate = [](const TaskGraph& tasks, const Request& budgets) {
    return Search(tasks, Uses(tasks), budgets, Effort::quick).best_cost();
  };
  const std::optional<Miniature> small = miniature_of(graph, request);
  if (!small) return estimate(graph, request);
  return estimate(small->graph, small->request) * total_seconds(graph) /
         total_seconds(small->graph);
}

}  // namespace overspill::scheduler
