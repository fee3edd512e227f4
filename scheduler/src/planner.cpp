#include "scheduler/planner.hpp"

#include <tbb/parallel_for.h>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <tuple>

#include "scheduler/simulator.hpp"
#include "scheduler/verifier.hpp"
#include "sweep.hpp"

namespace overspill::scheduler {
namespace {

constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();
/// The share of the budget that the first attempt leaves for what packing wastes.
constexpr double kPackingReserve = 0.03;
/// Breaks near-ties towards less traffic: the share of copy time that counts even when hidden.
constexpr double kTrafficWeight = 0.05;

std::size_t share(std::size_t bytes, double fraction) {
  return static_cast<std::size_t>(static_cast<double>(bytes) * fraction);
}

Schedule in_core_schedule(const TaskGraph& graph, const Uses& uses, const Link& link) {
  Schedule schedule = sweep(graph, uses, link, {kUnlimited, kUnlimited, kUnlimited}).value();
  overlap_copies(schedule, graph, link, peak_live_bytes(device_lifetimes(schedule)));
  return schedule;
}

/// A point in the search space.
struct Tuning {
  double copy_price = 0;
  double transfer_room = 1;     ///< Kept free for copies in flight, in largest-task footprints.
  double resident_share = 0.5;  ///< Of what the largest task leaves, the most that state may take.
};

struct Trial {
  Tuning tuning;
  std::size_t host_excess = kUnlimited;
  double cost = 0;

  bool operator<(const Trial& other) const {
    return std::tie(host_excess, cost) < std::tie(other.host_excess, other.cost);
  }
};

/// Tries tunings on drafts, one coordinate at a time.
class Search {
 public:
  Search(const TaskGraph& graph, const Uses& uses, const Request& request)
      : graph_(graph), uses_(uses), request_(request), largest_task_(bottleneck(graph).bytes) {
    if (request.device_bytes < largest_task_) {
      throw std::logic_error("the device budget is below the largest task's footprint");
    }
    explore(&Tuning::copy_price, copy_prices());
    explore(&Tuning::transfer_room, {0.0, 0.4, 2.5});
    explore(&Tuning::resident_share, {0.05, 0.9});
  }

  [[nodiscard]] double best_cost() const { return trials_.front().cost; }

  /// Packs the best draft that really fits.
  [[nodiscard]] Plan best_plan() const {
    std::optional<Plan> nearest;
    for (const Trial& trial : trials_) {
      if (nearest && trial.host_excess > 0) break;
      Plan plan = fit(trial.tuning);
      if (plan.host_bytes <= request_.host_bytes) return plan;
      if (!nearest || plan.host_bytes < nearest->host_bytes) nearest = std::move(plan);
    }
    return std::move(nearest).value();
  }

 private:
  [[nodiscard]] std::vector<double> copy_prices() const {
    if (request_.strategy == Strategy::offload) return {0};
    return {0, 0.1, 0.3, 1, 3, 10, 100, 10000};
  }

  void explore(double Tuning::*coordinate, const std::vector<double>& choices) {
    const Tuning base = trials_.empty() ? Tuning{} : trials_.front().tuning;
    const std::size_t first = trials_.size();
    trials_.resize(first + choices.size());
    tbb::parallel_for(std::size_t{0}, choices.size(), [&](std::size_t i) {
      Tuning tuning = base;
      tuning.*coordinate = choices[i];
      trials_[first + i] = assess(tuning);
    });
    std::stable_sort(trials_.begin(), trials_.end());
  }

  [[nodiscard]] std::size_t first_capacity() const {
    return share(request_.device_bytes, 1 - kPackingReserve);
  }

  [[nodiscard]] Trial assess(const Tuning& tuning) const {
    const std::optional<Schedule> drafted = schedule(tuning, first_capacity());
    if (!drafted) return {.tuning = tuning};
    const Plan plan = draft_plan(*drafted, graph_);
    const Prediction prediction = simulate(graph_, plan, request_.link);
    const double traffic =
        request_.link.seconds(prediction.upload_bytes + prediction.download_bytes);
    const bool shun_copies = request_.strategy == Strategy::recompute;
    return {.tuning = tuning,
            .host_excess = plan.host_bytes - std::min(plan.host_bytes, request_.host_bytes),
            .cost = shun_copies ? traffic : prediction.seconds + kTrafficWeight * traffic};
  }

  [[nodiscard]] std::optional<Schedule> schedule(const Tuning& tuning, std::size_t capacity) const {
    const std::size_t spare = capacity - std::min(capacity, largest_task_);
    const std::size_t residents = share(spare, tuning.resident_share);
    const std::size_t room = std::min(share(largest_task_, tuning.transfer_room), capacity / 2);
    auto result = sweep(graph_, uses_, request_.link,
                        {capacity - room, capacity, residents, tuning.copy_price});
    if (result) overlap_copies(*result, graph_, request_.link, capacity);
    return result;
  }

  /// Lowers the live bytes allowed until the packed arena fits. This ends: at a capacity of zero
  /// every task runs alone, and the arena is exactly the largest footprint.
  [[nodiscard]] Plan fit(Tuning tuning) const {
    std::size_t capacity = first_capacity();
    std::size_t cut = std::max(share(request_.device_bytes, 0.02), kAlignment);
    while (true) {
      const std::optional<Schedule> attempt = schedule(tuning, capacity);
      if (!attempt) {
        tuning.copy_price = tuning.copy_price > 0.1 ? tuning.copy_price / 10 : 0;
        continue;
      }
      Plan plan = packed_plan(*attempt, graph_);
      if (plan.device_bytes <= request_.device_bytes) return plan;
      capacity -=
          std::min(capacity, std::max(cut, (plan.device_bytes - request_.device_bytes) / 2));
      cut += cut / 2;
    }
  }

  const TaskGraph& graph_;
  const Uses& uses_;
  const Request& request_;
  std::size_t largest_task_;
  std::vector<Trial> trials_;  ///< Best first.
};

Plan verified(const TaskGraph& graph, Plan plan) {
  verify(graph, plan);
  return plan;
}

}  // namespace

Plan plan_in_core(const TaskGraph& graph, const Link& link) {
  return verified(graph, packed_plan(in_core_schedule(graph, Uses(graph), link), graph));
}

Plan make_plan(const TaskGraph& graph, const Request& request) {
  const Uses uses(graph);
  const Schedule in_core = in_core_schedule(graph, uses, request.link);
  if (peak_live_bytes(device_lifetimes(in_core)) <= request.device_bytes) {
    Plan plan = packed_plan(in_core, graph);
    if (plan.device_bytes <= request.device_bytes) return verified(graph, std::move(plan));
  }
  Plan plan = Search(graph, uses, request).best_plan();
  if (plan.host_bytes > request.host_bytes) {
    // The same whatever the host budget was, so that its size is a budget that surely works.
    Request frugal = request;
    frugal.host_bytes = 0;
    plan = Search(graph, uses, frugal).best_plan();
  }
  return verified(graph, std::move(plan));
}

double estimate_seconds(const TaskGraph& graph, const Request& request) {
  return Search(graph, Uses(graph), request).best_cost();
}

}  // namespace overspill::scheduler
