#include "profiling/analysis.hpp"

#include <algorithm>
#include <map>

namespace overspill::profiling {
namespace {

/// The union of some spans.
class Coverage {
 public:
  explicit Coverage(std::vector<Span> spans) {
    std::sort(spans.begin(), spans.end(), [](Span a, Span b) { return a.begin < b.begin; });
    for (const Span& span : spans) {
      if (spans_.empty() || span.begin > spans_.back().end) spans_.push_back(span);
      spans_.back().end = std::max(spans_.back().end, span.end);
    }
  }

  [[nodiscard]] double within(Span window) const {
    double seconds = 0;
    auto span = std::partition_point(spans_.begin(), spans_.end(),
                                     [&](Span s) { return s.end <= window.begin; });
    for (; span != spans_.end() && span->begin < window.end; ++span) {
      seconds +=
          std::max(std::min(span->end, window.end) - std::max(span->begin, window.begin), 0.0);
    }
    return seconds;
  }

 private:
  std::vector<Span> spans_;
};

template <class Wanted>
Coverage coverage(const Timeline& timeline, const Wanted& wanted) {
  std::vector<Span> spans;
  for (const Slice& slice : timeline.slices) {
    if (wanted(slice.queue)) spans.push_back(slice.ran);
  }
  return Coverage(std::move(spans));
}

double length(Span span) { return span.end - span.begin; }

/// By a copy's label and whether it is a download.
using Stalls = std::map<std::pair<std::size_t, bool>, double>;

/// Idle compute is the link's fault while a copy runs and the awaited one has not ended.
Stalls find_stalls(const Timeline& timeline, const Coverage& copies) {
  Stalls stalls;
  const auto blame = [&](const Slice& copy, Span idle) {
    const double seconds = copies.within({idle.begin, std::min(idle.end, copy.ran.end)});
    if (seconds > 0) stalls[{copy.label, copy.queue == Queue::download}] += seconds;
  };
  for (const Step& step : timeline.steps) {
    double idle_since = step.span.begin;
    const Slice* last_copy = nullptr;
    for (std::size_t i = step.first_slice; i < step.end_slice; ++i) {
      const Slice& slice = timeline.slices[i];
      if (slice.queue == Queue::compute) {
        if (slice.partner) blame(timeline.slices[*slice.partner], {idle_since, slice.ran.begin});
        idle_since = slice.ran.end;
      } else if (slice.queue != Queue::collective &&
                 (last_copy == nullptr || slice.ran.end > last_copy->ran.end)) {
        last_copy = &slice;
      }
    }
    if (last_copy != nullptr) blame(*last_copy, {idle_since, step.span.end});
  }
  return stalls;
}

double bandwidth(const Timeline& timeline, Queue queue) {
  double bytes = 0;
  double seconds = 0;
  for (const Slice& slice : timeline.slices) {
    if (slice.queue != queue) continue;
    bytes += static_cast<double>(slice.bytes);
    seconds += length(slice.ran);
  }
  return seconds > 0 ? bytes / seconds : 0;
}

std::string verdict_of(const ProfileSummary& s) {
  constexpr double kLeastShare = 0.15;  // Of the step, for an overhead to take the blame.
  const std::vector<std::pair<double, const char*>> causes{
      {kLeastShare * s.step_seconds, "kernel-bound"},
      {s.recompute_seconds, "recompute-bound"},
      {s.link_stall_seconds, "link-bound"},
      {s.data_stall_seconds, "input-bound"},
      {s.collective_stall_seconds, "collective-bound"},
      {s.launch_stall_seconds(), "launch-bound"}};
  return std::max_element(causes.begin(), causes.end(),
                          [](auto a, auto b) { return a.first < b.first; })
      ->second;
}

std::vector<LayerTimes> layers_of(const Timeline& timeline, const Stalls& stalls, double share) {
  std::vector<LayerTimes> layers;
  std::map<std::string, std::size_t> places;
  std::vector<std::size_t> place_of_label;
  for (const Label& label : timeline.labels) {
    const auto [entry, is_new] = places.try_emplace(label.layer, layers.size());
    if (is_new) layers.push_back({label.layer});
    place_of_label.push_back(entry->second);
  }
  for (const Slice& slice : timeline.slices) {
    LayerTimes& layer = layers[place_of_label[slice.label]];
    if (slice.queue == Queue::compute) layer.compute_seconds += share * length(slice.ran);
    if (slice.recomputed) layer.recompute_seconds += share * length(slice.ran);
    if (slice.queue == Queue::collective) continue;
    (slice.queue == Queue::upload ? layer.upload_bytes : layer.download_bytes) +=
        share * static_cast<double>(slice.bytes);
  }
  for (const auto& [copy, seconds] : stalls)
    layers[place_of_label[copy.first]].stall_seconds += share * seconds;
  return layers;
}

}  // namespace

Analysis analyse(const Timeline& timeline) {
  constexpr std::size_t kMostStalls = 5;
  const Coverage copies =
      coverage(timeline, [](Queue queue) { return !scheduler::runs_tasks(queue); });
  const Coverage collectives =
      coverage(timeline, [](Queue queue) { return queue == Queue::collective; });
  const Coverage busy = coverage(timeline, [](Queue) { return true; });
  const Stalls stalls = find_stalls(timeline, copies);
  const double share = 1 / static_cast<double>(timeline.steps.size());

  ProfileSummary s{.steps = std::ssize(timeline.steps)};
  for (const Step& step : timeline.steps) {
    s.step_seconds += share * length(step.span);
    s.copy_seconds += share * copies.within(step.span);
    s.collective_seconds += share * collectives.within(step.span);
  }
  double hidden = 0;
  double hidden_collectives = 0;
  for (const Slice& slice : timeline.slices) {
    if (slice.queue != Queue::compute) continue;
    s.compute_seconds += share * length(slice.ran);
    s.recompute_seconds += slice.recomputed ? share * length(slice.ran) : 0;
    hidden += share * copies.within(slice.ran);
    hidden_collectives += share * collectives.within(slice.ran);
  }
  s.stall_seconds = std::max(s.step_seconds - s.compute_seconds, 0.0);
  s.hidden_copy_fraction = s.copy_seconds > 0 ? std::min(hidden / s.copy_seconds, 1.0) : 1;
  for (const Span& wait : timeline.data_waits)
    s.data_stall_seconds += share * std::max(length(wait) - busy.within(wait), 0.0);
  for (const auto& [copy, seconds] : stalls) {
    const Label& label = timeline.labels[copy.first];
    s.worst_stalls.push_back({label.name, label.layer, copy.second, share * seconds});
    s.link_stall_seconds += share * seconds;
  }
  if (s.collective_seconds > 0) {
    s.hidden_collective_fraction = std::min(hidden_collectives / s.collective_seconds, 1.0);
    // Where a copy was awaited too, the link has the blame already.
    s.collective_stall_seconds = std::max(
        std::min(s.collective_seconds - hidden_collectives, s.launch_stall_seconds()), 0.0);
  }
  std::stable_sort(s.worst_stalls.begin(), s.worst_stalls.end(),
                   [](const Stall& a, const Stall& b) { return a.seconds > b.seconds; });
  s.worst_stalls.resize(std::min(s.worst_stalls.size(), kMostStalls));
  s.upload_bytes_per_second = bandwidth(timeline, Queue::upload);
  s.download_bytes_per_second = bandwidth(timeline, Queue::download);
  s.verdict = verdict_of(s);
  return {std::move(s), layers_of(timeline, stalls, share)};
}

}  // namespace overspill::profiling
