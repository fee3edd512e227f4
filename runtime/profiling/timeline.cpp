#include "profiling/timeline.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace overspill::profiling {
namespace {

using execution::CompiledStep;
using execution::Happening;
using scheduler::Role;

class Builder {
 public:
  explicit Builder(double origin) : origin_(origin) {}

  void add(const execution::RecordedStep& recorded) {
    if (std::exchange(step_, recorded.step) != recorded.step) name_values();
    timeline_.steps.push_back({recorded.number, shifted(recorded.span), timeline_.slices.size()});
    slice_of_.assign(step_->plan.instructions.size(), 0);
    next_task_ = 0;
    for (const Happening& happening : recorded.happenings) {
      if (happening.instruction) slice_of_[*happening.instruction] = timeline_.slices.size();
      Slice slice = scheduler::runs_tasks(happening.queue) ? task(happening) : copy(happening);
      slice.ran = shifted(happening.ran);
      slice.issued = shifted(happening.issued);
      timeline_.slices.push_back(slice);
    }
    timeline_.steps.back().end_slice = timeline_.slices.size();
    for (const Span& wait : recorded.data_waits) timeline_.data_waits.push_back(shifted(wait));
    add_memory_use(timeline_.memory, recorded, origin_);
  }

  Timeline finish() && { return std::move(timeline_); }

 private:
  struct Tensor {
    std::optional<std::size_t> label;
    std::int64_t first_sample = 0;
    ir::Slab slab;
    std::optional<std::size_t> download;  ///< One that no upload has brought back yet.
  };

  [[nodiscard]] Span shifted(Span span) const { return {span.begin - origin_, span.end - origin_}; }

  std::size_t label(const std::string& name, const std::string& layer) {
    const auto [entry, is_new] = labels_.try_emplace({name, layer}, labels_.size());
    if (is_new) timeline_.labels.push_back({name, layer});
    return entry->second;
  }

  /// A value is named after the first task that touches it.
  void name_values() {
    const scheduler::TaskGraph& graph = step_->tiled.graph;
    tensors_.assign(graph.values.size(), {});
    unread_.clear();
    for (std::size_t id = 0; id < graph.tasks.size(); ++id) {
      const passes::Instance& instance = step_->tiled.instances[id];
      const ir::Node& node = instance.in(step_->program).node;
      for (const scheduler::ValueId value : graph.tasks[id].operands()) {
        if (tensors_[value].label) continue;
        const Role role = graph.values[value].role;
        std::string name = "result of " + node.op;
        if (role == Role::input) name = "batch";
        if (role == Role::output) name = node.is_forward ? "output" : "loss";
        if (role == Role::returned) name = "gradient of an output";
        if (role == Role::state) name = node.op == "update" ? "optimiser state" : "weights";
        tensors_[value] = {label(name, node.layer), instance.first_sample, node.slab};
      }
    }
  }

  Slice task(const Happening& happening) {
    const passes::Instance& instance = step_->tiled.instances[happening.subject];
    const ir::Node& node = instance.in(step_->program).node;
    const auto& collective = step_->tiled.graph.tasks[happening.subject].collective;
    Slice slice{.queue = happening.queue,
                .label = label(node.op, node.layer),
                .recomputed = happening.subject != next_task_,
                .bytes = collective ? collective->bytes : 0,
                .first_sample = instance.first_sample,
                .slab = node.slab};
    if (!slice.recomputed) ++next_task_;
    const auto await = [&](std::size_t copy) {
      if (scheduler::runs_tasks(timeline_.slices[copy].queue)) return;
      if (!slice.partner ||
          timeline_.slices[copy].ran.end > timeline_.slices[*slice.partner].ran.end)
        slice.partner = copy;
    };
    const scheduler::Instruction& instruction =
        step_->plan.instructions[happening.instruction.value()];
    for (const std::uint32_t earlier : instruction.waits) await(slice_of_[earlier]);
    for (const std::size_t offset : instruction.device_offsets) {
      const auto upload = unread_.extract(offset);
      if (upload.empty()) continue;
      await(upload.mapped());
      timeline_.slices[upload.mapped()].partner = timeline_.slices.size();
    }
    return slice;
  }

  /// Where instructions look for a value that has been uploaded.
  [[nodiscard]] std::size_t offset_of(const Happening& upload) const {
    const scheduler::Plan& plan = step_->plan;
    if (upload.instruction) return plan.instructions[*upload.instruction].device_offsets[0];
    const auto is_it = [&](const auto& lasting) { return lasting.value == upload.subject; };
    const auto carried = std::find_if(plan.carried.begin(), plan.carried.end(), is_it);
    if (carried != plan.carried.end()) return carried->device_offset;
    return std::find_if(plan.residents.begin(), plan.residents.end(), is_it)->device_offset;
  }

  Slice copy(const Happening& happening) {
    Tensor& tensor = tensors_[happening.subject];
    const std::size_t own = timeline_.slices.size();
    if (happening.queue == Queue::download) {
      tensor.download = own;
    } else {
      unread_[offset_of(happening)] = own;
      if (tensor.download)
        timeline_.slices[*std::exchange(tensor.download, std::nullopt)].partner = own;
    }
    return {.queue = happening.queue,
            .label = tensor.label.value(),
            .bytes = step_->tiled.graph.values[happening.subject].bytes,
            .first_sample = tensor.first_sample,
            .slab = tensor.slab};
  }

  double origin_;
  Timeline timeline_;
  std::map<std::pair<std::string, std::string>, std::size_t> labels_;
  const CompiledStep* step_ = nullptr;
  std::vector<Tensor> tensors_;                ///< By value.
  std::vector<std::size_t> slice_of_;          ///< By instruction.
  std::map<std::size_t, std::size_t> unread_;  ///< The slices of uploads, by device offset.
  scheduler::TaskId next_task_ = 0;
};

}  // namespace

Timeline make_timeline(const std::vector<execution::RecordedStep>& steps) {
  Builder builder(steps.front().span.begin);
  for (const execution::RecordedStep& step : steps) builder.add(step);
  return std::move(builder).finish();
}

}  // namespace overspill::profiling
