// Times tasks and copies on a real device. Each function takes one that has no arenas yet, and
// allocates no more than the plan's budget on it.
#pragma once

#include <map>
#include <string>

#include "devices/device.hpp"
#include "execution/compiler.hpp"

namespace overspill::execution {

/// Runs each kind of task in `step` once, so that its kernels take their memory. Leaves no arenas.
void load_kernels(devices::Device& device, const CompiledStep& step);

/// Adds the seconds of each kind of task in `step` that `seconds` lacks, by signature.
void measure_tasks(devices::Device& device, const CompiledStep& step, double launch_seconds,
                   std::map<std::string, double>& seconds);

/// Bytes a second in the slower direction, with nothing else running.
double measure_copies(devices::Device& device, std::size_t bytes);

/// Both directions at once, with kernels running beside them, and with `staged_share` of the host
/// memory left unpinned. Keeps the latency and engines of `link`.
scheduler::Link measure_link(devices::Device& device, std::size_t device_budget,
                             scheduler::Link link, double staged_share);

}  // namespace overspill::execution
