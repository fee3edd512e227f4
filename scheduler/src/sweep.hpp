#pragma once

#include <cstddef>
#include <optional>

#include "prices.hpp"
#include "schedule.hpp"
#include "uses.hpp"

namespace overspill::scheduler {

struct SweepPolicy {
  std::size_t capacity = 0;  ///< Live bytes above which values are evicted.
  /// Where the sweep places values. Zero leaves them without addresses, for `pack_stays`.
  std::size_t arena_bytes = 0;
  std::size_t resident_bytes = 0;  ///< State lives on the device up to this size, smallest first.
  std::size_t carried_bytes = 0;   ///< The most that the first input's two blocks may take.
  double lookahead_seconds = 0;    ///< How early an upload is worth starting.
  bool recompute = false;
  Prices prices{1.0};
  /// What the host's memory costs for a whole step, for each second of copying that fills it.
  double host_price = 0;
  double idling_weight =
      0;  ///< The share of its price that the link costs while it waits for room.
  /// However much memory an eviction frees, this share of its cost counts against an address.
  double least_clearing_share = 0;
  double return_chance = 0;       ///< That a value is evicted again between two of its later needs.
  bool uploads_from_top = false;  ///< Keeps them apart from results, which come from the bottom.
};

/// Walks the tasks in order and decides, for each gap between two uses of a value, whether it is
/// kept, offloaded or recomputed. Gives up, returning nothing, if recomputation runs away; it never
/// does without recomputation.
std::optional<Schedule> sweep(const TaskGraph& graph, const Uses& uses, const Link& link,
                              const SweepPolicy& policy);

}  // namespace overspill::scheduler
