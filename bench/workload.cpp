#include "workload.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <iostream>

namespace overspill::bench {
namespace {

Measurement train(const Workload& work, const TrainerOptions& options, int steps) {
  Trainer trainer(work.build(), options);
  cli::RandomSamples samples = work.samples();
  std::vector<double> seconds;
  trainer.fit(samples, {.steps = steps + 1, .learning_rate = 1e-3}, [&](const StepReport& report) {
    if (report.step > 1) seconds.push_back(report.seconds);
    return true;
  });
  std::sort(seconds.begin(), seconds.end());
  const PlanSummary& plan = trainer.plan();
  return {seconds[seconds.size() / 2], plan.predicted_seconds, plan.device_bytes, plan.host_bytes};
}

}  // namespace

std::string Workload::title() const {
  return fmt::format("{}, {} x {}", model, batch, fmt::join(shape, " x "));
}

Measurement measure(const Workload& work, TrainerOptions options, int steps) {
  options.batch_size = work.batch;
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) throw std::runtime_error("cannot make a pipe");
  Measurement result;
  const pid_t child = fork();
  if (child == 0) {
    try {
      result = train(work, options, steps);
      _exit(write(ends[1], &result, sizeof result) == sizeof result ? 0 : 1);
    } catch (const std::exception& error) {
      std::cerr << error.what() << '\n';
      _exit(1);
    }
  }
  close(ends[1]);
  const bool finished = read(ends[0], &result, sizeof result) == sizeof result;
  close(ends[0]);
  rusage usage{};
  wait4(child, nullptr, 0, &usage);
  if (!finished) throw std::runtime_error(work.title() + " did not finish");
  result.resident_bytes = usage.ru_maxrss * 1024;
  return result;
}

}  // namespace overspill::bench
