#include "prepare/pipeline.hpp"

#include <tbb/parallel_pipeline.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <utility>

#include "files.hpp"

namespace overspill::io {

void Reading::attempt(const std::filesystem::path& path, const std::function<void()>& read) {
  try {
    read();
  } catch (const std::invalid_argument& problem) {
    const std::string prefix = path.string() + ": ";
    const std::string message = problem.what();
    skipped.push_back({path, message.substr(message.starts_with(prefix) ? prefix.size() : 0)});
  }
}

void report_progress(const Preparation& options, std::int64_t done, std::int64_t total) {
  if (options.on_progress && !options.on_progress(done, total))
    throw std::runtime_error("stopped, so nothing was written");
}

void run_pipeline(const std::vector<Source>& sources, const Preparation& options,
                  PreparedData& outcome, const std::function<void(const Source&, Reading&)>& read) {
  constexpr std::size_t kMostWarnings = 100;
  const int cores = tbb::this_task_arena::max_concurrency();
  tbb::task_arena arena(std::min(options.threads.value_or(cores), cores));
  // Only numbers go down the pipeline, since oneTBB leaks what is in it when a stage throws.
  std::vector<Reading> in_flight(arena.max_concurrency() + 1);
  std::size_t next = 0;
  std::int64_t done = 0;
  std::size_t untold = 0;
  const auto hand_out = [&](tbb::flow_control& control) {
    if (next == sources.size()) control.stop();
    return next++;
  };
  const auto read_one = [&](std::size_t i) {
    Reading& reading = in_flight[i % in_flight.size()];
    reading.attempt(sources[i].path, [&] { read(sources[i], reading); });
    return i;
  };
  const Source* written = nullptr;  // Of the latest source and its stand-ins.
  bool has_tests = false;
  std::size_t repeats = 0;
  std::string first_repeat;
  const auto write_one = [&](std::size_t i) {
    Reading reading = std::exchange(in_flight[i % in_flight.size()], {});
    if (!sources[i].stands_in) written = nullptr;
    if (written != nullptr && reading.write) {
      if (repeats++ == 0) first_repeat = sources[i].name + " beside " + written->name;
      reading = {};
    }
    if (reading.write) written = &sources[i];
    has_tests = has_tests || (reading.write && sources[i].is_test == true);
    if (options.strict && !reading.skipped.empty())
      refuse(reading.skipped[0].path, reading.skipped[0].reason);
    outcome.skipped.insert(outcome.skipped.end(), reading.skipped.begin(), reading.skipped.end());
    for (const std::string& warning : reading.warnings) {
      if (outcome.warnings.size() < kMostWarnings) {
        outcome.warnings.push_back(warning);
      } else {
        ++untold;
      }
    }
    if (reading.write) reading.write();
    report_progress(options, ++done, std::ssize(sources));
  };
  report_progress(options, 0, std::ssize(sources));
  arena.execute([&] {
    tbb::parallel_pipeline(
        in_flight.size(),
        tbb::make_filter<void, std::size_t>(tbb::filter_mode::serial_in_order, hand_out) &
            tbb::make_filter<std::size_t, std::size_t>(tbb::filter_mode::parallel, read_one) &
            tbb::make_filter<std::size_t, void>(tbb::filter_mode::serial_in_order, write_one));
  });
  if (repeats > 0) {
    outcome.warnings.push_back(
        std::to_string(repeats) + " files, such as " + first_repeat +
        ", are taken for the same sample in another format, and are left out. --include '*.EXT' "
        "chooses a format, and --include '*' takes all");
  }
  if (!has_tests &&
      std::ranges::any_of(sources, [](const Source& source) { return source.is_test == true; })) {
    outcome.warnings.emplace_back(
        "every file of the test split was skipped, so there is none; if the split was drawn at "
        "random, choose the usable files with --include");
  }
  if (untold > 0) outcome.warnings.push_back("and " + std::to_string(untold) + " more warnings");
}

}  // namespace overspill::io
