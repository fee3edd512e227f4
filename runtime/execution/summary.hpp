#pragma once

#include "execution/compiler.hpp"

namespace overspill::execution {

/// `target` is the one that the user asked for, before a tile was chosen.
PlanSummary summarize(const CompiledStep& step, const Target& target);

}  // namespace overspill::execution
