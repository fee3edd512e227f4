// Both bounds start from bytes that cannot be on the device at some moment, yet are needed after
// it. Each of those is uploaded or recomputed afterwards, and the cheapest split is a floor on the
// time.
#include "scheduler/bound.hpp"

#include <algorithm>
#include <utility>

#include "uses.hpp"

namespace overspill::scheduler {
namespace {

/// The least time in which a number of bytes can be recomputed: a fractional knapsack.
class Remakes {
 public:
  void add(double bytes, double seconds_per_byte) { offers_.push_back({seconds_per_byte, bytes}); }

  void finish() {
    std::sort(offers_.begin(), offers_.end());
    for (const auto& [rate, bytes] : offers_) {
      bytes_.push_back(bytes_.back() + bytes);
      seconds_.push_back(seconds_.back() + rate * bytes);
    }
  }

  [[nodiscard]] double most_bytes() const { return bytes_.back(); }
  [[nodiscard]] double seconds(double bytes) const {
    const std::size_t whole =
        std::upper_bound(bytes_.begin(), bytes_.end(), bytes) - bytes_.begin();
    if (whole == 0) return 0;
    const double rate = whole <= offers_.size() ? offers_[whole - 1].first : 0;
    return seconds_[whole - 1] + rate * (bytes - bytes_[whole - 1]);
  }

 private:
  std::vector<std::pair<double, double>> offers_;
  std::vector<double> bytes_{0};
  std::vector<double> seconds_{0};
};

/// Values that are needed after some moment.
struct Demand {
  double bytes = 0;
  double in_slots = 0;  ///< Those that have a place on the host anyway.
  Remakes remakes;
};

template <class Convex>
double minimum(double low, double high, const Convex& time) {
  for (int round = 0; round < 90 && low < high; ++round) {
    const double third = (high - low) / 3;
    if (time(low + third) <= time(high - third)) {
      high -= third;
    } else {
      low += third;
    }
  }
  return time(low);
}

class Bounds {
 public:
  Bounds(const TaskGraph& graph, const Request& request)
      : graph_(graph),
        uses_(graph),
        budget_(static_cast<double>(request.device_bytes)),
        spill_room_(static_cast<double>(request.host_bytes -
                                        std::min(request.host_bytes, graph.slot_bytes))),
        speed_(request.link.bytes_per_second),
        born_(graph.values.size(), kNone) {
    for (auto id = static_cast<TaskId>(graph.tasks.size()); id-- > 0;) {
      for (const ValueId value : graph.tasks[id].operands()) born_[value] = id;
    }
  }

  /// While task `cut` runs, what it leaves no room for has been downloaded or dropped.
  [[nodiscard]] double at_cut(TaskId cut) const {
    const std::vector<ValueId> operands = graph_.tasks[cut].operands();
    Demand live;
    for (ValueId value = 0; value < born_.size(); ++value) {
      const auto& users = uses_.users[value];
      if (born_[value] < cut && !users.empty() && users.back() > cut &&
          std::count(operands.begin(), operands.end(), value) == 0) {
        add(live, value);
      }
    }
    live.remakes.finish();
    const double excess = live.bytes + static_cast<double>(uses_.footprints[cut]) - budget_;
    const double before = uses_.start_seconds[cut];
    const double after = uses_.start_seconds.back() - before;
    const double least_copied = std::max(excess - live.remakes.most_bytes(), 0.0);
    return minimum(least_copied, std::min(excess, live.in_slots + spill_room_), [&](double copied) {
      return std::max(before, (copied - live.in_slots) / speed_) +
             std::max(after + live.remakes.seconds(excess - copied), copied / speed_);
    });
  }

  /// What a stretch of tasks uses from before it, less what fits, comes back within that stretch.
  [[nodiscard]] double over_stretches(const std::vector<TaskId>& starts) const {
    std::vector<TaskId> counted_for(born_.size(), kNone);
    double total = 0;
    for (std::size_t i = 0; i < starts.size(); ++i) {
      const TaskId begin = starts[i];
      const std::size_t end = i + 1 < starts.size() ? starts[i + 1] : graph_.tasks.size();
      Demand older;
      for (TaskId id = begin; id < end; ++id) {
        for (const ValueId value : graph_.tasks[id].operands()) {
          const Role role = graph_.values[value].role;
          const bool exists = born_[value] < begin || role == Role::input || role == Role::state;
          if (exists && std::exchange(counted_for[value], begin) != begin) add(older, value);
        }
      }
      older.remakes.finish();
      const double excess = older.bytes - budget_;
      const double compute = uses_.start_seconds[end] - uses_.start_seconds[begin];
      total +=
          minimum(std::max(excess - older.remakes.most_bytes(), 0.0), excess, [&](double copied) {
            return std::max(compute + older.remakes.seconds(excess - copied), copied / speed_);
          });
    }
    return total;
  }

  /// Every input goes up once, and every output down.
  [[nodiscard]] double of_link() const {
    double up = 0;
    double down = 0;
    for (ValueId id = 0; id < born_.size(); ++id) {
      const Value& value = graph_.values[id];
      if (born_[id] != kNone && value.role == Role::input) up += static_cast<double>(value.bytes);
      if (born_[id] != kNone && value.role == Role::output)
        down += static_cast<double>(value.bytes);
    }
    return std::max(up, down) / speed_;
  }

 private:
  void add(Demand& demand, ValueId value) const {
    const auto bytes = static_cast<double>(graph_.values[value].bytes);
    demand.bytes += bytes;
    if (graph_.values[value].role != Role::transient) demand.in_slots += bytes;
    if (uses_.remaker[value] == kNone) return;
    const Task& maker = graph_.tasks[uses_.remaker[value]];
    double made = 0;  // One run remakes all of a task's results.
    for (const ValueId result : maker.writes)
      made += static_cast<double>(graph_.values[result].bytes);
    demand.remakes.add(bytes, maker.seconds / made);
  }

  const TaskGraph& graph_;
  Uses uses_;
  double budget_;
  double spill_room_;
  double speed_;
  std::vector<TaskId> born_;  ///< By value, the first task that touches it.
};

}  // namespace

double lower_bound_seconds(const TaskGraph& graph, const Request& request) {
  constexpr std::size_t kMostCuts = 48;
  const Bounds bounds(graph, request);
  double bound = bounds.of_link();
  for (std::size_t cut = 0; cut < graph.tasks.size(); cut += graph.tasks.size() / kMostCuts + 1) {
    bound = std::max(bound, bounds.at_cut(cut));
  }
  for (const std::size_t joined : {1, 2, 4}) {
    std::vector<TaskId> starts{0};
    for (std::size_t i = joined - 1; i < graph.barriers.size(); i += joined) {
      if (graph.barriers[i] > starts.back()) starts.push_back(graph.barriers[i]);
    }
    bound = std::max(bound, bounds.over_stretches(starts));
  }
  return bound;
}

}  // namespace overspill::scheduler
