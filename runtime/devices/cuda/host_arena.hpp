#pragma once

#include <optional>
#include <vector>

#include "devices/cuda/staging_ring.hpp"
#include "devices/pages.hpp"

namespace overspill::devices::cuda {

/// Host memory that the card copies to and from. As much of it is pinned as the system allows,
/// which under WSL2 is about a gibibyte. Copies of the rest pass through rings of pinned slots.
class HostArena {
 public:
  /// The streams must outlive the arena, and be idle when it ends.
  HostArena(std::size_t bytes, std::size_t most_pinned, cudaStream_t upload, cudaStream_t download);

  [[nodiscard]] std::byte* data() const { return data_; }
  /// The part at its end that is not pinned.
  [[nodiscard]] std::size_t staged_bytes() const { return bytes_ - pinned_bytes(); }

  /// Queues a copy on the stream of its direction.
  void copy(cudaMemcpyKind direction, std::byte* on_card, std::size_t offset, std::size_t bytes);
  /// Call when both streams are idle.
  void forget_finished();

 private:
  using Registration = kernels::Owned<void*, cudaHostUnregister>;

  [[nodiscard]] std::size_t pinned_bytes() const { return ends_.empty() ? 0 : ends_.back(); }
  /// Returns the pinned bytes that they take.
  std::size_t make_rings();
  void pin_in_chunks(std::size_t limit);

  std::size_t bytes_;
  cudaStream_t upload_;
  cudaStream_t download_;
  std::byte* data_ = nullptr;
  PinnedMemory block_;  ///< The whole arena, or else the rings' slots.
  std::optional<Pages> pages_;
  std::vector<Registration> registrations_;
  std::vector<std::size_t> ends_;  ///< Of the pinned chunks. CUDA refuses a copy that spans two.
  std::optional<StagingRing> upload_ring_;
  std::optional<StagingRing> download_ring_;
};

}  // namespace overspill::devices::cuda
