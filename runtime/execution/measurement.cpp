#include "execution/measurement.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstring>
#include <functional>
#include <set>

namespace overspill::execution {
namespace {

using devices::Stream;
using scheduler::aligned;

constexpr std::size_t kPatternBytes = std::size_t{4} << 20U;

template <class Queue>
double time_once(devices::Device& device, const Queue& queue) {
  device.synchronize();
  const auto start = std::chrono::steady_clock::now();
  queue();
  device.synchronize();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::array<double, 3> seconds) {
  std::sort(seconds.begin(), seconds.end());
  return seconds[1];
}

/// A slow first run is the greatest of the three, so this needs no other warm-up.
template <class Queue>
double median_of_three(devices::Device& device, const Queue& queue) {
  return median({time_once(device, queue), time_once(device, queue), time_once(device, queue)});
}

/// Random floats, since kNN's time depends on its data. Each is two bf16, so that no format reads
/// slow subnormal numbers. Indices are staged after them.
void write_pattern(std::byte* host) {
  const kernels::MutableReals halves(host, kernels::Format::bf16);
  for (std::size_t i = 0; i < kPatternBytes / 2; ++i) {
    kernels::AnyNumber::store(
        halves + static_cast<Index>(i),
        static_cast<float>(kernels::derive_key(0, i) >> 40U) * 0x1p-23F - 0.9F);
  }
}

void fill_floats(devices::Device& device, std::size_t offset, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes; done += kPatternBytes) {
    device.copy(Stream::upload, offset + done, 0, std::min(kPatternBytes, bytes - done));
  }
}

/// Spread evenly, since a point that every edge led to would take far longer than a real graph.
void fill_indices(devices::Device& device, std::byte* host, std::size_t offset, std::size_t bytes,
                  const ir::IndexRange& range) {
  auto* words = reinterpret_cast<std::int32_t*>(host + kPatternBytes);
  for (std::size_t done = 0; done < bytes; done += kPatternBytes) {
    const std::size_t chunk = std::min(kPatternBytes, bytes - done);
    for (std::size_t i = 0; i * sizeof *words < chunk; ++i) {
      const std::size_t place = done / sizeof *words + i;
      words[i] = static_cast<std::int32_t>((range.rising ? place : kernels::derive_key(1, place)) %
                                           range.count * range.stride);
    }
    device.copy(Stream::upload, offset + done, kPatternBytes, chunk);
    device.synchronize();
  }
}

/// Fills a task's operands from `offset` on, and returns what launches it there.
auto stage(devices::Device& device, const CompiledStep& step, std::size_t id,
           const devices::Arenas& arenas, std::size_t offset) {
  const ops::Values operands = step.node_of(id).operands();
  const scheduler::Task& task = step.tiled.graph.tasks[id];
  std::map<scheduler::ValueId, std::size_t> offsets;
  std::vector<std::byte*> addresses;
  for (const scheduler::ValueId value : task.operands()) {
    const std::size_t place = addresses.size();
    const auto [at, first] = offsets.emplace(value, offset);
    addresses.push_back(arenas.device + at->second);
    if (!first) continue;
    const std::size_t bytes = step.tiled.graph.values[value].bytes;
    const bool is_read = place < task.reads.size();
    const ir::Type& type = step.program.graph->type(operands[place]);
    if (is_read && type.element != ir::Element::f32) {
      fill_indices(device, arenas.host, offset, bytes, type.indices.value_or(ir::IndexRange()));
    } else if (is_read || place >= task.reads.size() + task.writes.size()) {
      fill_floats(device, offset, bytes);
    }
    offset += aligned(bytes);
  }
  const kernels::Workspace workspace{arenas.device + offset,
                                     static_cast<Index>(task.workspace_bytes)};
  return [&device, &step, id, addresses, workspace] {
    step.launch(id, device, {}, addresses, workspace);
  };
}

devices::Arenas allocate_filled(devices::Device& device, std::size_t bytes) {
  const devices::Arenas arenas = device.allocate(bytes, 2 * kPatternBytes);
  write_pattern(arenas.host);
  fill_floats(device, 0, bytes);
  return arenas;
}

/// An operator's long tasks so far: what they took after a warm-up, and what was estimated. A first
/// run loads kernels and chooses algorithms, which can take seconds. But one that keeps to this
/// pace has little of that in it, and need not be repeated.
struct Pace {
  double taken = 0;
  double estimated = 0;

  [[nodiscard]] bool explains(double first_run, double estimate) const {
    constexpr double kSlack = 1.25;
    return first_run * estimated < kSlack * taken * estimate;
  }
};

}  // namespace

void load_kernels(devices::Device& device, const CompiledStep& step) {
  const devices::Arenas arenas =
      allocate_filled(device, scheduler::bottleneck(step.tiled.graph).bytes);
  std::set<std::string> launched;
  for (std::size_t id = 0; id < step.tiled.instances.size(); ++id) {
    if (launched.insert(signature(step.program, step.tiled.instances[id])).second)
      time_once(device, stage(device, step, id, arenas, 0));
  }
  device.release();
}

