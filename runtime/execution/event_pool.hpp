#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "scheduler/plan.hpp"

namespace overspill::execution {

/// Lends an event to each awaited instruction until its last wait is queued.
class EventPool {
 public:
  explicit EventPool(const scheduler::Plan& plan)
      : waits_left_(plan.instructions.size()), event_of_(plan.instructions.size()) {
    for (const auto& instruction : plan.instructions) {
      for (const std::uint32_t earlier : instruction.waits) ++waits_left_[earlier];
    }
  }

  [[nodiscard]] bool is_awaited(std::size_t instruction) const {
    return waits_left_[instruction] > 0;
  }
  /// For a wait that the plan does not list.
  void expect_wait(std::size_t instruction) { ++waits_left_[instruction]; }
  std::size_t for_record(std::size_t instruction) {
    if (spare_.empty()) spare_.push_back(count_++);
    event_of_[instruction] = spare_.back();
    spare_.pop_back();
    return event_of_[instruction];
  }
  std::size_t for_wait(std::size_t instruction) {
    if (--waits_left_[instruction] == 0) spare_.push_back(event_of_[instruction]);
    return event_of_[instruction];
  }

 private:
  std::vector<std::uint32_t> waits_left_;
  std::vector<std::size_t> event_of_;
  std::vector<std::size_t> spare_;
  std::size_t count_ = 0;
};

}  // namespace overspill::execution
