#include "training/card_room.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "execution/measurement.hpp"

namespace overspill::training {

std::shared_ptr<StepPlans> plan_beside_kernels(const Model& model, const TrainerOptions& options,
                                               devices::Selection& selection, Timing timing) {
  constexpr std::size_t kAmpleBytes = std::size_t{2} << 30U;    // More than any kernels take.
  constexpr std::size_t kMarginBytes = std::size_t{64} << 20U;  // For events, and for rounding.
  devices::Device& device = *selection.device;
  for (;;) {
    auto plans = std::make_shared<StepPlans>(model, options, selection, timing);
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
