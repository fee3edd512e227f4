#include "training/measured_costs.hpp"

#include <algorithm>

#include "execution/measurement.hpp"
#include "training/cost_cache.hpp"

namespace overspill::training {

std::optional<execution::Machine> measured_machine(const TrainerOptions& options,
                                                   const devices::Selection& selection,
                                                   const execution::CompiledStep& step,
                                                   execution::Machine estimate, bool may_measure) {
  const devices::Description& device = selection.device->description();
  CostCache cache(options.cost_cache, "Overspill " OVERSPILL_VERSION " on " + device.hardware +
                                          ", " + device.speed_key);
  const bool complete =
      cache.link &&
      std::all_of(step.tiled.instances.begin(), step.tiled.instances.end(),
                  [&](const graph::Instance& task) {
                    return cache.task_seconds.contains(execution::signature(step.program, task));
                  });
  if (!complete) {
    if (!may_measure) return std::nullopt;
    // Each measurement has a device of its own, whose memory is free again before the trainer's is
    // taken, and whose copies are not slowed.
    const auto open = [&] {
      return devices::select_device({.precision = options.precision, .device = device.name},
                                    devices::Purpose::train)
          .device;
    };
    if (!cache.link) {
      scheduler::Link usual = execution::reference_machine(selection.is_cuda, device.hardware).link;
      usual.engines = device.copy_engines;
      cache.link = execution::measure_link(*open(), step.plan.device_bytes, usual);
    }
    execution::measure_tasks(*open(), step, estimate.launch_seconds, cache.task_seconds);
    cache.save();
  }
  estimate.name = selection.is_cuda ? device.hardware : "this CPU";
  estimate.link.bytes_per_second = std::min(
      cache.link->bytes_per_second, options.link_bandwidth.value_or(cache.link->bytes_per_second));
  estimate.link.interference_seconds_per_byte = cache.link->interference_seconds_per_byte;
  estimate.measured = std::move(cache.task_seconds);
  return estimate;
}

}  // namespace overspill::training
