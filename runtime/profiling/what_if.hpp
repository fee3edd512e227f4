// What other plans would do: the only part of a profile that rests on predictions.
#pragma once

#include "profiling/findings.hpp"

namespace overspill::profiling {

/// `target` is what the user asked for, with the costs that `step` was scheduled on.
std::string advise(const ProfileSummary& summary, const PlanSummary& plan,
                   const execution::CompiledStep& step, const execution::Target& target);

/// Budgets around the one in use, on estimated costs, since few tiles have measured ones.
std::vector<BudgetPoint> slowdown_by_budget(const PlanSummary& plan,
                                            const execution::CompiledStep& step,
                                            execution::Target target);

}  // namespace overspill::profiling
