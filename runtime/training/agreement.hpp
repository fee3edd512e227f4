// What ranks settle among themselves on the host. Each of these is an exchange.
#pragma once

#include <functional>

#include "devices/team.hpp"
#include "execution/compiler.hpp"
#include "training/job.hpp"
#include "training/json.hpp"

namespace overspill::training {

/// Throws std::invalid_argument, naming a rank and a setting, unless all ranks have the same
/// release, `settings` and content in the file `weights`. Paths may differ. It does nothing without
/// ranks.
void require_same_job(const Job& job, Json settings, const std::filesystem::path& weights);

/// Runs `work`. If it throws on any rank, all throw the lowest one's error, and can go on together.
/// Without a team it only runs it.
void fail_together(devices::Team* team, const std::function<void()>& work);

/// What a rank brings to a step.
struct Contribution {
  ir::Index samples = 0;  ///< Zero if it is idle.
  double label_weight = 0;
};

struct JointStep {
  ops::Share share;
  double label_weight = 0;  ///< Of all ranks.
};

/// Comes before each step. Throws std::invalid_argument if the ranks' plans would issue different
/// collectives, or if their `inputs` differ.
JointStep agree_on_step(devices::Team& team, const execution::CompiledStep& step,
                        const ops::StepInputs& inputs, const Contribution& own);

}  // namespace overspill::training
