// Counts how kernels use device memory, which a card moves in sectors of 32 bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace overspill::sim {

/// Of one launch. The bytes are those of its sampled blocks, scaled up to all.
struct Traffic {
  const void* kernel = nullptr;
  std::size_t blocks = 0;
  std::size_t threads = 0;  ///< In a block.
  // A request is one load or store of a warp.
  double used_bytes = 0;    ///< That requests ask for.
  double sector_bytes = 0;  ///< Of the sectors that they touch.
  double moved_bytes = 0;   ///< Of the sectors that each block reads, and of those that it writes.
};

/// While a card has one, its kernels are counted and not checked, so they can run at real sizes.
struct Tracer {
  std::size_t sampled_blocks = 4;  ///< Of each launch, evenly spaced.
  bool runs_other_blocks = false;  ///< If not, results are incomplete.
  std::vector<Traffic> launches;
};

/// A block's accesses to device memory. Those that a warp's threads make at the same instruction,
/// each for the same time, are one request.
class BlockTraffic {
 public:
  void access(unsigned thread, const void* instruction, const void* address, std::size_t bytes,
              bool is_write);
  /// Adds them, `weight` times, and forgets them.
  void move_to(Traffic& traffic, double weight);

 private:
  struct Touch {
    std::uint64_t request;
    std::uintptr_t sector;  ///< Twice its number, and one more if it is written.
    std::uint32_t bytes;    ///< A bit for each.
  };
  struct Instruction {
    std::uint64_t number;
    std::vector<std::uint32_t> runs;  ///< By thread.
  };

  std::vector<Touch> touches_;
  std::map<const void*, Instruction> instructions_;
};

}  // namespace overspill::sim
