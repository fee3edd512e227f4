// The CUDA back end, built into a module of its own. Nothing uses stream 0, and only pinned memory
// reaches a copy stream.
#include "devices/device.hpp"

#include <limits>
#include <stdexcept>
#include <vector>

#include "devices/cuda/host_arena.hpp"
#include "devices/cuda/nccl.hpp"
#include "devices/cuda/startup.hpp"
#include "devices/cuda/stopwatch.hpp"

namespace overspill::devices::cuda {
namespace {

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, kernels::Numerics numerics) : index_(index) {
    const cudaDeviceProp card = open_card(index);
    description_ = {"cuda:" + std::to_string(index), card.name, card.asyncEngineCount,
                    "cuDNN " + std::to_string(kernels::cudnn_version()) +
                        (numerics.allow_tf32 ? " tf32" : " fp32") +
                        (numerics.deterministic ? "" : " nondeterministic") + ", bus " +
                        std::to_string(card.pciBusID)};
    description_.rounding_key = description_.speed_key.substr(0, description_.speed_key.find(','));
    description_.card = attributes_of(index, card);
    description_.identity.assign(std::begin(card.uuid.bytes), std::end(card.uuid.bytes));
    if (card.asyncEngineCount < 2) {
      description_.notes.emplace_back(
          card.asyncEngineCount == 1
              ? "the card has one copy engine, so uploads and downloads take turns"
              : "the card has no copy engine, so copies cannot overlap compute");
    }
    card_notes_ = description_.notes;
    for (int count = 0; count < 3; ++count) streams_.push_back(make_stream());
    kernels_ = kernels::make_cuda_launcher(handle(Stream::compute), 10 * card.major + card.minor,
                                           numerics);
    warm_up(*kernels_, handle(Stream::compute));
    require_room();
  }

  ~CudaDevice() override {
    cudaSetDevice(index_);
    for (const OwnedStream& stream : streams_) cudaStreamSynchronize(stream.get());
    if (communicator_ != nullptr) communicator_->rest();
  }

  [[nodiscard]] const Description& description() const override { return description_; }

  [[nodiscard]] std::optional<std::size_t> free_bytes() const override {
    select();
    return memory_info().free;
  }

  Arenas allocate(std::size_t device_bytes, std::size_t host_bytes) override {
    release();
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
    host_.emplace(host_bytes, most_pinned_, handle(Stream::upload), handle(Stream::download));
    if (staged_bytes() > 0) {
      description_.notes.push_back(
          "the system refused to pin " + mebibytes(staged_bytes()) + " of the host arena's " +
          mebibytes(host_bytes) +
          ", as WSL2 does, so copies of that part pass through a small pinned ring and are slower");
    }
    return {static_cast<std::byte*>(block), host_->data()};
  }

  void release() override {
    select();
    host_.reset();
    device_.reset();
    description_.notes = card_notes_;
  }

  [[nodiscard]] std::size_t staged_bytes() const override {
    return host_ ? host_->staged_bytes() : 0;
  }
  void limit_pinning(std::size_t bytes) override { most_pinned_ = bytes; }

  void prepare(const kernels::Convolve& call) override {
    select();
    kernels_->prepare(call);
  }

  void launch(const kernels::Call& call) override {
    select();
    kernels_->launch(call);
  }

  void copy(Stream stream, std::size_t device_offset, std::size_t host_offset,
            std::size_t bytes) override {
    select();
    host_.value().copy(stream == Stream::upload ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost,
                       static_cast<std::byte*>(device_.get()) + device_offset, host_offset, bytes);
  }

  void join(const std::shared_ptr<Team>& team) override {
    select();
    team_ = team;
    streams_.push_back(make_stream(Priority::high));
    std::shared_ptr<void>& kept = team->joined[description_.name];
    if (!kept) kept = connect(*team, handle(Stream::collective));
    communicator_ = static_cast<Communicator*>(kept.get());
  }

  void exchange(const Exchange& exchange) override {
    select();
    communicator_->issue(exchange, handle(Stream::collective));
  }

  void record(Stream stream, std::size_t event) override {
    select();
    while (events_.size() <= event) events_.push_back(make_event());
    check_cuda(cudaEventRecord(events_[event].get(), handle(stream)), "recording an event");
  }

  void wait(Stream stream, std::size_t event) override {
    check_cuda(cudaStreamWaitEvent(handle(stream), events_.at(event).get(), 0), "queueing a wait");
  }

  void wait_on_host(std::size_t event) override {
    finish_wait(cudaEventSynchronize(events_.at(event).get()));
  }

  void synchronize() override {
    cudaError_t status = cudaSuccess;
    for (const OwnedStream& stream : streams_) {
      if (status == cudaSuccess) status = cudaStreamSynchronize(stream.get());
    }
    finish_wait(status);
    if (host_) host_->forget_finished();
  }

  void begin_span(Stream stream, const std::string& label) override {
    select();
    stopwatch_.begin(handle(stream), label);
  }
  void end_span(Stream stream) override { stopwatch_.end(handle(stream)); }
  std::vector<Span> take_spans() override { return stopwatch_.take(handle(Stream::compute)); }

 private:
  /// The current device belongs to the calling thread, which may use other cards between our calls.
  void select() const { check_cuda(cudaSetDevice(index_), "selecting the card"); }
  /// A plan's waits on the host come after all its collectives so far. If those were aborted, that
  /// is the cause of any other error.
  void finish_wait(cudaError_t status) const {
    if (communicator_ != nullptr) {
      communicator_->rest();
      communicator_->rethrow_failure();
    }
    check_cuda(status, "running a step");
  }
  [[nodiscard]] cudaStream_t handle(Stream stream) const {
    return streams_[static_cast<std::size_t>(stream)].get();
  }

  int index_;
  Description description_;
  std::vector<std::string> card_notes_;  ///< Those that are about no arena.
  std::vector<OwnedStream> streams_;     ///< The collective stream comes with a team.
  std::shared_ptr<Team> team_;
  Communicator* communicator_ = nullptr;  ///< The team owns it.
  std::vector<OwnedEvent> events_;
  Stopwatch stopwatch_;
  DeviceMemory device_;
  std::optional<HostArena> host_;
  std::size_t most_pinned_ = std::numeric_limits<std::size_t>::max();
  std::unique_ptr<kernels::CardLauncher> kernels_;
};

Device* open_device(int index, kernels::Numerics numerics) {
  return new CudaDevice(index, numerics);
}

std::size_t pinnable_bytes(std::size_t bytes) {
  while (bytes > 0 && !try_to_pin(bytes)) bytes /= 2;
  return bytes;
}

int card_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) cudaGetLastError();
  return count;
}

constexpr CudaModule kModule{open_device, survey, pinnable_bytes, card_count, examine_nccl};

}  // namespace
}  // namespace overspill::devices::cuda

extern "C" [[gnu::visibility("default")]] const overspill::devices::CudaModule*
overspill_cuda_module() {
  return &overspill::devices::cuda::kModule;
}
