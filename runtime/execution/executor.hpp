#pragma once

#include "devices/device.hpp"
#include "execution/compiler.hpp"

namespace overspill::execution {

/// Replays plans on a device's three streams. It decides nothing and allocates no tensor.
class Executor {
 public:
  /// Allocates the arenas. All lasting state starts in its host slots.
  Executor(devices::Device& device, std::size_t device_bytes, std::size_t host_bytes);

  [[nodiscard]] std::byte* host() const { return arenas_.host; }

  /// Runs one step to its end, reading inputs `input_shift` bytes after their slots. `step` must
  /// outlive the next call of `run` or `bring_state_home`.
  void run(const CompiledStep& step, const graph::StepInputs& inputs, std::size_t input_shift);

  /// Makes the host slots the only home of all state, so that it can be read or changed there.
  void bring_state_home();

 private:
  void require_whole_state() const;
  void move_residents(devices::Stream direction);
  void launch(const CompiledStep& step, const scheduler::Instruction& instruction,
              const graph::StepInputs& inputs);

  devices::Device& device_;
  devices::Arenas arenas_;
  const CompiledStep* active_ = nullptr;  ///< The step whose residents are on the device.
  bool broken_ = false;  ///< A step failed part-way, so the state is that of no step.
  std::vector<std::byte*> addresses_;
};

}  // namespace overspill::execution
