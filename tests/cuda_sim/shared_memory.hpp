#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>

namespace overspill::sim {

/// Checks a block's use of shared memory, a byte at a time, so that a missing barrier fails in
/// every order of threads and not only in an unlucky one.
class SharedMemory {
 public:
  void start_block() { first_phase_ = ++phase_; }
  void pass_barrier() { ++phase_; }

  /// The rule that this access breaks, or null.
  const char* access(const void* address, std::size_t bytes, bool is_write, int thread) {
    // An aligned word stands for its bytes, unless the kernel works in smaller units.
    const std::size_t unit = bytes % 4 == 0 ? 4 : 1;
    for (std::size_t i = 0; i < bytes; i += unit) {
      Cell& cell = cells_[static_cast<const char*>(address) + i];
      const bool just_read = cell.read_phase == phase_;
      if ((cell.write_phase == phase_ && cell.writer != thread) ||
          (is_write && just_read && cell.reader != thread)) {
        return "two threads race on shared memory: a barrier is missing";
      }
      if (is_write) {
        cell.write_phase = phase_;
        cell.writer = thread;
        continue;
      }
      if (cell.write_phase < first_phase_) {
        return "shared memory is read before it is written: a barrier is missing, or a store";
      }
      cell.reader = just_read && cell.reader != thread ? kSeveral : thread;
      cell.read_phase = phase_;
    }
    return nullptr;
  }

 private:
  static constexpr int kSeveral = -1;

  /// A phase is the time between two barriers.
  struct Cell {
    std::uint64_t write_phase = 0;
    std::uint64_t read_phase = 0;
    int writer = 0;
    int reader = 0;
  };

  std::unordered_map<const char*, Cell> cells_;
  std::uint64_t phase_ = 0;
  std::uint64_t first_phase_ = 0;
};

}  // namespace overspill::sim
