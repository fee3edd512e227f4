#include "execution/executor.hpp"

#include <stdexcept>
#include <utility>

namespace overspill::execution {
namespace {

using devices::Stream;
using scheduler::Queue;

Stream stream_of(Queue queue) {
  if (queue == Queue::compute) return Stream::compute;
  return queue == Queue::upload ? Stream::upload : Stream::download;
}

/// Lends an event to each awaited instruction until its last wait is queued.
class EventPool {
 public:
  explicit EventPool(const scheduler::Plan& plan)
      : waits_left_(plan.instructions.size()), event_of_(plan.instructions.size()) {
    for (const auto& instruction : plan.instructions) {
      for (const std::uint32_t earlier : instruction.waits) ++waits_left_[earlier];
    }
  }

  [[nodiscard]] bool is_awaited(std::size_t instruction) const {
    return waits_left_[instruction] > 0;
  }
  std::size_t for_record(std::size_t instruction) {
    if (spare_.empty()) spare_.push_back(count_++);
    event_of_[instruction] = spare_.back();
    spare_.pop_back();
    return event_of_[instruction];
  }
  std::size_t for_wait(std::size_t instruction) {
    if (--waits_left_[instruction] == 0) spare_.push_back(event_of_[instruction]);
    return event_of_[instruction];
  }

 private:
  std::vector<std::uint32_t> waits_left_;
  std::vector<std::size_t> event_of_;
  std::vector<std::size_t> spare_;
  std::size_t count_ = 0;
};

}  // namespace

Executor::Executor(devices::Device& device, std::size_t device_bytes, std::size_t host_bytes)
    : device_(device), arenas_(device.allocate(device_bytes, host_bytes)) {}

void Executor::reallocate(std::size_t device_bytes, std::size_t host_bytes) {
  broken_ = true;
  arenas_ = device_.allocate(device_bytes, host_bytes);
  broken_ = false;
}

template <class Issue>
void Executor::issue(const Happening& happening, const Issue& work) {
  if (recorder_ == nullptr) return work();
  recorder_->time(stream_of(happening.queue), happening, work);
}

void Executor::run(const CompiledStep& step, const ops::StepInputs& inputs, const Feed& feed,
                   Recorder* recorder) {
  require_whole_state();
  if (recorder != nullptr) recorder->begin_step(step, inputs.number);
  if (active_ != &step) bring_state_home();
  broken_ = true;
  recorder_ = recorder;
  if (std::exchange(active_, &step) != &step) move_residents(Queue::upload);
  if (!step.plan.carried.empty() && !(carried_ready_ && feed.announced)) {
    upload_carried(feed.shift, carried_in_spare_);
    device_.synchronize();
  }
  EventPool events(step.plan);
  for (std::uint32_t id = 0; id < step.plan.instructions.size(); ++id) {
    const scheduler::Instruction& instruction = step.plan.instructions[id];
    const Stream stream = stream_of(instruction.queue);
    for (const std::uint32_t earlier : instruction.waits)
      device_.wait(stream, events.for_wait(earlier));
    issue({instruction.queue, instruction.subject, id}, [&] {
      if (stream == Stream::compute) return launch(step, instruction, inputs);
      const scheduler::Value& value = step.tiled.graph.values[instruction.subject];
      const std::size_t shift = value.role == scheduler::Role::input ? feed.shift : 0;
      device_.copy(stream, instruction.device_offsets[0], instruction.host_offset + shift,
                   value.bytes);
    });
    if (events.is_awaited(id)) device_.record(stream, events.for_record(id));
  }
  const double issued = recorder != nullptr ? devices::clock_seconds() : 0;
  const std::optional<std::size_t> next =
      feed.next && !step.plan.carried.empty() ? feed.next() : std::nullopt;
  if (recorder != nullptr) recorder->waited_for_data(issued);
  carried_ready_ = next.has_value();
  if (next) upload_carried(*next, carried_in_spare_ = !carried_in_spare_);
  device_.synchronize();
  if (recorder != nullptr) recorder->end_step();
  recorder_ = nullptr;
  broken_ = false;
}

void Executor::copy_home(Queue queue, scheduler::ValueId id, std::size_t device_offset,
                         std::size_t shift) {
  const scheduler::Value& value = active_->tiled.graph.values[id];
  issue({queue, id}, [&] {
    device_.copy(stream_of(queue), device_offset, value.host_offset + shift, value.bytes);
  });
}

void Executor::upload_carried(std::size_t shift, bool into_spare) {
  for (const scheduler::Carried& carried : active_->plan.carried) {
    copy_home(Queue::upload, carried.value,
              into_spare ? carried.spare_offset : carried.device_offset, shift);
  }
}

void Executor::require_whole_state() const {
  if (broken_) throw std::runtime_error("an earlier step failed part-way, so the weights are lost");
}

void Executor::bring_state_home() {
  require_whole_state();
  if (active_ != nullptr) move_residents(Queue::download);
  active_ = nullptr;
  carried_ready_ = false;
}

void Executor::move_residents(Queue direction) {
  for (const scheduler::Resident& resident : active_->plan.residents)
    copy_home(direction, resident.value, resident.device_offset);
  device_.synchronize();
}

void Executor::launch(const CompiledStep& step, const scheduler::Instruction& instruction,
                      const ops::StepInputs& inputs) {
  addresses_.clear();
  for (std::size_t offset : instruction.device_offsets) {
    for (const scheduler::Carried& carried : step.plan.carried) {
      if (carried_in_spare_ && offset == carried.device_offset) offset = carried.spare_offset;
    }
    addresses_.push_back(arenas_.device + offset);
  }
  const auto scratch =
      static_cast<Index>(step.tiled.graph.tasks[instruction.subject].workspace_bytes);
  step.launch(instruction.subject, device_, inputs, addresses_,
              {scratch > 0 ? addresses_.back() : nullptr, scratch});
}

}  // namespace overspill::execution
