#include "training/card_room.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "execution/measurement.hpp"

namespace overspill::training {

void prepare_convolutions(devices::Device& device, const StepPlans& plans) {
  kernels::Rehearsal rehearsal([&](const kernels::Convolve& call) { device.prepare(call); });
  for (const execution::CompiledStep* step : plans.all_steps()) {
    std::set<std::tuple<std::size_t, Index, bool>> seen;
    for (std::size_t id = 0; id < step->tiled.instances.size(); ++id) {
      const passes::Instance& own = step->tiled.instances[id];
      const ir::Node& node = step->node_of(id);
      // After the first tile a weight gradient adds to its result, which is another call.
      if (!node.op.starts_with("conv2d") ||
          !seen.emplace(own.node, own.samples, own.first_sample > 0).second)
        continue;
      const std::vector<std::byte*> nowhere(node.operands().size());
      step->launch(id, rehearsal, {}, nowhere,
                   {nullptr, static_cast<Index>(step->tiled.graph.tasks[id].workspace_bytes)});
    }
  }
}

std::shared_ptr<StepPlans> plan_beside_kernels(const Model& model, const TrainerOptions& options,
                                               devices::Selection& selection, Timing timing) {
  constexpr std::size_t kAmpleBytes = std::size_t{2} << 30U;    // More than any kernels take.
  constexpr std::size_t kMarginBytes = std::size_t{64} << 20U;  // For events, and for rounding.
  devices::Device& device = *selection.device;
  for (;;) {
    auto plans = std::make_shared<StepPlans>(model, options, selection, timing);
    prepare_convolutions(device, *plans);
    const std::size_t arena = plans->arenas().device_bytes;
    if (device.free_bytes().value_or(SIZE_MAX) >= arena + kAmpleBytes) return plans;
    for (const execution::CompiledStep* step : plans->all_steps())
      execution::load_kernels(device, *step);
    const std::size_t free = device.free_bytes().value();
    const std::size_t room = free - std::min(free, kMarginBytes);
    selection.device_budget = std::min(selection.device_budget, room);
    if (arena <= room) return plans;
    selection.budget_is_all_there_is = true;
    selection.notes.push_back(
        fmt::format("with the model's kernels loaded, the card has only {} to spare, so that is "
                    "the budget",
                    format_bytes(room)));
  }
}

}  // namespace overspill::training
