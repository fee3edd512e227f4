#include "devices/cpu_device.hpp"

#include <tbb/info.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <deque>
#include <fstream>
#include <vector>

#include "devices/pages.hpp"
#include "devices/work_queue.hpp"
#include "kernels/cpu.hpp"

namespace overspill::devices {
namespace {

/// Each chunk lands when the link would have delivered it, so a missing wait reads stale bytes.
void paced_copy(std::byte* to, const std::byte* from, std::size_t bytes, double bytes_per_second) {
  constexpr std::size_t kChunkBytes = std::size_t{1} << 20U;
  const auto start = std::chrono::steady_clock::now();
  for (std::size_t done = 0; done < bytes; done += kChunkBytes) {
    const std::size_t chunk = std::min(kChunkBytes, bytes - done);
    std::this_thread::sleep_until(
        start +
        std::chrono::duration<double>(static_cast<double>(done + chunk) / bytes_per_second));
    std::memcpy(to + done, from + done, chunk);
  }
}

std::string processor() {
  std::ifstream info("/proc/cpuinfo");
  std::string model;
  for (std::string line; std::getline(info, line) && !line.empty();) {
    const std::size_t colon = line.find(": ");
    if (colon != std::string::npos &&
        (line.starts_with("model") || line.starts_with("cpu family") ||
         line.starts_with("CPU part")))
      model += line.substr(colon + 2) +
               (line.starts_with("model name") || line.starts_with("CPU") ? ", " : "/");
  }
  return model + std::to_string(tbb::info::default_concurrency()) + " threads";
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(std::optional<double> link_bandwidth) : link_bandwidth_(link_bandwidth) {}
  ~CpuDevice() override { drain(); }  // Streams wait on each other, so none may go first.

  [[nodiscard]] const Description& description() const override { return description_; }
  [[nodiscard]] std::optional<std::size_t> free_bytes() const override { return std::nullopt; }

  Arenas allocate(std::size_t device_bytes, std::size_t host_bytes) override {
    return {device_.emplace(device_bytes).data(), host_.emplace(host_bytes).data()};
  }

  void release() override {
    device_.reset();
    host_.reset();
  }

  void launch(const kernels::Call& call) override {
    queue(Stream::compute).push([this, call] { kernels_->launch(call); });
  }

  void copy(Stream stream, std::size_t device_offset, std::size_t host_offset,
            std::size_t bytes) override {
    std::byte* to = device_.value().data() + device_offset;
    std::byte* from = host_.value().data() + host_offset;
    if (stream == Stream::download) std::swap(to, from);
    queue(stream).push([=, bandwidth = link_bandwidth_] {
      if (bandwidth) {
        paced_copy(to, from, bytes, *bandwidth);
      } else {
        std::memcpy(to, from, bytes);
      }
    });
  }

  void join(const std::shared_ptr<Team>& team) override { team_ = team; }

  void exchange(const Exchange& exchange) override {
    queue(Stream::collective).push([e = exchange, &team = *team_] {
      if (!e.sums) return team.all_gather({e.own, e.bytes}, {e.result, e.bytes * team.size()});
      const std::size_t count = e.bytes / sizeof(float);
      team.all_reduce({reinterpret_cast<const float*>(e.own), count},
                      {reinterpret_cast<float*>(e.result), count});
    });
  }

  void record(Stream stream, std::size_t event) override {
    events_.resize(std::max(events_.size(), event + 1));
    events_[event] = {&queue(stream), queue(stream).pushed()};
  }

  void wait(Stream stream, std::size_t event) override {
    queue(stream).push([mark = events_.at(event)] { mark.queue->wait_for(mark.jobs); });
  }

  void wait_on_host(std::size_t event) override {
    events_.at(event).queue->wait_for(events_.at(event).jobs);
    for (WorkQueue& stream : queues_) stream.rethrow_failure();
  }

  void synchronize() override {
    drain();
    for (WorkQueue& stream : queues_) stream.rethrow_failure();
  }

  void begin_span(Stream stream, const std::string& /*label*/) override {
    queue(stream).push([span = &spans_.emplace_back()] { span->begin = clock_seconds(); });
  }

  void end_span(Stream stream) override {
    queue(stream).push([span = &spans_.back()] { span->end = clock_seconds(); });
  }

  std::vector<Span> take_spans() override {
    std::vector<Span> spans(spans_.begin(), spans_.end());
    spans_.clear();
    return spans;
  }

 private:
  struct Mark {
    WorkQueue* queue = nullptr;
    std::uint64_t jobs = 0;
  };

  WorkQueue& queue(Stream stream) { return queues_[static_cast<std::size_t>(stream)]; }
  void drain() {
    for (WorkQueue& stream : queues_) stream.wait_for(stream.pushed());
  }

  Description description_{"cpu", "CPU",       2,  processor(),
                           {},    processor(), {}, kernels::cpu_multiplies_bf16()};
  std::optional<double> link_bandwidth_;
  std::unique_ptr<kernels::Launcher> kernels_ = kernels::make_cpu_launcher();
  std::optional<Pages> device_;
  std::optional<Pages> host_;
  std::vector<Mark> events_;
  std::deque<Span> spans_;  ///< Jobs point into it while it grows.
  std::shared_ptr<Team> team_;
  std::array<WorkQueue, 4> queues_;
};

}  // namespace

std::unique_ptr<Device> open_cpu(std::optional<double> link_bandwidth) {
  return std::make_unique<CpuDevice>(link_bandwidth);
}

}  // namespace overspill::devices
