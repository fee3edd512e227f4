#pragma once

#include <optional>
#include <vector>

#include "devices/device.hpp"
#include "execution/compiler.hpp"

namespace overspill::execution {

using devices::Span;

/// One task or copy, as it happened.
struct Happening {
  scheduler::Queue queue = scheduler::Queue::compute;
  std::uint32_t subject = 0;
  std::optional<std::uint32_t> instruction;  ///< Empty for a copy that the plan does not list.
  Span issued;                               ///< On the host.
  Span ran;
};

struct RecordedStep {
  const CompiledStep* step = nullptr;
  std::int64_t number = 0;
  Span span;                     ///< From the end of the step before.
  std::vector<Span> data_waits;  ///< The host's, during which the device may still be busy.
  std::vector<Happening> happenings;
};

/// Takes down what an executor does in some steps.
class Recorder {
 public:
  Recorder(devices::Device& device, std::size_t steps) : device_(device), wanted_(steps) {}

  [[nodiscard]] bool is_full() const { return steps_.size() >= wanted_; }
  [[nodiscard]] const std::vector<RecordedStep>& steps() const { return steps_; }
  /// Leaves the time so far out of the next step.
  void skip() { mark_ = devices::clock_seconds(); }

  void begin_step(const CompiledStep& step, std::int64_t number) {
    current_ = {&step, number, {mark_}, {{mark_, devices::clock_seconds()}}};
    current_.happenings.reserve(step.plan.instructions.size() + step.plan.carried.size());
  }

  /// `issue` must queue that work, and nothing else.
  template <class Issue>
  void time(devices::Stream stream, Happening happening, const Issue& issue) {
    happening.issued.begin = devices::clock_seconds();
    device_.begin_span(stream, label(happening));
    issue();
    device_.end_span(stream);
    happening.issued.end = devices::clock_seconds();
    current_.happenings.push_back(happening);
  }

  void waited_for_data(double since) {
    current_.data_waits.push_back({since, devices::clock_seconds()});
  }

  /// Forgets the step that was begun. The streams must be idle.
  void drop_step() {
    device_.take_spans();
    skip();
  }

  /// The streams must be idle.
  void end_step() {
    const std::vector<Span> spans = device_.take_spans();
    for (std::size_t i = 0; i < spans.size(); ++i) current_.happenings[i].ran = spans[i];
    skip();
    current_.span.end = mark_;
    steps_.push_back(std::move(current_));
  }

 private:
  [[nodiscard]] std::string label(const Happening& happening) const {
    if (happening.queue == scheduler::Queue::upload) return "upload";
    if (happening.queue == scheduler::Queue::download) return "download";
    const ir::Node& node = current_.step->node_of(happening.subject);
    return node.layer + ": " + node.op;
  }

  devices::Device& device_;
  std::size_t wanted_;
  double mark_ = devices::clock_seconds();
  RecordedStep current_;
  std::vector<RecordedStep> steps_;
};

}  // namespace overspill::execution
