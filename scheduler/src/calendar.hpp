#pragma once

#include <algorithm>
#include <vector>

namespace overspill::scheduler {

/// When one direction of the link is busy. A sweep decides on a download long after it could have
/// started, so each is fitted into the gaps that the others have left.
class Calendar {
 public:
  /// When `seconds` of work that can start at `from` would end.
  [[nodiscard]] double finish(double from, double seconds) const {
    for (auto span = first_after(from); span != busy_.end() && span->begin < from + seconds;
         ++span) {
      seconds -= std::max(span->begin - from, 0.0);
      from = span->end;
    }
    return from + seconds;
  }

  double book(double from, double seconds) {
    const double end = finish(from, seconds);
    Span joined{from, end};
    const auto first = first_after(from);
    auto last = first;
    for (; last != busy_.end() && last->begin <= end; ++last) {
      joined = {std::min(joined.begin, last->begin), std::max(joined.end, last->end)};
    }
    busy_.insert(busy_.erase(first, last), joined);
    return end;
  }

 private:
  struct Span {
    double begin;
    double end;
  };

  [[nodiscard]] std::vector<Span>::const_iterator first_after(double moment) const {
    return std::partition_point(busy_.begin(), busy_.end(),
                                [&](const Span& span) { return span.end < moment; });
  }

  std::vector<Span> busy_;
};

}  // namespace overspill::scheduler
