#include "devices/cuda/staging_ring.hpp"

#include <algorithm>
#include <cstring>

namespace overspill::devices::cuda {

namespace {
constexpr const char* kStaging = "staging a copy";
}

StagingRing::StagingRing(cudaStream_t stream, cudaMemcpyKind direction, std::byte* slots,
                         std::size_t slot_bytes)
    : stream_(stream), direction_(direction), slots_(slots), slot_bytes_(slot_bytes) {
  for (OwnedEvent& event : drained_) event = make_event();
}

void StagingRing::copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  const bool up = direction_ == cudaMemcpyHostToDevice;
  cudaStream_t filler = up ? helper_.get() : stream_;
  cudaStream_t drainer = up ? stream_ : helper_.get();
  if (up) order(stream_, filler);
  for (std::size_t done = 0; done < bytes; done += slot_bytes_, ++chunk_count_) {
    const std::size_t size = std::min(slot_bytes_, bytes - done);
    std::byte* slot = slots_ + chunk_count_ % kSlots * slot_bytes_;
    cudaEvent_t drained = drained_[chunk_count_ % kSlots].get();
    if (chunk_count_ >= kSlots) check_cuda(cudaStreamWaitEvent(filler, drained, 0), kStaging);
    move(filler, {slot, from + done, size});
    order(filler, drainer);
    move(drainer, {to + done, slot, size});
    check_cuda(cudaEventRecord(drained, drainer), kStaging);
  }
  if (!up) order(drainer, stream_);
}

void StagingRing::move(cudaStream_t stream, const Chunk& chunk) {
  if (stream == stream_) {
    check_cuda(cudaMemcpyAsync(chunk.to, chunk.from, chunk.bytes, direction_, stream), kStaging);
    return;
  }
  // A host function must not call CUDA, and a host-to-host cudaMemcpyAsync would block the caller.
  const auto copy_on_host = [](void* argument) {
    const auto* queued = static_cast<const Chunk*>(argument);
    std::memcpy(queued->to, queued->from, queued->bytes);
  };
  check_cuda(cudaLaunchHostFunc(stream, copy_on_host, &chunks_.emplace_back(chunk)), kStaging);
}

void StagingRing::order(cudaStream_t earlier, cudaStream_t later) {
  check_cuda(cudaEventRecord(handover_.get(), earlier), kStaging);
  check_cuda(cudaStreamWaitEvent(later, handover_.get(), 0), kStaging);
}

}  // namespace overspill::devices::cuda
