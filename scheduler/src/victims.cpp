#include "victims.hpp"

#include <cmath>
#include <limits>

namespace overspill::scheduler {
namespace {

/// The most tasks that one decision to recompute may involve.
constexpr std::size_t kLongestChain = 24;
/// Two uses this few tasks apart are taken to share one upload or recomputation.
constexpr TaskId kNearby = 8;
constexpr double kMostReturns = 4;
/// The later needs that are looked at. A weight has one for each tile.
constexpr std::ptrdiff_t kMostNeeds = 32;

}  // namespace

Victims::Victims(const TaskGraph& graph, const Uses& uses, const Link& link,
                 const SweepPolicy& policy, const Whereabouts& places)
    : graph_(graph),
      uses_(uses),
      link_(link),
      policy_(policy),
      places_(places),
      nominations_(graph.values.size()) {}

double Victims::price(Queue queue, TaskId when) const {
  return policy_.prices.of(queue, uses_.period[when]);
}

double Victims::copy_cost(ValueId value, double per_second) const {
  const std::size_t bytes = places_.bytes(value);
  return per_second * link_.seconds(bytes) +
         static_cast<double>(bytes) * link_.interference_seconds_per_byte;
}

double Victims::idle_seconds(TaskId until) const {
  return uses_.start_seconds[until] - uses_.start_seconds[places_.now()] +
         uses_.start_seconds.back() * 1e-9 + 1e-12;
}

double Victims::byte_seconds(ValueId value, TaskId until) const {
  return static_cast<double>(places_.bytes(value)) * idle_seconds(until);
}

double Victims::rent(ValueId value) const {
  return memory_price_ * byte_seconds(value, places_.next_need(value));
}

/// What it would cost to remake `value` just before task `when`.
double Victims::remake_cost(ValueId value, TaskId when) {  // NOLINT(misc-no-recursion)
  const TaskId maker = uses_.remaker[value];
  if (maker == kNone || when > uses_.deadline[maker] || ++chain_tasks_ > kLongestChain) {
    return std::numeric_limits<double>::infinity();
  }
  double cost = price(Queue::compute, when) * graph_.tasks[maker].seconds;
  for (const ValueId input : graph_.tasks[maker].reads) {
    const Place& place = places_[input];
    if (place.resident || std::count(visited_.begin(), visited_.end(), input) > 0) continue;
    visited_.push_back(input);
    if (graph_.values[input].role == Role::transient && !place.needed_from(when)) {
      cost += remake_cost(input, when);
      continue;
    }
    anchors_.push_back(input);
    const bool fetched_anyway =
        first_from(place.needs, when - std::min(when, kNearby)) <= when + kNearby;
    if (place.stay != kNone || fetched_anyway) continue;
    cost += place.host_copy != kNone ? copy_cost(input, price(Queue::upload, when))
                                     : remake_cost(input, when);
  }
  return cost;
}

Victims::Eviction Victims::cheapest(ValueId value) {
  const Place& place = places_[value];
  const TaskId next = places_.next_need(value);
  // A value that is needed in several places may have to come back for each of them.
  double returns = 1;
  auto need = std::upper_bound(place.needs.begin(), place.needs.end(), next);
  const auto last = need + std::min(place.needs.end() - need, kMostNeeds);
  for (; need != last && returns < kMostReturns; ++need) {
    if (need != place.needs.begin() && *need > need[-1] + kNearby) returns += policy_.return_chance;
  }
  Eviction by_copy{copy_cost(value, price(Queue::upload, next)), false};
  const bool on_host = place.host_copy != kNone;
  if (!on_host) by_copy.cost += copy_cost(value, price(Queue::download, place.written_at));
  if (graph_.values[value].role == Role::transient && policy_.host_price > 0) {
    // A copy stays on the host until its last upload, so keeping one for longer has a price too.
    by_copy.cost += policy_.host_price * link_.seconds(places_.bytes(value)) *
                    policy_.prices.host_share(uses_.period[places_.now()], uses_.period[next]);
  }
  if (!policy_.recompute || place.holds > 0 || uses_.remaker[value] == kNone) return by_copy;
  visited_.clear();
  anchors_.clear();
  chain_tasks_ = 0;
  const double remake = remake_cost(value, places_.horizon(value));
  const double later = returns - 1;
  return remake * returns <
                 by_copy.cost + later * copy_cost(value, price(Queue::upload, place.needs.back()))
             ? Eviction{remake, true}
             : by_copy;
}

/// Pricing a chain is the costly part, so a value is nominated with the least that it could score.
double Victims::least_score(ValueId value) const {
  const TaskId next = places_.next_need(value);
  if (next == kNone || places_[value].holds > 0) return 0;
  double cost = copy_cost(value, price(Queue::upload, next));
  if (policy_.recompute && uses_.remaker[value] != kNone) {
    cost = std::min(cost, price(Queue::compute, next) * graph_.tasks[uses_.remaker[value]].seconds);
  }
  return cost / byte_seconds(value, next);
}

void Victims::nominate(ValueId value) {
  if (places_[value].stay == kNone || places_[value].resident) return;
  nominees_.push({least_score(value), value, ++nominations_[value]});
}

// Scores mostly rise as a need draws near, so an old one is a lower bound, and only those at the
// front need to be brought up to date.
ValueId Victims::next() {
  constexpr double kCloseEnough = 1.05;
  while (!nominees_.empty()) {
    const Nominee nominee = nominees_.top();
    nominees_.pop();
    const ValueId value = nominee.value;
    const Place& place = places_[value];
    if (place.stay == kNone || place.locked || nominee.number != nominations_[value]) continue;
    const TaskId need = places_.next_need(value);
    if (need == kNone) return value;
    const double score = cheapest(value).cost / byte_seconds(value, need);
    if (nominees_.empty() || score <= kCloseEnough * nominees_.top().score) {
      // A moving average of logarithms, since scores span many powers of ten.
      memory_price_ =
          memory_price_ > 0 ? memory_price_ * std::pow(score / memory_price_, 0.1) : score;
      return value;
    }
    nominees_.push({score, value, ++nominations_[value]});
  }
  return kNone;
}

}  // namespace overspill::scheduler
