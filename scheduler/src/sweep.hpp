#pragma once

#include <cstddef>
#include <optional>

#include "schedule.hpp"
#include "uses.hpp"

namespace overspill::scheduler {

struct SweepPolicy {
  std::size_t capacity = 0;  ///< Live bytes above which values are evicted.
  /// A task that takes live bytes above this even on its own shares no stay with its neighbours,
  /// so that it packs without waste.
  std::size_t isolate_above = 0;
  std::size_t resident_bytes = 0;  ///< State lives on the device up to this size, smallest first.
  /// The seconds of compute that a second of copying is worth. Zero never recomputes.
  double copy_price = 0;
};

/// Walks the tasks in order and decides, for each gap between two uses of a value, whether it is
/// kept, offloaded or recomputed. Gives up, returning nothing, if recomputation runs away; it never
/// does at a price of zero.
std::optional<Schedule> sweep(const TaskGraph& graph, const Uses& uses, const Link& link,
                              const SweepPolicy& policy);

}  // namespace overspill::scheduler
