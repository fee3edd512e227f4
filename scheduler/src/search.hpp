#pragma once

#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "scheduler/planner.hpp"
#include "sweep.hpp"

namespace overspill::scheduler {

/// The share of the device's memory that may go to carrying the first input between steps.
inline constexpr double kCarriedShare = 0.03;

enum class Effort : std::uint8_t {
  quick,
  full,
  persistent,  ///< Three times the full effort, where there is much to gain.
};

/// Tries sweeps against the simulator, on drafts that are not packed. It stops by a count of its
/// work, not by the clock, so its result depends on its arguments alone.
class Search {
 public:
  /// With a `rehearsal`, which is a search on the graph's miniature, it starts where that one ended
  /// and does no more work than that one did.
  Search(const TaskGraph& graph, const Uses& uses, const Request& request, Effort effort,
         const Search* rehearsal = nullptr);

  [[nodiscard]] double best_cost() const { return trials_.front().cost; }
  /// Finishes the best draft that fits the host budget, or else the one that comes nearest.
  [[nodiscard]] Plan best_plan();

 private:
  /// A point in the search space.
  struct Tuning {
    bool recompute = false;
    Prices prices{1.0};
    double host_price = 0;
    double transfer_room = 0.5;  ///< Kept free for copies in flight, in largest-task footprints.
    double lookahead = 2;  ///< How early uploads may start, in the time to copy such a footprint.
    double resident_share = 0.5;  ///< Of what the largest task leaves, the most for state.
    double idling_weight = 1;
    double least_clearing_share = 0.1;
    double return_chance = 0.5;
    bool uploads_from_top = false;
    std::size_t returned_bytes = 0;  ///< Of the budget, left out of the arena.
    bool compact = false;
  };

  struct Trial {
    Tuning tuning;
    std::size_t host_excess = std::numeric_limits<std::size_t>::max();
    double cost = 0;
    std::size_t device_bytes = 0;
    std::size_t peak_live_bytes = 0;
    std::size_t work = 0;
    std::optional<std::size_t> spill_bytes;    ///< Empty if the sweep gave up.
    std::shared_ptr<const Schedule> schedule;  ///< At most the best trial keeps it.

    [[nodiscard]] bool is_loose() const {
      return device_bytes > peak_live_bytes + peak_live_bytes / 34;
    }
    /// The slowdown that is worth paying for an arena that is not loose.
    [[nodiscard]] double loose_factor() const;
    bool operator<(const Trial& other) const {
      return std::tie(host_excess, cost) < std::tie(other.host_excess, other.cost);
    }
  };

  /// Tries the rehearsal's best tuning. False if there is none, or its sweep gives up.
  bool follow(const Search* rehearsal);
  void try_prices(const std::vector<double>& copy_prices);
  /// Tries the best tuning so far with each of these values for one coordinate.
  template <class Coordinate>
  void try_values(Coordinate Tuning::*coordinate, const std::vector<Coordinate>& values);
  void refine(int rounds);
  /// If the fastest trial takes too much of the host, tries it again with a price on that.
  void price_host();
  /// Allows more work if the best plan so far loses enough time in each step to repay it soon.
  void persist_if_slow();
  /// Spends the work that is left on random changes to the trial that `from()` points to.
  template <class Start>
  void explore(const Start& from);
  /// Closes the gap between the arena and the most that is ever live in it.
  void tighten();
  /// Runs each tuning for some rounds, learning prices from one round for the next. False if
  /// no work is left.
  bool run(const std::vector<Tuning>& starts, int rounds);
  Trial assess(Tuning& tuning, double learning_rate) const;
  [[nodiscard]] std::optional<Schedule> schedule(const Tuning& tuning) const;
  [[nodiscard]] std::size_t host_excess(std::size_t spill_bytes) const;

  const TaskGraph& graph_;
  const Uses& uses_;
  const Request& request_;
  std::size_t largest_task_;
  std::size_t full_work_;  ///< In steps of a sweep.
  std::size_t work_left_;

  bool tightening_ = false;    ///< From then on, costs include the loose factor.
  double host_waste_ = 0.02;   ///< What packing the host arena is expected to add.
  std::vector<Trial> trials_;  ///< Best first.
};

}  // namespace overspill::scheduler
