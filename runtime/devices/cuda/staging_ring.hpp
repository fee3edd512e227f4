#pragma once

#include <array>
#include <cstddef>
#include <deque>

#include "devices/cuda/handles.hpp"

namespace overspill::devices::cuda {

/// Carries copies in one direction between pageable memory and the card, through a few pinned
/// slots. A helper stream moves each chunk between its slot and the host, while the link moves
/// another.
class StagingRing {
 public:
  static constexpr std::size_t kSlots = 4;

  /// `slots` is pinned, holds kSlots of `slot_bytes`, and must outlive the ring, as must `stream`.
  StagingRing(cudaStream_t stream, cudaMemcpyKind direction, std::byte* slots,
              std::size_t slot_bytes);

  /// Starts after the stream's earlier work, and ends before its later work, as a plain copy would.
  void copy(std::byte* to, const std::byte* from, std::size_t bytes);

  /// Call when the stream is idle.
  void forget_finished() { chunks_.clear(); }

 private:
  struct Chunk {
    std::byte* to;
    const std::byte* from;
    std::size_t bytes;
  };

  /// Over the link on the copy stream; within the host on the helper.
  void move(cudaStream_t stream, const Chunk& chunk);
  void order(cudaStream_t earlier, cudaStream_t later);

  cudaStream_t stream_;
  cudaMemcpyKind direction_;
  std::byte* slots_;
  std::size_t slot_bytes_;
  std::size_t chunk_count_ = 0;
  std::deque<Chunk> chunks_;  ///< The helper's arguments, which must stay put until it has run.
  OwnedEvent handover_ = make_event();
  std::array<OwnedEvent, kSlots> drained_;
  OwnedStream helper_ = make_stream();
};

}  // namespace overspill::devices::cuda
