#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "scheduler/plan.hpp"

namespace overspill::scheduler {

enum class Strategy : std::uint8_t {
  automatic,  ///< Whichever mix simulates fastest.
  offload,    ///< Never recomputes.
  recompute,  ///< Copies only what recomputation cannot bring back in reasonable time.
};

struct Request {
  std::size_t device_bytes = std::numeric_limits<std::size_t>::max();
  std::size_t host_bytes = std::numeric_limits<std::size_t>::max();
  Link link;
  Strategy strategy = Strategy::automatic;
};

/// The verified plan that keeps everything on the device and recomputes nothing.
Plan plan_in_core(const TaskGraph& graph, const Link& link);

/// Whether that plan keeps to the device budget.
bool fits_in_core(const TaskGraph& graph, const Request& request);

/// A verified plan within the device budget, which must be at least `bottleneck(graph).bytes`.
/// If no plan found fits the host budget too, this is the one that comes nearest: the caller must
/// check `host_bytes`. The result depends on the arguments alone.
Plan make_plan(const TaskGraph& graph, const Request& request);

/// About how long a step of `make_plan(graph, request)` would take, found without packing it.
double estimate_seconds(const TaskGraph& graph, const Request& request);

}  // namespace overspill::scheduler
