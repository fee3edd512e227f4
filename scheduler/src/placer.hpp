#pragma once

#include <functional>
#include <vector>

#include "arena.hpp"
#include "calendar.hpp"
#include "victims.hpp"

namespace overspill::scheduler {

/// A block that a step needs and does not have yet.
struct Arrival {
  ValueId value = kNone;  ///< None for a workspace.
  std::size_t bytes = 0;
  bool uploaded = false;
  bool scratch = false;  ///< A workspace, or a recomputed result that still exists elsewhere.
  std::size_t offset = 0;
  std::uint32_t stay = kNone;
};

/// Gives a sweep its addresses. It follows the three queues roughly, because reusing a block that
/// is still being downloaded, or uploading into one that frees late, makes compute wait.
class Placer {
 public:
  /// The first `resident_bytes` of the arena are not its to give.
  Placer(const Uses& uses, const Link& link, const SweepPolicy& policy, const Whereabouts& places,
         Victims& victims, std::size_t resident_bytes);

  /// Finds each arrival the place that costs least in evictions and in waiting, and calls `evict`
  /// on what is in the way. False, with nothing taken, if one of them has no place.
  bool place(std::vector<Arrival>& arrivals, const std::function<void(ValueId)>& evict);
  /// Lays them end to end in an arena that has been emptied.
  void place_alone(std::vector<Arrival>& arrivals);

  /// The step that they were placed for has run.
  void ran(double seconds, const std::vector<Arrival>& arrivals);
  void used(ValueId value, bool written);
  void downloaded(ValueId value);
  void released(const Stay& stay);
  [[nodiscard]] std::size_t blocks_visited() const { return arena_.blocks_visited(); }

 private:
  /// A value's estimated moments, and what `clearing` last found for it.
  struct Times {
    double written = 0;
    double used = 0;
    double on_host = 0;
    Arena::Clearing clearing;
    std::size_t priced_until = 0;
  };

  Arena::Window best_window(const Arrival& arrival, double horizon);
  Arena::Clearing clearing(ValueId value);
  void occupy(Arrival& arrival, std::size_t offset);

  const Uses& uses_;
  const Link& link_;
  const SweepPolicy& policy_;
  const Whereabouts& places_;
  Victims& victims_;
  std::size_t resident_bytes_;
  Arena arena_;
  std::vector<Times> times_;
  std::size_t steps_ = 0;
  double clock_ = 0;
  double upload_clock_ = 0;
  Calendar downloads_;
};

}  // namespace overspill::scheduler
