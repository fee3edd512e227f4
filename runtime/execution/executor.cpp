#include "execution/executor.hpp"

#include "overspill/import.hpp"

#include <array>
#include <stdexcept>
#include <utility>

namespace overspill::execution {
namespace {

using devices::Stream;
using scheduler::Queue;

Stream stream_of(Queue queue) {
  constexpr std::array kStreams{Stream::compute, Stream::upload, Stream::download,
                                Stream::collective};
  return kStreams.at(static_cast<std::size_t>(queue));
}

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

void Executor::run(const CompiledStep& step, ops::StepInputs inputs, Feed feed,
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
  play({std::move(inputs), std::move(feed), EventPool(step.plan)});
}

void Executor::resume() {
  if (!paused_) throw std::logic_error("no step is paused");
  broken_ = true;
  Replay replay = std::move(*paused_);
  paused_.reset();
  play(std::move(replay));
}

void Executor::abandon() {
  if (!paused_) return;
  broken_ = true;
  paused_.reset();
  drop_step();
  broken_ = false;
}

void Executor::drop_step() {
  carried_ready_ = false;
  device_.synchronize();
  if (recorder_ != nullptr) std::exchange(recorder_, nullptr)->drop_step();
}

void Executor::run_on_host(std::size_t id) {
  const passes::Instance& instance = active_->tiled.instances[id];
  const ops::NodeView n = instance.in(active_->program);
  const scheduler::Yield& yield = active_->tiled.graph.tasks[id].yield.value();
  const auto slot = [&](scheduler::ValueId value) {
    const scheduler::Value& own = active_->tiled.graph.values[value];
    return std::span(arenas_.host + own.host_offset, own.bytes);
  };
  HostTask task{n.size("task", 0), instance.samples, n.node.op != "host"};
  for (const scheduler::ValueId value : yield.handed) task.inputs.emplace_back(slot(value));
  task.outputs.resize(task.is_gradient ? task.inputs.size() - 1 : 1);
  for (std::size_t i = 0; i < yield.returned.size(); ++i)
    task.outputs[task.is_gradient ? n.sizes("differentiable", 0)[i] : 0] = slot(yield.returned[i]);
  try {
    n.graph.host_function(task);
  } catch (...) {
    drop_step();
    broken_ = !n.node.is_forward && !n.graph.caller_owns_weights();  // Updates may have begun.
    throw;
  }
}

void Executor::play(Replay replay) {
  const CompiledStep& step = *active_;
  EventPool& events = replay.events;
  while (replay.next < step.plan.instructions.size()) {
    const std::uint32_t id = replay.next++;
    const scheduler::Instruction& instruction = step.plan.instructions[id];
    const Stream stream = stream_of(instruction.queue);
    for (const std::uint32_t earlier : instruction.waits)
      device_.wait(stream, events.for_wait(earlier));
    issue({instruction.queue, instruction.subject, id}, [&] {
      if (stream == Stream::compute) return launch(step, instruction, replay.inputs);
      if (stream == Stream::collective) return exchange(instruction);
      const scheduler::Value& value = step.tiled.graph.values[instruction.subject];
      const std::size_t shift = value.role == scheduler::Role::input ? replay.feed.shift : 0;
      device_.copy(stream, instruction.device_offsets[0], instruction.host_offset + shift,
                   value.bytes);
    });
    const bool yields =
        stream == Stream::compute && step.tiled.graph.tasks[instruction.subject].yield;
    if (yields) events.expect_wait(id);
    if (events.is_awaited(id)) device_.record(stream, events.for_record(id));
    if (!yields) continue;
    device_.wait_on_host(events.for_wait(id));
    if (ops::is_host_task(step.node_of(instruction.subject))) {
      run_on_host(instruction.subject);
      continue;
    }
    paused_ = std::move(replay);
    broken_ = false;
    return;
  }
  finish(replay.feed);
}

void Executor::finish(const Feed& feed) {
  const double issued = recorder_ != nullptr ? devices::clock_seconds() : 0;
  const std::optional<std::size_t> next =
      feed.next && !active_->plan.carried.empty() ? feed.next() : std::nullopt;
  if (recorder_ != nullptr) recorder_->waited_for_data(issued);
  carried_ready_ = next.has_value();
  if (next) upload_carried(*next, carried_in_spare_ = !carried_in_spare_);
  device_.synchronize();
  if (recorder_ != nullptr) std::exchange(recorder_, nullptr)->end_step();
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

void Executor::require_not_paused() const {
  if (paused_)
    throw std::invalid_argument("that cannot be done inside a step, while its loss is computed");
}

void Executor::require_whole_state() const {
  require_not_paused();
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

void Executor::exchange(const scheduler::Instruction& instruction) {
  const scheduler::Collective& own =
      active_->tiled.graph.tasks[instruction.subject].collective.value();
  device_.exchange({own.kind == scheduler::Collective::Kind::all_reduce,
                    arenas_.device + instruction.device_offsets[0],
                    arenas_.device + instruction.device_offsets[1], own.bytes});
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
