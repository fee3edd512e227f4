#include "search.hpp"

#include <tbb/parallel_for.h>

#include <algorithm>
#include <cmath>

#include <numbers>
#include <random>
#include <span>
#include <stdexcept>

namespace overspill::scheduler {
namespace {

/// Breaks near-ties towards less traffic and host memory: the share of copy time that counts even
/// when it is hidden.
constexpr double kTrafficWeight = 0.01;
/// Good plans saturate the link, so they are judged on a slower one than is expected.
constexpr double kLinkDerating = 0.9;

/// It keeps a search within seconds, and its time linear in the tasks.
std::size_t full_work(std::size_t tasks) { return 450'000 + 30 * tasks; }

std::size_t share(std::size_t bytes, double fraction) {
  return static_cast<std::size_t>(static_cast<double>(bytes) * fraction);
}

}  // namespace

Search::Search(const TaskGraph& graph, const Uses& uses, const Request& request, Effort effort,
               const Search* rehearsal)
    : graph_(graph),
      uses_(uses),
      request_(request),
      largest_task_(*std::max_element(uses.footprints.begin(), uses.footprints.end())),
      full_work_(full_work(graph.tasks.size())),
      work_left_(full_work_ / (effort == Effort::quick ? 5 : 1)) {
  if (request.device_bytes < largest_task_) {
    throw std::logic_error("the device budget is below the largest task's footprint");
  }
  const bool shun_copies = request.strategy == Strategy::recompute || request.host_bytes == 0;
  if (!follow(rehearsal)) {
    if (request.strategy == Strategy::offload) {
      try_prices({0});
    } else if (shun_copies) {
      try_prices({0, 1, 3, 10, 100, 10000});
    } else {
      try_prices({0, 0.1, 0.4, 2});
    }
  }
  if (!shun_copies) {
    refine(4);
    price_host();
  }
  try_values(&Tuning::transfer_room, {0.0, 1.5});
  if (effort == Effort::quick) return;
  // Where activations dwarf the state, only a very small share sends any of it to the host.
  try_values(&Tuning::resident_share, {0.003, 0.05, 0.3, 0.9});
  try_values(&Tuning::lookahead, {0.7, 8.0});
  if (!shun_copies) {
    try_values(&Tuning::return_chance, {0.05, 1.0});
    try_values(&Tuning::uploads_from_top, {true});
    refine(8);
    try_values(&Tuning::idling_weight, {0.3, 3.0});
    try_values(&Tuning::least_clearing_share, {0.02, 0.4});
    const double room = trials_.front().tuning.transfer_room;
    try_values(&Tuning::transfer_room, {room * 0.5 + 0.15, room * 1.5 + 0.5});
    if (effort == Effort::persistent) persist_if_slow();
    refine(8);
    explore([&] { return trials_.begin(); });
  }
  tighten();
  if (shun_copies) return;
  explore([&] {
    const auto tight = std::find_if(trials_.begin(), trials_.end(),
                                    [](const Trial& trial) { return !trial.is_loose(); });
    return tight != trials_.end() && tight->host_excess == 0 ? tight : trials_.begin();
  });
}

bool Search::follow(const Search* rehearsal) {
  if (rehearsal == nullptr) return false;
  Tuning start = rehearsal->trials_.front().tuning;
  start.returned_bytes = 0;
  start.compact = false;
  full_work_ = rehearsal->full_work_;
  work_left_ = std::min(work_left_, full_work_);
  run({start}, 1);
  return trials_.front().spill_bytes.has_value();
}

template <class Start>
void Search::explore(const Start& from) {
  constexpr double kNothingToGain = 1.01;
  std::mt19937
      random;  // Its numbers, unlike those of the standard distributions, are the same everywhere.
  const auto factor = [&] { return std::exp2(static_cast<double>(random() % 401) / 100 - 2); };
  // A short step has little to gain: one round for each 5 ms of it.
  const auto rounds = static_cast<std::size_t>(std::min(uses_.start_seconds.back() / 5e-3, 200.0));
  for (std::size_t round = 0; round < std::min(rounds, graph_.tasks.size() / 8); ++round) {
    if (from()->host_excess > 0 || from()->cost < kNothingToGain * uses_.start_seconds.back())
      return;
    std::vector<Tuning> starts(2, from()->tuning);
    for (Tuning& start : starts) {
      const std::size_t first = random() % Uses::kPeriods;
      const std::size_t end = std::min(first + 1 + random() % (Uses::kPeriods / 3), Uses::kPeriods);
      const std::array coordinates{&start.transfer_room,        &start.lookahead,
                                   &start.resident_share,       &start.idling_weight,
                                   &start.least_clearing_share, &start.return_chance};
      if (const std::size_t move = random() % 16; move < coordinates.size()) {
        *coordinates[move] *= std::sqrt(factor());
      } else {
        start.prices.scale(static_cast<Queue>(move % kPricedQueues), first, end, factor());
      }
      start.resident_share = std::min(start.resident_share, 0.95);
    }
    if (!run(starts, 1)) return;
  }
}

void Search::tighten() {
  if (trials_.front().host_excess > 0 || trials_.front().work > full_work_ / 4) return;
  constexpr std::size_t kMostRounds = 12;
  const double good_enough = 1.005 * trials_.front().cost;
  for (Trial& trial : trials_) trial.cost *= trial.loose_factor();
  const std::vector<Trial> fastest = trials_;
  std::stable_sort(trials_.begin(), trials_.end());
  tightening_ = true;
  work_left_ = full_work_ / 2;
  for (std::size_t round = 0; round < kMostRounds; ++round) {
    if (!trials_.front().is_loose() && trials_.front().cost <= good_enough) return;
    // Each try hands some of the gap back. Which blocks then fit is a matter of chance, so the
    // amounts are spread by the golden ratio.
    const Trial& from = fastest[std::min(round / 2, fastest.size() - 1)];
    const std::size_t gap = from.device_bytes - from.peak_live_bytes;
    std::vector<Tuning> starts(2, from.tuning);
    for (std::size_t i = 0; i < starts.size(); ++i) {
      const double part =
          1.3 * std::fmod(static_cast<double>(2 * round + i) * std::numbers::phi, 1);
      starts[i].returned_bytes = std::min(share(gap, part), request_.device_bytes - largest_task_);
      starts[i].compact = true;
    }
    if (round % 2 == 1) starts[1].transfer_room = 0;  // This fills the gap as well.
    if (!run(starts, 1)) return;
  }
}

double Search::Trial::loose_factor() const {
  if (!is_loose()) return 1;
  return 1.02 + 0.25 * static_cast<double>(device_bytes - peak_live_bytes) /
                    static_cast<double>(device_bytes);
}

void Search::try_prices(const std::vector<double>& copy_prices) {
  std::vector<Tuning> starts;
  starts.reserve(copy_prices.size());
  for (const double price : copy_prices) {
    starts.push_back({.recompute = price > 0, .prices = Prices(price > 0 ? price : 1)});
  }
  run(starts, 1);
}

template <class Coordinate>
void Search::try_values(Coordinate Tuning::*coordinate, const std::vector<Coordinate>& values) {
  std::vector<Tuning> starts(values.size(), trials_.front().tuning);
  for (std::size_t i = 0; i < values.size(); ++i) starts[i].*coordinate = values[i];
  run(starts, 1);
}

void Search::persist_if_slow() {
  constexpr double kSlowShare = 0.15;
  constexpr double kSlowSeconds = 0.2;
  const double busy = uses_.start_seconds.back();
  if (best_cost() - busy < std::max(kSlowShare * busy, kSlowSeconds)) return;
  work_left_ += 2 * full_work_;
  full_work_ *= 3;
}

void Search::price_host() {
  const Trial* fastest = &trials_.front();
  for (const Trial& trial : trials_) {
    if (trial.spill_bytes && trial.cost < fastest->cost) fastest = &trial;
  }
  if (fastest->host_excess == 0) return;
  std::vector<Tuning> starts(2, fastest->tuning);
  starts[0].host_price = 0.2;
  starts[1].host_price = 0.6;
  run(starts, 4);
}

void Search::refine(int rounds) {
  std::vector<Tuning> starts(2, trials_.front().tuning);
  for (Tuning& start : starts) start.recompute = request_.strategy != Strategy::offload;
  run(starts, rounds);
}

bool Search::run(const std::vector<Tuning>& starts, int rounds) {
  // The host budget is a constraint, so work does not stop while it is exceeded.
  if (!trials_.empty() && (trials_.front().host_excess == 0 || request_.host_bytes == 0)) {
    if (work_left_ == 0) return false;
    rounds = static_cast<int>(
        std::min<std::size_t>(rounds, work_left_ / (4 * trials_.front().work + 1) + 1));
  }
  std::vector<Trial> fresh(starts.size() * rounds);
  tbb::parallel_for(std::size_t{0}, starts.size(), [&](std::size_t chain) {
    Tuning tuning = starts[chain];
    for (int round = 0; round < rounds; ++round) {
      // One chain takes bold steps and the other careful ones.
      const double rate = (chain == 0 ? 0.4 : 0.12) / std::sqrt(round + 1);
      fresh[chain * rounds + round] = assess(tuning, rate);
      if (rounds > 1) fresh[chain * rounds + round].schedule.reset();  // Too many to hold.
    }
  });
  for (const Trial& trial : fresh) work_left_ -= std::min(work_left_, trial.work);
  trials_.insert(trials_.end(), fresh.begin(), fresh.end());
  std::stable_sort(trials_.begin(), trials_.end());
  for (Trial& trial : std::span(trials_).subspan(1)) trial.schedule.reset();
  return true;
}

Search::Trial Search::assess(Tuning& tuning, double learning_rate) const {
  Trial trial{.tuning = tuning};
  std::optional<Schedule> drafted = schedule(tuning);
  if (!drafted) return trial;
  const Plan plan = draft_plan(*drafted, graph_);
  Link link = request_.link;
  link.bytes_per_second *= kLinkDerating;
  const Prediction prediction = simulate(graph_, plan, link);
  const double traffic = link.seconds(prediction.upload_bytes + prediction.download_bytes);
  trial.spill_bytes = plan.host_bytes - graph_.slot_bytes;
  trial.host_excess = host_excess(*trial.spill_bytes);
  trial.cost = request_.strategy == Strategy::recompute
                   ? traffic
                   : prediction.seconds + kTrafficWeight * traffic;
  trial.device_bytes = plan.device_bytes;
  trial.peak_live_bytes = plan.peak_live_bytes;
  if (tightening_) trial.cost *= trial.loose_factor();
  trial.work = drafted->work;

  tuning.prices.learn(graph_, uses_, link, plan, prediction, learning_rate);
  if (trial.host_excess > 0 || tuning.host_price > 0)
    tuning.prices.learn_host(graph_, uses_, *drafted, 2 * learning_rate);
  tuning.host_price = trial.host_excess > 0 ? (tuning.host_price + 0.05) * (1 + 6 * learning_rate)
                                            : tuning.host_price * (1 - learning_rate);
  trial.schedule = std::make_shared<Schedule>(std::move(*drafted));
  return trial;
}

std::size_t Search::host_excess(std::size_t spill_bytes) const {
  const std::size_t bytes = graph_.slot_bytes + share(spill_bytes, 1 + host_waste_);
  return bytes - std::min(bytes, request_.host_bytes);
}

std::optional<Schedule> Search::schedule(const Tuning& tuning) const {
  const std::size_t arena = request_.device_bytes - tuning.returned_bytes;
  const std::size_t spare = arena - largest_task_;
  const std::size_t room = std::min(share(largest_task_, std::max(tuning.transfer_room, 0.0)),
                                    request_.device_bytes / 2);
  std::optional<Schedule> swept = sweep(
      graph_, uses_, request_.link,
      {std::min(request_.device_bytes - room, arena), arena, share(spare, tuning.resident_share),
       share(spare, kCarriedShare), tuning.lookahead * request_.link.seconds(largest_task_),
       tuning.recompute, tuning.prices, tuning.host_price, tuning.idling_weight,
       tuning.least_clearing_share, tuning.return_chance, tuning.uploads_from_top});
  if (swept && tuning.compact) compact_stays(*swept, graph_);
  return swept;
}

Plan Search::best_plan() {
  constexpr int kMostAttempts = 4;
  for (int attempt = 1;; ++attempt) {
    const Trial best = trials_.front();
    Plan plan = best.schedule ? finished_plan(*best.schedule, graph_)
                              : finished_plan(schedule(best.tuning).value(), graph_);
    if (plan.host_bytes <= request_.host_bytes || best.host_excess > 0 || attempt == kMostAttempts)
      return plan;
    // Packing wasted more of the host than was allowed for.
    host_waste_ = static_cast<double>(plan.host_bytes - graph_.slot_bytes) /
                      static_cast<double>(*best.spill_bytes) -
                  0.99;
    refine(4);
    for (Trial& trial : trials_) {
      if (trial.spill_bytes) trial.host_excess = host_excess(*trial.spill_bytes);
    }
    std::stable_sort(trials_.begin(), trials_.end());
  }
}

}  // namespace overspill::scheduler
