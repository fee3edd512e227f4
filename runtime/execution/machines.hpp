#pragma once

#include <cstddef>
#include <map>
#include <string>

#include "devices/device.hpp"
#include "overspill/plan.hpp"
#include "scheduler/task_graph.hpp"

namespace overspill::execution {

/// What joins the ranks, as a ring.
struct Fabric {
  int ranks = 1;
  double bytes_per_second = 0;  ///< Of its slowest hop.
  double start_seconds = 0;
  double hop_seconds = 0;

  [[nodiscard]] double seconds(const scheduler::Collective& collective) const;
};

/// What tasks and copies cost. A task that has not been measured takes its launch, plus the longer
/// of its arithmetic and its memory traffic: a roofline.
struct Machine {
  std::string name;
  double flops_per_second = 0;
  double bytes_per_second = 0;
  double launch_seconds = 0;  ///< Without it, tiny tiles would look free.
  scheduler::Link link;
  std::size_t memory_bytes = 0;            ///< A named card's, or else zero.
  std::map<std::string, double> measured;  ///< Seconds, by a task's signature.
  /// Of products in the plan's 16-bit format. Zero if they are computed as floats.
  double narrow_flops_per_second = 0;
  Precision recommended = Precision::fp32;
  Fabric fabric;
};

/// The same as one of several ranks, which share their host. docs/ranks.md gives the assumptions.
Machine among_ranks(Machine machine, int ranks, bool are_cards);

/// A card that `--machine` names, or a JSON file. Throws std::invalid_argument if it is neither.
Machine named_machine(const std::string& name, Precision precision);

/// Fixed estimates for a device: a named card's own, or else those that follow from its attributes.
/// The tile is chosen with these, so that runs repeat.
Machine reference_machine(const devices::Description& device, Precision precision);

}  // namespace overspill::execution
