// Device and pinned memory, with a happens-before check on every byte that queued work touches.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace overspill::sim {

inline constexpr std::size_t kMostStreams = 24;

/// For each stream, how many of its operations have certainly finished.
using Clock = std::array<std::uint32_t, kMostStreams>;

/// One queued operation.
struct Actor {
  const char* name = "";
  std::size_t stream = 0;
  Clock clock{};  ///< Counts the operation itself.
};

enum class Space : std::uint8_t { pageable, pinned, device };
enum class Use : std::uint8_t { read, write };

/// Device memory starts as NaN, or as zero under a Tracer, and the host cannot touch it.
void* allocate(Space space, std::size_t bytes);
/// Pins memory that stays the caller's, until it is released.
void pin(void* block, std::size_t bytes);
void release(Space space, void* block);
std::size_t allocated_bytes(Space space);
/// Of the card, beside its allocations and the kernels that have run.
std::size_t free_bytes();

/// Pageable unless the whole range lies inside one allocation.
Space space_of(const void* begin, std::size_t bytes);

/// While it lives, queued work can touch device memory.
class DeviceAccess {
 public:
  DeviceAccess();
  ~DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
};

/// Notes that the running operation uses a range. False if the range is pageable.
bool touch(const void* begin, std::size_t bytes, Use use);

/// Ends the running operation. Throws a Fault if a byte that it used was written, or one that it
/// wrote was used, by an operation that is not ordered before it.
void check_touches(const Actor& actor);

}  // namespace overspill::sim
