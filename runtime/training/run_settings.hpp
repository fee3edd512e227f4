// A run's settings.json: writing it, and taking a later command's defaults from it.
#pragma once

#include "job.hpp"
#include "json.hpp"
#include "words.hpp"

namespace overspill::cli {

/// Everything that decides a run's result, and what is needed to use its weights on new data.
Json recipe_settings(const Arguments& arguments, const Job& job);
/// Adds what the trainer has settled.
Json with_machine_settings(Json settings, const Job& job, const Trainer& trainer);

/// The settings of any earlier version, with the keys of this one.
Json upgraded(Json settings);
/// Throws std::invalid_argument if `folder` has none that this release reads.
Json read_settings(const std::filesystem::path& folder);

/// If `--ignore-label` is the run's own, has it mean the class that it meant there.
void keep_ignored_class(Arguments& arguments, const Json& settings);

/// Under `--resume`, inserts the run's earlier flags after the `command_words`, unless `words` have
/// them.
void add_resumed_flags(Words& words, std::size_t command_words);

/// Refuses settings under which a checkpoint means something else. Returns a warning for each other
/// change.
std::vector<std::string> compare_settings(const Json& saved, const Json& now);

/// Fills in what `eval` or `predict` was not given, from its `--run`.
Arguments with_run_defaults(Arguments arguments);

}  // namespace overspill::cli
