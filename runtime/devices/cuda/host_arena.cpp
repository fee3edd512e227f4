#include "devices/cuda/host_arena.hpp"

#include <unistd.h>

#include <algorithm>
#include <stdexcept>

namespace overspill::devices::cuda {

HostArena::HostArena(std::size_t bytes, std::size_t most_pinned, cudaStream_t upload,
                     cudaStream_t download)
    : bytes_(bytes), upload_(upload), download_(download) {
  if (bytes <= most_pinned) block_ = try_to_pin(bytes);
  if (block_) {
    data_ = static_cast<std::byte*>(block_.get());
    ends_ = {bytes};
    return;
  }
  data_ = pages_.emplace(bytes).data();
  // Held while the arena takes all that it can, so that the libraries can still pin a little later.
  const PinnedMemory spare = try_to_pin(make_rings());
  pin_in_chunks(std::min(bytes, most_pinned));
}

std::size_t HostArena::make_rings() {
  constexpr std::size_t kLargestSlot = std::size_t{4} << 20U;
  constexpr std::size_t kSmallestSlot = std::size_t{4} << 10U;
  constexpr std::size_t kSlots = StagingRing::kSlots;
  std::size_t slot = kLargestSlot;
  while (!(block_ = try_to_pin(2 * kSlots * slot))) {
    slot /= 4;
    if (slot < kSmallestSlot) {
      throw std::runtime_error(
          "the system refuses to pin any host memory, which copies to the card need");
    }
  }
  auto* slots = static_cast<std::byte*>(block_.get());
  upload_ring_.emplace(upload_, cudaMemcpyHostToDevice, slots, slot);
  download_ring_.emplace(download_, cudaMemcpyDeviceToHost, slots + kSlots * slot, slot);
  return 2 * kSlots * slot;
}

void HostArena::pin_in_chunks(std::size_t limit) {
  constexpr std::size_t kLargestChunk = std::size_t{256} << 20U;
  const auto page = static_cast<std::size_t>(getpagesize());
  for (std::size_t chunk = kLargestChunk; chunk >= page && pinned_bytes() < limit;) {
    std::byte* start = data_ + pinned_bytes();
    const std::size_t size = std::min(chunk, limit - pinned_bytes());
    if (cudaHostRegister(start, size, cudaHostRegisterDefault) == cudaSuccess) {
      registrations_.emplace_back(start);
      ends_.push_back(pinned_bytes() + size);
    } else {
      cudaGetLastError();  // Clears the refusal, which a library would take for its own failure.
      chunk /= 2;
    }
  }
}

void HostArena::copy(cudaMemcpyKind direction, std::byte* on_card, std::size_t offset,
                     std::size_t bytes) {
  const bool up = direction == cudaMemcpyHostToDevice;
  for (std::size_t done = 0; done < bytes;) {
    std::byte* to = on_card + done;
    std::byte* from = data_ + offset + done;
    if (!up) std::swap(to, from);
    const auto end = std::upper_bound(ends_.begin(), ends_.end(), offset + done);
    if (end == ends_.end())
      return (up ? upload_ring_ : download_ring_).value().copy(to, from, bytes - done);
    const std::size_t size = std::min(bytes, *end - offset) - done;
    check_cuda(cudaMemcpyAsync(to, from, size, direction, up ? upload_ : download_),
               "queueing a copy");
    done += size;
  }
}

void HostArena::forget_finished() {
  for (std::optional<StagingRing>* ring : {&upload_ring_, &download_ring_}) {
    if (*ring) (*ring)->forget_finished();
  }
}

}  // namespace overspill::devices::cuda
