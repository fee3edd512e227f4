#include "placer.hpp"

#include <utility>

namespace overspill::scheduler {

Placer::Placer(const Uses& uses, const Link& link, const SweepPolicy& policy,
               const Whereabouts& places, Victims& victims, std::size_t resident_bytes)
    : uses_(uses),
      link_(link),
      policy_(policy),
      places_(places),
      victims_(victims),
      resident_bytes_(resident_bytes),
      arena_(policy.arena_bytes / kAlignment * kAlignment),
      times_(uses.users.size()) {
  if (resident_bytes > 0) arena_.take(0, resident_bytes);
}

bool Placer::place(std::vector<Arrival>& arrivals, const std::function<void(ValueId)>& evict) {
  const double horizon = clock_ - policy_.lookahead_seconds;
  if (steps_ % 4 == 0) arena_.forget_before(horizon);
  for (auto arrival = arrivals.begin(); arrival != arrivals.end(); ++arrival) {
    const Arena::Window window = best_window(*arrival, horizon);
    if (window.cost == Arena::kNever) {
      for (auto taken = arrivals.begin(); taken != arrival; ++taken)
        arena_.release(taken->offset, 0);
      return false;
    }
    for (const ValueId value : arena_.occupants(window.offset, arrival->bytes)) evict(value);
    occupy(*arrival, window.offset);
  }
  return true;
}

void Placer::place_alone(std::vector<Arrival>& arrivals) {
  std::size_t offset = resident_bytes_;
  for (Arrival& arrival : arrivals) occupy(arrival, std::exchange(offset, offset + arrival.bytes));
}

Arena::Window Placer::best_window(const Arrival& arrival, double horizon) {
  const double seconds = link_.seconds(arrival.bytes);
  const double link_free =
      arrival.uploaded ? std::max({upload_clock_, horizon, times_[arrival.value].on_host}) : 0;
  const double idling =
      policy_.idling_weight * policy_.prices.of(Queue::upload, uses_.period[places_.now()]);
  const auto lateness = [&](double ready) {
    if (!arrival.uploaded) return std::max(ready - clock_, 0.0);
    // A late upload stalls its own task, and holds up the uploads behind it.
    const double start = std::max(ready, link_free);
    return std::max(start + seconds, clock_) - std::max(link_free + seconds, clock_) +
           idling * (start - link_free);
  };
  // Small values come from the top, where they do not split the room for large ones.
  const bool small = arrival.bytes < std::min<std::size_t>(policy_.arena_bytes / 256, 1U << 18U);
  const bool from_top = small || (policy_.uploads_from_top && arrival.uploaded);
  const Arena::Window gap = arena_.cheapest(
      arrival.bytes, from_top, {},
      [](ValueId) {
        return Arena::Clearing{Arena::kNever, 0};
      },
      lateness);
  if (gap.cost <= 2 * link_.latency_seconds) return gap;
  return arena_.cheapest(
      arrival.bytes, from_top, gap, [&](ValueId value) { return clearing(value); }, lateness);
}

/// The cost of evicting a value that is in the way, less the worth of the memory that this frees.
Arena::Clearing Placer::clearing(ValueId value) {
  constexpr std::size_t kFreshSteps = 48;
  Times& times = times_[value];
  if (places_[value].locked) return {Arena::kNever, 0};
  if (steps_ < times.priced_until) return times.clearing;
  // The price of a value that is needed much later changes slowly.
  const TaskId need = places_.next_need(value);
  times.priced_until = steps_ + kFreshSteps + (need != kNone ? (need - places_.now()) / 16 : 0);
  if (need == kNone) return times.clearing = {0, times.used};
  const Victims::Eviction eviction = victims_.cheapest(value);
  double ready = times.used;
  if (!eviction.recompute && places_[value].host_copy == kNone) {
    ready = std::max(ready, downloads_.finish(times.written, link_.seconds(places_.bytes(value))));
  }
  return times.clearing = {std::max(eviction.cost - victims_.rent(value),
                                    policy_.least_clearing_share * eviction.cost),
                           ready};
}

void Placer::occupy(Arrival& arrival, std::size_t offset) {
  arrival.offset = offset;
  double ready = arena_.take(offset, arrival.bytes);
  if (arrival.uploaded) {
    ready = upload_clock_ = std::max({ready, upload_clock_, times_[arrival.value].on_host}) +
                            link_.seconds(arrival.bytes);
  }
  clock_ = std::max(clock_, ready);
}

void Placer::ran(double seconds, const std::vector<Arrival>& arrivals) {
  ++steps_;
  clock_ += seconds;
  for (const Arrival& arrival : arrivals) {
    if (arrival.scratch) {
      arena_.release(arrival.offset, clock_);
    } else {
      arena_.assign(arrival.offset, arrival.value);
    }
  }
}

void Placer::used(ValueId value, bool written) {
  times_[value].used = clock_;
  times_[value].priced_until = 0;
  if (written) times_[value].written = clock_;
}

void Placer::downloaded(ValueId value) {
  times_[value].on_host =
      downloads_.book(times_[value].written, link_.seconds(places_.bytes(value)));
}

void Placer::released(const Stay& stay) {
  const Times& times = times_[stay.value];
  arena_.release(stay.offset, std::max(times.used, stay.target != kNone ? times.on_host : 0));
}

}  // namespace overspill::scheduler
