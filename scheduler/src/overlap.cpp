#include <algorithm>
#include <limits>

#include "schedule.hpp"

namespace overspill::scheduler {
namespace {

class Stretcher {
 public:
  Stretcher(Schedule& schedule, const TaskGraph& graph)
      : schedule_(schedule), live_(schedule.steps.size() + 1), start_seconds_{0.0} {
    for (const Step& step : schedule.steps) {
      start_seconds_.push_back(start_seconds_.back() + graph.tasks[step.task].seconds);
    }
    for (Stay& stay : schedule.stays) {
      live_[stay.begin] += stay.bytes;
      live_[stay.end + 1] -= stay.bytes;
      if (stay.source != kNone) uploads_.push_back(&stay);
      if (stay.target != kNone) downloads_.push_back(&stay);
    }
    for (std::size_t i = 1; i < live_.size(); ++i) live_[i] += live_[i - 1];
    std::stable_sort(downloads_.begin(), downloads_.end(), [&](const Stay* a, const Stay* b) {
      return target(*a).written < target(*b).written;
    });
  }

  /// Holds each downloaded block until its copy should have ended, so that nothing waits for it.
  void linger(const Link& link, std::size_t capacity) {
    double link_free = 0;
    for (Stay* stay : downloads_) {
      const HostCopy& copy = target(*stay);
      link_free = std::max(link_free, start_seconds_[copy.written + 1]) + link.seconds(stay->bytes);
      const std::size_t limit = std::min<std::size_t>(copy.first_read, schedule_.steps.size());
      while (stay->end + 1 < limit && start_seconds_[stay->end + 1] < link_free &&
             grow(stay->end, stay->end + 1, stay->bytes, capacity)) {
        ++stay->end;
      }
    }
  }

  /// Starts each upload early enough to end before it is needed, keeping them in order of need.
  void prefetch(const Link& link, std::size_t capacity) {
    std::vector<double> latest_start(uploads_.size());
    double next_start = std::numeric_limits<double>::infinity();
    for (std::size_t i = uploads_.size(); i-- > 0;) {
      const double due = std::min(next_start, start_seconds_[uploads_[i]->first_use]);
      next_start = latest_start[i] = due - link.seconds(uploads_[i]->bytes);
    }
    std::uint32_t previous_begin = 0;
    for (std::size_t i = 0; i < uploads_.size(); ++i) {
      Stay& stay = *uploads_[i];
      const std::uint32_t origin = schedule_.host_copies[stay.source].stay;
      const std::uint32_t earliest =
          std::max(previous_begin, origin == kNone ? 0 : schedule_.stays[origin].end + 1);
      while (stay.begin > earliest && start_seconds_[stay.begin] > latest_start[i] &&
             grow(stay.begin, stay.begin - 1, stay.bytes, capacity)) {
        --stay.begin;
      }
      previous_begin = stay.begin;
    }
  }

 private:
  [[nodiscard]] const HostCopy& target(const Stay& stay) const {
    return schedule_.host_copies[stay.target];
  }

  bool grow(std::uint32_t from, std::uint32_t into, std::size_t bytes, std::size_t capacity) {
    if (live_[from] > capacity || live_[into] + bytes > capacity) return false;
    live_[into] += bytes;
    return true;
  }

  Schedule& schedule_;
  std::vector<std::size_t> live_;
  std::vector<double> start_seconds_;
  std::vector<Stay*> uploads_;  ///< In order of need, since stays are made in that order.
  std::vector<Stay*> downloads_;
};

}  // namespace

void overlap_copies(Schedule& schedule, const TaskGraph& graph, const Link& link,
                    std::size_t capacity) {
  Stretcher stretcher(schedule, graph);
  // Costs are estimates. Room goes first to what a fast link would need, so that neither direction
  // starves the other, and what is left insures against a slow one.
  for (const double speed : {4.0, 0.8, 0.25}) {
    const Link assumed{link.bytes_per_second * speed, link.latency_seconds};
    stretcher.prefetch(assumed, capacity);
    stretcher.linger(assumed, capacity);
  }
}

}  // namespace overspill::scheduler
