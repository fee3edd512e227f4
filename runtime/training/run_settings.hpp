// A run's settings.json: writing it, and taking a later command's defaults from it.
#pragma once

#include "training/job.hpp"
#include "training/json.hpp"

namespace overspill::training {

/// Everything that decides a run's result, and what is needed to use its weights on new data.
Json run_settings(const RunConfig& config, const Job& job);
/// Adds what the trainer has settled.
Json with_machine_settings(Json settings, const Job& job, const Trainer& trainer);

/// The settings of any earlier version, with the keys of this one.
Json upgraded(Json settings);
/// Throws std::invalid_argument if `folder` has none that this release reads.
Json read_settings(const std::filesystem::path& folder);

/// If `--ignore-label` is the run's own, has it mean the class that it meant there.
RunConfig with_ignored_class(RunConfig config, const Json& settings);

/// Under `resume`, adds the flags that the run has stored, but for those that `given` overrides.
RunConfig with_stored_flags(const RunConfig& given, const Notify& notify);

/// Refuses settings under which a checkpoint means something else. Returns a warning for each other
/// change.
std::vector<std::string> compare_settings(const Json& saved, const Json& now);

/// Fills in what `eval` or `predict` was not given, from its `--run`.
RunConfig with_run_defaults(RunConfig config);

}  // namespace overspill::training
