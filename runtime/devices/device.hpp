#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "devices/team.hpp"
#include "kernels/call.hpp"

namespace overspill::devices {

enum class Stream : std::uint8_t { compute, upload, download, collective };

/// A collective's operands, in the device arena.
struct Exchange {
  bool sums;  ///< An all-reduce of floats. Otherwise an all-gather.
  const std::byte* own;
  std::byte* result;
  std::size_t bytes;  ///< Of `own`.
};

struct Arenas {
  std::byte* device = nullptr;  ///< Only kernels and copies may touch it.
  std::byte* host = nullptr;
};

/// Seconds on the host's steady clock.
inline double clock_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// In `clock_seconds`.
struct Span {
  double begin = 0;
  double end = 0;
};

/// What a card says about itself, from which its speed is estimated. Zero where it does not say.
struct CardAttributes {
  int capability = 0;  ///< 86 for compute capability 8.6.
  int multiprocessors = 0;
  double gigahertz = 0;
  double memory_gigabytes_per_second = 0;  ///< The bus's peak.
};

struct Description {
  std::string name;      ///< "cpu" or "cuda:N".
  std::string hardware;  ///< Such as the card's model.
  int copy_engines = 2;
  std::string speed_key;               ///< Whatever else the speed of its kernels depends on.
  std::vector<std::string> notes;      ///< What a user should be told. `allocate` may add to them.
  std::string rounding_key;            ///< Whatever else the bits of its results depend on.
  std::optional<CardAttributes> card;  ///< Empty for the CPU.
  bool multiplies_bf16 = false;        ///< Of the CPU: whether it has instructions for that.
  std::string identity;  ///< Of a card: what tells it from its machine's others, in any process.
};

/// What the first plan leaves free on a card, for the kernels that load at their first launch.
inline constexpr std::size_t kExpectedKernelBytes = std::size_t{256} << 20U;

/// A back end: two arenas and four in-order streams. Work is queued from one thread and runs
/// later; `launch` queues on the compute stream.
class Device : public kernels::Launcher {
 public:
  [[nodiscard]] virtual const Description& description() const = 0;
  /// Nothing if the device uses the host's memory.
  [[nodiscard]] virtual std::optional<std::size_t> free_bytes() const = 0;

  /// Chooses ahead of time how a convolution is to run. It reads none of the call's pointers.
  virtual void prepare(const kernels::Convolve& /*call*/) {}

  /// Frees any earlier arenas first, so the streams must be idle. Arenas are aligned to 256 bytes.
  virtual Arenas allocate(std::size_t device_bytes, std::size_t host_bytes) = 0;
  /// Frees the arenas. The streams must be idle.
  virtual void release() = 0;
  /// How much of the host arena, at its end, is not pinned. Copies of that part are slower.
  [[nodiscard]] virtual std::size_t staged_bytes() const { return 0; }
  /// Pins no more than this of later host arenas, so that staged copies can be timed.
  virtual void limit_pinning(std::size_t /*bytes*/) {}

  /// Queues a copy between the arenas, in the direction that `stream` is named for.
  virtual void copy(Stream stream, std::size_t device_offset, std::size_t host_offset,
                    std::size_t bytes) = 0;

  /// Makes the device a rank's. What the exchanges need of its memory is taken now.
  virtual void join(const std::shared_ptr<Team>& team) = 0;
  /// Queues a collective on the stream of that name.
  virtual void exchange(const Exchange& exchange) = 0;

  /// Events are small numbers, made at first use. A wait binds to the record that was queued last,
  /// so an event can be recorded again as soon as its waits are queued.
  virtual void record(Stream stream, std::size_t event) = 0;
  virtual void wait(Stream stream, std::size_t event) = 0;

  /// Returns when the work before the event has ended, while other work goes on. Throws if any work
  /// failed.
  virtual void wait_on_host(std::size_t event) = 0;

  /// Returns when all streams are idle. Throws if any of their work failed.
  virtual void synchronize() = 0;

  /// Times the work that is queued on a stream between these two. Spans do not nest. `label` is for
  /// outside tools.
  virtual void begin_span(Stream stream, const std::string& label) = 0;
  virtual void end_span(Stream stream) = 0;
  /// Hands over the spans in the order that they were begun. The streams must be idle.
  virtual std::vector<Span> take_spans() = 0;
};

struct CardFacts {
  std::string name;
  std::string capability;
  std::size_t total_bytes = 0;
  std::size_t free_bytes = 0;
  int copy_engines = 0;
  std::string problem;  ///< Why it cannot be used, and the remedy. Empty if it can.
};

/// Versions are dotted, or empty if unknown.
struct CudaFacts {
  std::string driver_cuda;  ///< The latest that the driver supports.
  std::string cuda;
  std::string cudnn;
  std::string problem;  ///< Why no card can be listed, and the remedy.
  std::vector<CardFacts> cards;
};

struct NcclFacts {
  std::string version;  ///< Empty if the library is not there.
  std::string problem;  ///< Why it is not there, or why a small all-reduce failed, and the remedy.
};

/// What the CUDA module offers.
struct CudaModule {
  /// The caller owns the result. Throws std::runtime_error, saying why, if the card cannot be used.
  Device* (*open)(int index, kernels::Numerics numerics);
  CudaFacts (*survey)();
  /// The most, of `bytes` and its halves, that the system pins at once. A card must be open.
  std::size_t (*pinnable_bytes)(std::size_t bytes);
  int (*card_count)();  ///< Zero if CUDA cannot start.
  /// Runs an all-reduce among these cards, from one process.
  NcclFacts (*examine_nccl)(const std::vector<int>& cards);
};

/// The name of its one exported function, which returns a `const CudaModule*`.
inline constexpr const char* kCudaEntry = "overspill_cuda_module";

}  // namespace overspill::devices
