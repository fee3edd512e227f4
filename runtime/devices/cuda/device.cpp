// The CUDA back end, built into a module of its own. Nothing uses stream 0, and only pinned memory
// reaches a copy stream.
#include "devices/device.hpp"

#include <array>
#include <stdexcept>
#include <vector>

#include "devices/cuda/staging_ring.hpp"
#include "devices/cuda/startup.hpp"
#include "devices/cuda/stopwatch.hpp"
#include "devices/pages.hpp"

namespace overspill::devices::cuda {
namespace {

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, bool allow_tf32) : index_(index) {
    const cudaDeviceProp card = open_card(index);
    description_ = {"cuda:" + std::to_string(index), card.name, card.asyncEngineCount,
                    "cuDNN " + std::to_string(kernels::cudnn_version()) +
                        (allow_tf32 ? " tf32" : " fp32") + ", bus " +
                        std::to_string(card.pciBusID)};
    description_.rounding_key = description_.speed_key.substr(0, description_.speed_key.find(','));
    if (card.asyncEngineCount < 2) {
      description_.notes.emplace_back(
          card.asyncEngineCount == 1
              ? "the card has one copy engine, so uploads and downloads take turns"
              : "the card has no copy engine, so copies cannot overlap compute");
    }
    for (OwnedStream& stream : streams_) stream = make_stream();
    kernels_ = kernels::make_cuda_launcher(handle(Stream::compute), allow_tf32);
    warm_up(*kernels_, handle(Stream::compute));
    require_room();
  }

  ~CudaDevice() override {
    cudaSetDevice(index_);
    for (const OwnedStream& stream : streams_) cudaStreamSynchronize(stream.get());
  }

  [[nodiscard]] const Description& description() const override { return description_; }

  [[nodiscard]] std::optional<std::size_t> usable_bytes() const override {
    select();
    return memory_info().usable;
  }

  Arenas allocate(std::size_t device_bytes, std::size_t host_bytes) override {
    select();
    upload_ring_.reset();
    download_ring_.reset();
    pageable_.reset();
    pinned_.reset();
    device_.reset();
    const MemoryInfo before = memory_info();
    void* block = nullptr;
    const cudaError_t status = cudaMalloc(&block, device_bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      throw std::runtime_error("the card refused an arena of " + mebibytes(device_bytes) +
                               ", with " + mebibytes(before.free) +
                               " free; try a lower device budget");
    }
    check_cuda(status, "allocating the device arena");
    device_.reset(block);
    description_.notes.push_back("beside the arena, the driver and other programs hold " +
                                 mebibytes(before.total - before.free) + " of the card's " +
                                 mebibytes(before.total));
    pinned_ = try_to_pin(host_bytes);
    arenas_ = {static_cast<std::byte*>(block),
               pinned_ ? static_cast<std::byte*>(pinned_.get()) : allocate_pageable(host_bytes)};
    return arenas_;
  }

  void launch(const kernels::Call& call) override {
    select();
    kernels_->launch(call);
  }

  void copy(Stream stream, std::size_t device_offset, std::size_t host_offset,
            std::size_t bytes) override {
    select();
    const bool up = stream == Stream::upload;
    std::byte* to = arenas_.device + device_offset;
    std::byte* from = arenas_.host + host_offset;
    if (!up) std::swap(to, from);
    if (pageable_) return (up ? upload_ring_ : download_ring_)->copy(to, from, bytes);
    check_cuda(
        cudaMemcpyAsync(to, from, bytes, up ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost,
                        handle(stream)),
        "queueing a copy");
  }

  void record(Stream stream, std::size_t event) override {
    select();
    while (events_.size() <= event) events_.push_back(make_event());
    check_cuda(cudaEventRecord(events_[event].get(), handle(stream)), "recording an event");
  }

  void wait(Stream stream, std::size_t event) override {
    check_cuda(cudaStreamWaitEvent(handle(stream), events_.at(event).get(), 0), "queueing a wait");
  }

  void synchronize() override {
    for (const OwnedStream& stream : streams_) {
      check_cuda(cudaStreamSynchronize(stream.get()), "running a step");
    }
    if (!pageable_) return;
    upload_ring_->forget_finished();
    download_ring_->forget_finished();
  }

  void begin_span(Stream stream, const std::string& label) override {
    select();
    stopwatch_.begin(handle(stream), label);
  }
  void end_span(Stream stream) override { stopwatch_.end(handle(stream)); }
  std::vector<Span> take_spans() override { return stopwatch_.take(handle(Stream::compute)); }

 private:
  /// WSL2 pins about a gibibyte at most, and other systems can refuse too.
  std::byte* allocate_pageable(std::size_t host_bytes) {
    constexpr std::size_t kLargestSlot = std::size_t{4} << 20U;
    constexpr std::size_t kSmallestSlot = std::size_t{4} << 10U;
    constexpr std::size_t kSlots = StagingRing::kSlots;
    std::size_t slot = kLargestSlot;
    while (!(pinned_ = try_to_pin(2 * kSlots * slot))) {
      slot /= 4;
      if (slot < kSmallestSlot) {
        throw std::runtime_error(
            "the system refuses to pin any host memory, which copies to the card need");
      }
    }
    auto* slots = static_cast<std::byte*>(pinned_.get());
    upload_ring_.emplace(handle(Stream::upload), cudaMemcpyHostToDevice, slots, slot);
    download_ring_.emplace(handle(Stream::download), cudaMemcpyDeviceToHost, slots + kSlots * slot,
                           slot);
    description_.notes.push_back("the system refused to pin " + mebibytes(host_bytes) +
                                 " of host memory, as WSL2 does, so copies pass through a small "
                                 "pinned ring and may be slower");
    return pageable_.emplace(host_bytes).data();
  }

  /// The current device belongs to the calling thread, which may use other cards between our calls.
  void select() const { check_cuda(cudaSetDevice(index_), "selecting the card"); }
  [[nodiscard]] cudaStream_t handle(Stream stream) const {
    return streams_[static_cast<std::size_t>(stream)].get();
  }

  int index_;
  Description description_;
  std::array<OwnedStream, 3> streams_;
  std::vector<OwnedEvent> events_;
  Stopwatch stopwatch_;
  DeviceMemory device_;
  PinnedMemory pinned_;  ///< The host arena, or the rings' slots if that is pageable.
  std::optional<Pages> pageable_;
  std::optional<StagingRing> upload_ring_;
  std::optional<StagingRing> download_ring_;
  Arenas arenas_;
  std::unique_ptr<kernels::Launcher> kernels_;
};

Device* open_device(int index, bool allow_tf32) { return new CudaDevice(index, allow_tf32); }

std::size_t pinnable_bytes(std::size_t bytes) {
  while (bytes > 0 && !try_to_pin(bytes)) bytes /= 2;
  return bytes;
}

constexpr CudaModule kModule{open_device, survey, pinnable_bytes};

}  // namespace
}  // namespace overspill::devices::cuda

extern "C" [[gnu::visibility("default")]] const overspill::devices::CudaModule*
overspill_cuda_module() {
  return &overspill::devices::cuda::kModule;
}
