#pragma once

#include <optional>

#include "devices/selection.hpp"
#include "execution/compiler.hpp"

namespace overspill::training {

/// `estimate`, with the measured costs of the selected device for the link and for all of a step's
/// tasks. What the options' cache lacks is measured and added if `may_measure`; otherwise the
/// result is empty.
std::optional<execution::Machine> measured_machine(const TrainerOptions& options,
                                                   const devices::Selection& selection,
                                                   const execution::CompiledStep& step,
                                                   execution::Machine estimate, bool may_measure);

}  // namespace overspill::training
