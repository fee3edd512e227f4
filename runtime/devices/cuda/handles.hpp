#pragma once

#include "kernels/cuda.hpp"
#include "kernels/owned.hpp"

namespace overspill::devices::cuda {

using kernels::check_cuda;
using DeviceMemory = kernels::Owned<void*, cudaFree>;
using PinnedMemory = kernels::Owned<void*, cudaFreeHost>;
using OwnedEvent = kernels::Owned<cudaEvent_t, cudaEventDestroy>;

/// Destroying a stream does not wait for its work, which may still use memory that goes next.
struct FinishAndDestroy {
  void operator()(cudaStream_t stream) const {
    cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
  }
};
using OwnedStream = std::unique_ptr<std::remove_pointer_t<cudaStream_t>, FinishAndDestroy>;

/// The blocks of a stream of high priority take the next multiprocessor that is free.
enum class Priority : std::int8_t { usual = 0, high = -1 };

/// Non-blocking, so that a stray use of stream 0 elsewhere in the process cannot undo the overlap.
inline OwnedStream make_stream(Priority priority = Priority::usual) {
  cudaStream_t stream = nullptr;
  check_cuda(
      cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, static_cast<int>(priority)),
      "making a stream");
  return OwnedStream(stream);
}

inline OwnedEvent make_event(unsigned flags = cudaEventDisableTiming) {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, flags), "making an event");
  return OwnedEvent(event);
}

/// Null if the system refuses.
inline PinnedMemory try_to_pin(std::size_t bytes) {
  void* block = nullptr;
  if (cudaHostAlloc(&block, bytes, cudaHostAllocDefault) == cudaSuccess) return PinnedMemory(block);
  cudaGetLastError();  // Clears the refusal, which a library would take for its own failure.
  return nullptr;
}

}  // namespace overspill::devices::cuda