void measure_tasks(devices::Device& device, const CompiledStep& step, double launch_seconds,
                   std::map<std::string, double>& seconds) {
  constexpr double kLongSeconds = 2e-3;  // Beside such a task, the noise of one timing is small.
  constexpr std::size_t kRuns = 4;
  constexpr std::size_t kPastCaches = std::size_t{256} << 20U;  // More only takes longer to fill.
  const scheduler::TaskGraph& graph = step.tiled.graph;
  const std::size_t largest = scheduler::bottleneck(graph).bytes;
  const std::size_t arena_bytes =
      std::min({step.plan.device_bytes, kRuns * largest, std::max(largest, kPastCaches)});
  const devices::Arenas arenas = allocate_filled(device, arena_bytes);
  auto* cell = reinterpret_cast<float*>(arenas.device);
  const double round_trip = median_of_three(device, [&] {
    device.launch(kernels::Add{cell, cell, cell, 1});
  });

  std::map<std::string, Pace> paces;  // By operator.
  for (std::size_t id = 0; id < graph.tasks.size(); ++id) {
    const auto [entry, is_new] =
        seconds.try_emplace(signature(step.program, step.tiled.instances[id]));
    if (!is_new) continue;
    // Each run has operands of its own, since in a step they are seldom still in a cache.
    const std::size_t bytes = scheduler::footprint(graph, graph.tasks[id]);
    const std::size_t places = std::min(kRuns, arena_bytes / std::max<std::size_t>(bytes, 1));
    std::vector<std::function<void()>> launches;
    const auto stage_until = [&](std::size_t runs) {
      for (std::size_t i = launches.size(); i < std::min(runs, places); ++i) {
        launches.emplace_back(
            stage(device, step, id, arenas,
                  arena_bytes / places / scheduler::kAlignment * scheduler::kAlignment * i));
      }
    };
    const auto time_run = [&](std::size_t run) {
      stage_until(run + 1);
      return time_once(device, launches[run % places]);
    };
    Pace& pace = paces[step.node_of(id).op];
    const double estimate = graph.tasks[id].seconds;
    double taken = time_run(0);
    if (taken < kLongSeconds || !pace.explains(taken, estimate)) {
      if (taken < kLongSeconds) stage_until(kRuns);
      taken = time_run(1);
      if (taken < kLongSeconds) {
        taken = median({taken, time_run(2), time_run(3)});
      } else {
        pace = {pace.taken + taken, pace.estimated + estimate};
      }
    }
    entry->second = std::max(taken - round_trip, 0.0) + launch_seconds;
  }
}

double measure_copies(devices::Device& device, std::size_t bytes) {
  std::memset(device.allocate(bytes, bytes).host, 0, bytes);
  double seconds = 0;
  for (const Stream stream : {Stream::upload, Stream::download})
    seconds = std::max(seconds, median_of_three(device, [&] { device.copy(stream, 0, 0, bytes); }));
  return static_cast<double>(bytes) / seconds;
}

scheduler::Link measure_link(devices::Device& device, std::size_t device_budget,
                             scheduler::Link link, double staged_share) {
  // The host side is larger than any cache, as a plan's is, unless the system pins too little.
  std::size_t host_bytes = std::size_t{192} << 20U;
  std::size_t part = 0;
  devices::Arenas arenas;
  for (;; host_bytes /= 2) {
    part = std::min(device_budget / 5, host_bytes / 16) / scheduler::kAlignment *
           scheduler::kAlignment;
    if (part < kPatternBytes / 64) return link;  // Such short copies show only their latency.
    const auto staged = static_cast<std::size_t>(staged_share * static_cast<double>(host_bytes));
    device.limit_pinning(host_bytes - staged);
    arenas = device.allocate(5 * part, host_bytes);
    if (device.staged_bytes() <= staged) break;
  }
  std::memset(arenas.host, 0, host_bytes);
  for (std::size_t i = 0; i < 5; ++i) device.copy(Stream::upload, i * part, 0, part);

  const std::size_t copies = host_bytes / 2 / part;
  const auto copy = [&] {
    for (std::size_t i = 0; i < copies; ++i) {  // In turns, so both directions meet both parts.
      device.copy(Stream::upload, 0, 2 * i * part, part);
      device.copy(Stream::download, part, (2 * i + 1) * part, part);
    }
  };
  const auto operand = [&](std::size_t i) {
    return reinterpret_cast<float*>(arenas.device + i * part);
  };
  constexpr Index kWidth = 128;
  const Index rows = std::min<Index>(part / sizeof(float) / kWidth, 4096);
  const auto compute = [&](Index products) {
    for (Index i = 0; i < products; ++i) {
      device.launch(kernels::MatMul{operand(2),
                                    false,
                                    operand(2),
                                    false,
                                    operand(3),
                                    rows,
                                    kWidth,
                                    kWidth,
                                    false,
                                    {operand(4), kernels::MatMul::kLeastWorkspace}});
    }
  };
  const double product_seconds = median_of_three(device, [&] { compute(8); }) / 8;
  const double idle_seconds = median_of_three(device, copy);
  const auto products_for = [&](double seconds) {
    return std::llround(std::ceil(seconds / product_seconds));
  };
  const auto together = [&](Index products) {
    return median_of_three(device, [&] {
      copy();
      compute(products);
    });
  };
  const auto bytes = static_cast<double>(copies * part);
  // With one engine the simulator makes the directions take turns, so the speed is of one alone.
  link.bytes_per_second =
      (link.engines < 2 ? 2 : 1) * bytes / together(products_for(idle_seconds / 2));
  const Index many = products_for(3 * idle_seconds);
  const double alone = median_of_three(device, [&] { compute(many); });
  const double slowed = link.engines > 0 ? together(many) : alone;
  link.interference_seconds_per_byte = std::max(slowed - alone, 0.0) / (2 * bytes);
  return link;
}

}  // namespace overspill::execution
