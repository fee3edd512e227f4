#pragma once

#include <functional>
#include <optional>

#include "devices/device.hpp"
#include "execution/event_pool.hpp"
#include "execution/recorder.hpp"

namespace overspill::execution {

/// Replays plans on a device's streams. It decides nothing and allocates no tensor.
class Executor {
 public:
  /// Allocates the arenas. All lasting state starts in its host slots.
  Executor(devices::Device& device, std::size_t device_bytes, std::size_t host_bytes);

  [[nodiscard]] std::byte* host() const { return arenas_.host; }

  /// Replaces the arenas, and loses what they hold. If that fails, nothing runs until it succeeds.
  void reallocate(std::size_t device_bytes, std::size_t host_bytes);

  /// Where a step's batch lies, as bytes after the input slots.
  struct Feed {
    std::size_t shift = 0;
    /// Whether this is the batch that the last run's `next` announced, unchanged.
    bool announced = false;
    /// Called once the step is queued. It may wait for the next batch, and returns its shift if
    /// that batch will run on the same plan, so that its upload can start during this step.
    std::function<std::optional<std::size_t>()> next;
  };

  /// Runs one step to its end or to the yield for its loss, where it pauses. `step` must outlive
  /// the next call of `run` or `bring_state_home`.
  void run(const CompiledStep& step, ops::StepInputs inputs, Feed feed,
           Recorder* recorder = nullptr);
  /// While it is, what the yield hands over is in its slots, and some copies may still be running.
  [[nodiscard]] bool is_paused() const { return paused_.has_value(); }
  /// Goes on as `run` does, once the slots of what the yield takes back have been written.
  void resume();
  /// Drops a paused step, if there is one. State that it has not changed yet stays as it was, and
  /// state that it handed over stays as it was handed over.
  void abandon();
  /// Throws std::invalid_argument if a step is paused.
  void require_not_paused() const;

  /// Makes the host slots the only home of all state, so that it can be read or changed there.
  void bring_state_home();

 private:
  /// A run of the active step.
  struct Replay {
    ops::StepInputs inputs;
    Feed feed;
    EventPool events;
    std::uint32_t next = 0;  ///< The first instruction that has not been issued.
  };

  void require_whole_state() const;
  void play(Replay replay);
  void finish(const Feed& feed);
  void drop_step();
  void run_on_host(std::size_t id);
  template <class Issue>
  void issue(const Happening& happening, const Issue& work);
  /// A copy between a value's host slot and its lasting place on the device.
  void copy_home(scheduler::Queue queue, scheduler::ValueId id, std::size_t device_offset,
                 std::size_t shift = 0);
  void upload_carried(std::size_t shift, bool into_spare);
  void move_residents(scheduler::Queue direction);
  void exchange(const scheduler::Instruction& instruction);
  void launch(const CompiledStep& step, const scheduler::Instruction& instruction,
              const ops::StepInputs& inputs);

  devices::Device& device_;
  devices::Arenas arenas_;
  const CompiledStep* active_ = nullptr;  ///< The step whose residents are on the device.
  bool broken_ = false;            ///< A step failed part-way, so the state is that of no step.
  bool carried_ready_ = false;     ///< The active step's carried inputs hold the announced batch.
  bool carried_in_spare_ = false;  ///< Which of their two blocks is the current one.
  std::optional<Replay> paused_;
  std::vector<std::byte*> addresses_;
  Recorder* recorder_ = nullptr;  ///< Of the step that is running.
};

}  // namespace overspill::execution
