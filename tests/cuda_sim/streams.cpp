#include "cuda_sim/streams.hpp"

#include <algorithm>
#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <random>
#include <vector>

#include "cuda_sim/card.hpp"
#include "cuda_sim/memory.hpp"

namespace overspill::sim {
namespace {

struct Operation {
  Actor actor;
  std::function<void()> work;
};

void join(Clock& into, const Clock& other) {
  for (std::size_t i = 0; i < kMostStreams; ++i) into[i] = std::max(into[i], other[i]);
}

}  // namespace
}  // namespace overspill::sim

// The types that CUDA's headers leave opaque.
struct CUstream_st {
  bool open = false;
  overspill::sim::Clock clock{};  ///< What its next operation comes after.
  std::deque<overspill::sim::Operation> queued;
};

struct CUevent_st {
  std::optional<overspill::sim::Clock> recorded;
  std::shared_ptr<std::chrono::steady_clock::time_point> moment;  ///< Null if it is not timed.
};

namespace overspill::sim {
namespace {

std::array<CUstream_st, kMostStreams> streams;
Clock finished{};
Clock seen_by_host{};

std::mt19937& dice() {
  static std::mt19937 engine(card().seed);
  return engine;
}

std::size_t index_of(cudaStream_t stream) {
  require(stream != nullptr && stream != cudaStreamLegacy && stream != cudaStreamPerThread,
          "stream 0 is used, which either serialises the other streams or races with them");
  for (std::size_t i = 0; i < kMostStreams; ++i) {
    if (&streams[i] == stream && stream->open) return i;
  }
  throw Fault("a stream is used that does not exist");
}

bool reached(const Clock& target) {
  return std::equal(finished.begin(), finished.end(), target.begin(), std::greater_equal<>());
}

bool is_ready(std::size_t stream) {
  if (streams[stream].queued.empty()) return false;
  Clock before = streams[stream].queued.front().actor.clock;
  --before[stream];
  return reached(before);
}

void run_until(const Clock target) {
  if (!reached(target)) {
    const DeviceAccess access;
    // Streams take long turns as well as short ones, so that one can run far ahead of another.
    const unsigned stickiness = 1U << (dice()() % 6);
    for (std::size_t turn = 0; !reached(target);) {
      if (!is_ready(turn) || dice()() % stickiness == 0) {
        std::vector<std::size_t> ready;
        for (std::size_t i = 0; i < kMostStreams; ++i) {
          if (is_ready(i)) ready.push_back(i);
        }
        turn = ready.at(dice()() % ready.size());
      }
      const Operation operation = std::move(streams[turn].queued.front());
      streams[turn].queued.pop_front();
      ++finished[turn];
      log().order_hash = log().order_hash * 31 + turn;
      operation.work();
      check_touches(operation.actor);
    }
  }
  join(seen_by_host, target);
}

}  // namespace

cudaStream_t create_stream() {
  for (CUstream_st& stream : streams) {
    if (stream.open || !stream.queued.empty()) continue;
    stream.open = true;
    return &stream;
  }
  throw Fault("too many streams are open");
}

void destroy_stream(cudaStream_t stream) { streams[index_of(stream)].open = false; }

void check_stream(cudaStream_t stream) { index_of(stream); }

void enqueue(cudaStream_t stream, const char* name, std::function<void()> work) {
  const std::size_t index = index_of(stream);
  join(stream->clock, seen_by_host);
  ++stream->clock[index];
  stream->queued.push_back({{name, index, stream->clock}, std::move(work)});
}

cudaEvent_t create_event(bool timed) {
  return new CUevent_st{
      {}, timed ? std::make_shared<std::chrono::steady_clock::time_point>() : nullptr};
}

void destroy_event(cudaEvent_t event) { delete event; }

void record(cudaEvent_t event, cudaStream_t stream) {
  check_stream(stream);
  if (event->moment)
    enqueue(stream, "timing event",
            [moment = event->moment] { *moment = std::chrono::steady_clock::now(); });
  event->recorded = stream->clock;
}

float elapsed_milliseconds(cudaEvent_t first, cudaEvent_t second) {
  for (cudaEvent_t event : {first, second}) {
    require(event->moment && event->recorded, "a time is read from an untimed or unrecorded event");
    require(reached(*event->recorded), "a time is read from an event that has not finished");
  }
  return std::chrono::duration<float, std::milli>(*second->moment - *first->moment).count();
}

void wait(cudaStream_t stream, cudaEvent_t event) {
  check_stream(stream);
  require(event->recorded.has_value(), "a stream waits on an event that was never recorded");
  if (++log().waits != card().ignored_wait) join(stream->clock, *event->recorded);
}

void synchronize(cudaStream_t stream) { run_until(streams[index_of(stream)].clock); }

void synchronize(cudaEvent_t event) {
  if (!event->recorded) throw Fault("the host waits on an event that was never recorded");
  run_until(*event->recorded);
}

void synchronize_all() {
  for (const CUstream_st& stream : streams) run_until(stream.clock);
}

void reset_streams() {
  streams = {};
  finished = seen_by_host = {};
  dice().seed(card().seed);
}

}  // namespace overspill::sim
