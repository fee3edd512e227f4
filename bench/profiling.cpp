#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "tables.hpp"

namespace overspill::bench {

void print_profiling(const Settings& settings) {
  const Workload work{"resnet50", 32, {224, 224, 3}, 6};
  TrainerOptions options = settings.options;
  options.batch_size = work.batch;
  options.device_memory = 350 * kMebibyte;
  Trainer trainer(work.build(), options);
  cli::RandomSamples samples = work.samples();
  // Odd steps from the third are profiled, each against the step before it.
  std::vector<double> ratios;
  double plain = 0;
  trainer.fit(samples, {.steps = 2 * settings.steps * settings.rounds + 1, .learning_rate = 1e-3},
              [&](const StepReport& report) {
                if (report.step % 2 == 0) {
                  plain = report.seconds;
                  trainer.start_profile(1);
                } else if (report.step > 1) {
                  ratios.push_back(report.seconds / plain);
                }
                return true;
              });
  std::sort(ratios.begin(), ratios.end());
  std::cout << fmt::format(
      "Measured on {}: {} in 350 MiB, {} tasks.\nA profiled step takes {:.3f} times a plain one "
      "(the median of {} pairs, from {:.3f} to {:.3f}).\n",
      options.device, work.title(), trainer.plan().tasks, ratios[ratios.size() / 2], ratios.size(),
      ratios.front(), ratios.back());
}

}  // namespace overspill::bench
