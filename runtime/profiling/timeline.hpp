// What happened on the streams, in seconds from the start of the first step.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "execution/recorder.hpp"

namespace overspill::profiling {

using devices::Span;
using scheduler::Queue;

/// A kernel or a tensor, whatever its tile.
struct Label {
  std::string name;
  std::string layer;
};

struct Slice {
  Queue queue = Queue::compute;
  Span ran;
  std::size_t label = 0;
  bool recomputed = false;
  std::size_t bytes = 0;  ///< Of a copy, or what this rank gives to a collective.
  /// For a task, the copy that it could not start without. For a copy, what next reads its data.
  std::optional<std::size_t> partner;
  Span issued;
  std::int64_t first_sample = 0;  ///< Of its tile.
  ir::Slab slab;
};

struct Step {
  std::int64_t number = 0;
  Span span;
  std::size_t first_slice = 0;
  std::size_t end_slice = 0;
};

/// The bytes in use from a moment on.
struct MemoryUse {
  double seconds = 0;
  std::size_t device_bytes = 0;
  std::size_t host_bytes = 0;
};

struct Timeline {
  std::vector<Label> labels;
  std::vector<Slice> slices;  ///< In the order of issue, which is each stream's order in time.
  std::vector<Step> steps;
  std::vector<Span> data_waits;
  std::vector<MemoryUse> memory;
};

Timeline make_timeline(const std::vector<execution::RecordedStep>& steps);

/// Appends one step's changes, with `origin` taken from their times.
void add_memory_use(std::vector<MemoryUse>& memory, const execution::RecordedStep& recorded,
                    double origin);

}  // namespace overspill::profiling
