#pragma once

#include <functional>

#include "prepare/sources.hpp"

namespace overspill::io {

/// What reading one source left to be done, or to be told.
struct Reading {
  std::function<void()> write;
  std::vector<SkippedFile> skipped;
  std::vector<std::string> warnings;

  /// Runs `read`, and notes `path` as skipped if it throws std::invalid_argument.
  void attempt(const std::filesystem::path& path, const std::function<void()>& read);
};

/// Calls `read` on the sources in parallel, with a few in flight, and then each one's `write` in
/// order.
void run_pipeline(const std::vector<Source>& sources, const Preparation& options,
                  PreparedData& outcome, const std::function<void(const Source&, Reading&)>& read);

/// Throws std::runtime_error if the caller asks to stop.
void report_progress(const Preparation& options, std::int64_t done, std::int64_t total);

}  // namespace overspill::io
