#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "schedule.hpp"

namespace overspill::scheduler {

/// The device arena as a sweep sees it: what lies where, and since when each gap has been free.
/// Packing after the sweep wastes a fifth of a full arena, so addresses are chosen during it, when
/// a value that is in the way can still be evicted.
class Arena {
 public:
  static constexpr double kNever = std::numeric_limits<double>::infinity();
  /// In place of a value: a block that the current step has taken and may not lose.
  static constexpr ValueId kTaken = kNone - 1;

  /// What it takes to clear a block.
  struct Clearing {
    double cost = 0;
    double ready = 0;  ///< The moment from which it could be overwritten.
  };

  struct Window {
    std::size_t offset = 0;
    double cost = kNever;
    double ready = 0;
  };

  explicit Arena(std::size_t bytes) : blocks_{{0, bytes, kNone, 0}} {}

  /// The cheapest place for `bytes` that costs less than `best`, or else `best`. `clear(value)`
  /// prices an occupant and `lateness(ready)`, which must not fall with `ready`, prices the wait.
  /// Among equals it takes the highest if `from_top`, and else the lowest.
  template <class Clear, class Lateness>
  [[nodiscard]] Window cheapest(std::size_t bytes, bool from_top, Window best, const Clear& clear,
                                const Lateness& lateness) {
    const std::size_t count = blocks_.size();
    const auto block_at = [&](std::size_t i) -> const Block& {
      return blocks_[from_top ? count - 1 - i : i];
    };
    // A window slides over the blocks [first, end), and starts afresh after one that cannot go.
    clearings_.resize(count);
    std::size_t first = 0;
    std::size_t covered = 0;
    double total = 0;
    for (std::size_t end = 1; end <= count && best.cost > 0; ++end, ++blocks_visited_) {
      const Block& block = block_at(end - 1);
      const Clearing one = block.value == kNone    ? Clearing{0, block.ready}
                           : block.value == kTaken ? Clearing{kNever, 0}
                                                   : clear(block.value);
      if (one.cost >= best.cost) {
        first = end;
        covered = 0;
        total = 0;
        continue;
      }
      clearings_[end - 1] = one;
      total += one.cost;
      for (covered += block.bytes; covered >= bytes; ++first) {
        const Block& edge = block_at(first);
        if (total < best.cost) {
          Clearing all;  // Summed again, since the running total has rounding in it.
          for (std::size_t i = first; i < end; ++i)
            all = {all.cost + clearings_[i].cost, std::max(all.ready, clearings_[i].ready)};
          const double cost = all.cost + lateness(all.ready);
          if (cost < best.cost)
            best = {from_top ? edge.offset + edge.bytes - bytes : edge.offset, cost, all.ready};
        }
        covered -= edge.bytes;
        total -= clearings_[first].cost;
      }
    }
    return best;
  }

  [[nodiscard]] std::size_t blocks_visited() const { return blocks_visited_; }
  [[nodiscard]] std::vector<ValueId> occupants(std::size_t offset, std::size_t bytes) const;
  /// Marks a free range as taken, and returns the moment from which all of it was free.
  double take(std::size_t offset, std::size_t bytes);
  void assign(std::size_t offset, ValueId value);
  void release(std::size_t offset, double ready);
  /// Joins neighbouring gaps that were both free by `moment`, since their ages no longer matter.
  void forget_before(double moment);

 private:
  struct Block {
    std::size_t offset;
    std::size_t bytes;
    ValueId value;  ///< kNone for a gap.
    double ready;   ///< Of a gap.
  };

  [[nodiscard]] std::size_t index_at(std::size_t offset) const;
  void split(std::size_t offset);

  std::vector<Block> blocks_;        ///< In order, covering the arena.
  std::vector<Clearing> clearings_;  ///< Scratch space for `cheapest`.
  std::size_t blocks_visited_ = 0;
};

}  // namespace overspill::scheduler
