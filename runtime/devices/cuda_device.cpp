// The CUDA back end, built into a module of its own. All streams are non-blocking and nothing uses
// the default stream, which would either serialise them or race with them.
#include <algorithm>
#include <array>
#include <stdexcept>
#include <vector>

#include "devices/device.hpp"
#include "kernels/cuda.hpp"
#include "kernels/owned.hpp"

namespace overspill::devices {
namespace {

using kernels::check_cuda;
using kernels::Owned;

/// For the kernels that the driver loads at their first use, outside our arena.
constexpr std::size_t kDriverReserve = std::size_t{384} << 20U;

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, bool allow_tf32) : index_(index) {
    int count = 0;  // Left unwritten when the call fails.
    check_cuda(cudaGetDeviceCount(&count), "looking for a card");
    if (index >= count) {
      throw std::runtime_error("this machine has " + std::to_string(count) + " CUDA cards");
    }
    select();
    for (auto& owner : streams_) {
      cudaStream_t stream = nullptr;
      check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
      owner.reset(stream);
    }
    kernels_ = kernels::make_cuda_launcher(handle(Stream::compute), allow_tf32);
  }

  ~CudaDevice() override {
    // Destroying a stream does not wait for its work, which may still use the arenas.
    cudaSetDevice(index_);
    for (const auto& stream : streams_) cudaStreamSynchronize(stream.get());
  }

  [[nodiscard]] std::string name() const override { return "cuda:" + std::to_string(index_); }

  [[nodiscard]] std::optional<std::size_t> usable_bytes() const override {
    select();
    std::size_t free = 0;
    std::size_t total = 0;
    check_cuda(cudaMemGetInfo(&free, &total), "asking for the free memory");
    return free - std::min(free, kDriverReserve);
  }

  Arenas allocate(std::size_t device_bytes, std::size_t host_bytes) override {
    select();
    void* block = nullptr;
    check_cuda(cudaMalloc(&block, device_bytes),
               ("allocating " + std::to_string(device_bytes) + " bytes on the card").c_str());
    device_.reset(block);
    check_cuda(cudaHostAlloc(&block, host_bytes, cudaHostAllocDefault),
               ("pinning " + std::to_string(host_bytes) + " bytes of host memory").c_str());
    host_.reset(block);
    return arenas_ = {static_cast<std::byte*>(device_.get()), static_cast<std::byte*>(block)};
  }

  void launch(const kernels::Call& call) override {
    select();
    kernels_->launch(call);
  }

  void copy(Stream stream, std::size_t device_offset, std::size_t host_offset,
            std::size_t bytes) override {
    select();
    std::byte* device = arenas_.device + device_offset;
    std::byte* host = arenas_.host + host_offset;
    check_cuda(stream == Stream::upload
                   ? cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, handle(stream))
                   : cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, handle(stream)),
               "queueing a copy");
  }

  void record(Stream stream, std::size_t event) override {
    while (events_.size() <= event) {
      select();
      cudaEvent_t made = nullptr;
      check_cuda(cudaEventCreateWithFlags(&made, cudaEventDisableTiming), "making an event");
      events_.emplace_back(made);
    }
    check_cuda(cudaEventRecord(events_[event].get(), handle(stream)), "recording an event");
  }

  void wait(Stream stream, std::size_t event) override {
    check_cuda(cudaStreamWaitEvent(handle(stream), events_.at(event).get(), 0), "queueing a wait");
  }

  void synchronize() override {
    for (const auto& stream : streams_) {
      check_cuda(cudaStreamSynchronize(stream.get()), "running a step");
    }
  }

 private:
  /// The current device belongs to the calling thread, which may use other cards between our calls.
  void select() const { check_cuda(cudaSetDevice(index_), "selecting the card"); }
  [[nodiscard]] cudaStream_t handle(Stream stream) const {
    return streams_[static_cast<std::size_t>(stream)].get();
  }

  int index_;
  std::array<Owned<cudaStream_t, cudaStreamDestroy>, 3> streams_;
  std::vector<Owned<cudaEvent_t, cudaEventDestroy>> events_;
  Owned<void*, cudaFree> device_;
  Owned<void*, cudaFreeHost> host_;
  Arenas arenas_;
  std::unique_ptr<kernels::Launcher> kernels_;
};

}  // namespace
}  // namespace overspill::devices

extern "C" [[gnu::visibility("default")]] overspill::devices::Device* overspill_open_cuda(
    int index, bool allow_tf32) {
  return new overspill::devices::CudaDevice(index, allow_tf32);
}
