// The calls of the CUDA runtime that the back end makes. Any other one fails to link.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstring>

#include "cuda_sim/card.hpp"
#include "cuda_sim/memory.hpp"
#include "cuda_sim/streams.hpp"

using namespace overspill::sim;

namespace {

template <class Body>
cudaError_t call(const Body& body) {
  return api_call(cudaErrorAssert, [&] {
    if (card().driver_version / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return cudaSuccess;
    } else {
      return body();
    }
  });
}

/// Freeing waits for the card. It works after a fault too, so that a failed test leaks nothing.
cudaError_t free_block(Space space, void* block) {
  const cudaError_t status = call(synchronize_all);
  release(space, block);
  return status;
}

}  // namespace

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorAssert:
      return log().fault.c_str();
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInsufficientDriver:
      return "the driver is too old for this runtime";
    case cudaErrorNoKernelImageForDevice:
      return "the program has no code for this card";
    case cudaErrorLaunchOutOfResources:
      return "the launch needs more resources than the card has";
    default:
      return "an error that the stand-in does not name";
  }
}

cudaError_t cudaGetLastError() {
  return call([] {});
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = card().driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return call([&] { *count = card().count; });
}

cudaError_t cudaSetDevice(int device) {
  return call([&] {
    if (card().free_bytes == 0) return cudaErrorMemoryAllocation;  // No room for a context.
    return device < card().count ? cudaSuccess : cudaErrorInvalidDevice;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return call([&] {
    *properties = {};
    std::snprintf(properties->name, sizeof properties->name, "a stand-in for a card, not a GPU");
    properties->uuid.bytes[0] = static_cast<char>(device);
    properties->major = card().compute_capability / 10;
    properties->minor = card().compute_capability % 10;
    properties->totalGlobalMem = Card().free_bytes;
    properties->asyncEngineCount = card().copy_engines;
    properties->multiProcessorCount = 46;
    properties->memoryBusWidth = 256;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  return call([&] {
    if (attribute != cudaDevAttrClockRate && attribute != cudaDevAttrMemoryClockRate)
      return cudaErrorInvalidValue;
    *value = attribute == cudaDevAttrClockRate ? 1'700'000 : 7'000'000;  // Kilohertz.
    return cudaSuccess;
  });
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return call([&] {
    *free = free_bytes();
    *total = Card().free_bytes;
  });
}

cudaError_t cudaMalloc(void** block, std::size_t bytes) {
  return call([&] {
    if (bytes > free_bytes() || bytes > card().largest_allocation) return cudaErrorMemoryAllocation;
    *block = allocate(Space::device, bytes);
    return cudaSuccess;
  });
}

cudaError_t cudaHostAlloc(void** block, std::size_t bytes, unsigned /*flags*/) {
  return call([&] {
    if (bytes > card().pinnable_bytes - allocated_bytes(Space::pinned))
      return cudaErrorMemoryAllocation;
    *block = allocate(Space::pinned, bytes);
    return cudaSuccess;
  });
}

cudaError_t cudaHostRegister(void* block, std::size_t bytes, unsigned /*flags*/) {
  return call([&] {
    if (bytes > card().pinnable_bytes - allocated_bytes(Space::pinned))
      return cudaErrorMemoryAllocation;
    pin(block, bytes);
    return cudaSuccess;
  });
}

cudaError_t cudaHostUnregister(void* block) { return free_block(Space::pinned, block); }

cudaError_t cudaFree(void* block) { return free_block(Space::device, block); }

cudaError_t cudaFreeHost(void* block) { return free_block(Space::pinned, block); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return call([&] {
    require(flags == cudaStreamNonBlocking, "a stream is made that stream 0 would block");
    *stream = create_stream();
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return call([&] { destroy_stream(stream); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ++log().host_waits;
  return call([&] { synchronize(stream); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return call([&] { *event = create_event((flags & cudaEventDisableTiming) == 0); });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t first, cudaEvent_t second) {
  return call([&] { *milliseconds = elapsed_milliseconds(first, second); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  destroy_event(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call([&] { record(event, stream); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  ++log().host_waits;
  return call([&] { synchronize(event); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return call([&] { wait(stream, event); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return call([&] {
    const bool up = kind == cudaMemcpyHostToDevice;
    require(up || kind == cudaMemcpyDeviceToHost, "a copy is neither an upload nor a download");
    require(space_of(up ? to : from, bytes) == Space::device,
            "a copy's direction contradicts its pointers, or it overruns its allocation");
    require(space_of(up ? from : to, bytes) == Space::pinned,
            "a copy stream is given pageable memory, or a range that spans two pinned blocks");
    enqueue(stream, up ? "upload" : "download", [=] {
      require(touch(from, bytes, Use::read) && touch(to, bytes, Use::write),
              "a copy's memory is freed");
      std::memcpy(to, from, bytes);
    });
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  return call([&] {
    require(space_of(to, bytes) == Space::device, "a memset reaches outside device memory");
    ++log().memsets;
    enqueue(stream, "memset", [=] {
      touch(to, bytes, Use::write);
      std::memset(to, value, bytes);
    });
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return call([&] {
    ++log().host_functions;
    enqueue(stream, "host function", [=] { function(data); });
  });
}
