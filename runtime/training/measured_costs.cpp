#include "training/measured_costs.hpp"

#include <algorithm>

#include "execution/measurement.hpp"
#include "training/cost_cache.hpp"

namespace overspill::training {
namespace {

/// Tries a host arena of this size, and returns the new limit on pinning.
std::size_t probe_pinning(devices::Device& device, std::size_t host_bytes, std::size_t known) {
  host_bytes = std::min(host_bytes, devices::available_host_bytes() / 2);
  device.allocate(scheduler::kAlignment, host_bytes);
  const std::size_t staged = device.staged_bytes();
  device.release();
  return staged > 0 ? host_bytes - staged : host_bytes > known ? SIZE_MAX : known;
}

}  // namespace

std::optional<execution::Machine> measured_machine(const TrainerOptions& options,
                                                   const devices::Selection& selection,
                                                   const execution::CompiledStep& step,
                                                   execution::Machine estimate, bool may_measure) {
  const devices::Description& device = selection.device->description();
  CostCache cache(options.cost_cache, "Overspill " OVERSPILL_VERSION " on " + device.hardware +
                                          ", " + device.speed_key);
  const std::size_t host_bytes = step.plan.host_bytes;
  const std::size_t known_limit = cache.pinnable_bytes;
  if (may_measure) cache.pinnable_bytes = probe_pinning(*selection.device, host_bytes, known_limit);
  const auto staged_eighths =
      static_cast<int>(8 - 8 * std::min(cache.pinnable_bytes, host_bytes) / host_bytes);
  const bool complete =
      cache.links.contains(staged_eighths) &&
      std::all_of(step.tiled.instances.begin(), step.tiled.instances.end(),
                  [&](const passes::Instance& task) {
                    return cache.task_seconds.contains(execution::signature(step.program, task));
                  });
  if (!complete) {
    if (!may_measure) return std::nullopt;
    // Each measurement has a device of its own, whose memory is free again before the trainer's is
    // taken, and whose copies are not slowed.
    const auto open = [&] {
      return devices::select_device({.precision = options.precision,
                                     .deterministic = options.deterministic,
                                     .device = device.name},
                                    devices::Purpose::train)
          .device;
    };
    if (!cache.links.contains(staged_eighths)) {
      scheduler::Link usual = execution::reference_machine(device, options.precision).link;
      usual.engines = device.copy_engines;
      cache.links[staged_eighths] =
          execution::measure_link(*open(), step.plan.device_bytes, usual, staged_eighths / 8.0);
    }
    if (cache.task_seconds.size() > CostCache::kMostTasks) cache.task_seconds.clear();
    execution::measure_tasks(*open(), step, estimate.launch_seconds, cache.task_seconds);
  }
  if (!complete || cache.pinnable_bytes != known_limit) cache.save();
  const scheduler::Link& link = cache.links.at(staged_eighths);
  estimate.name = selection.is_cuda ? device.hardware : "this CPU";
  estimate.link.bytes_per_second =
      std::min(link.bytes_per_second, options.link_bandwidth.value_or(link.bytes_per_second));
  estimate.link.interference_seconds_per_byte = link.interference_seconds_per_byte;
  estimate.measured = std::move(cache.task_seconds);
  return estimate;
}

}  // namespace overspill::training
