// Each prints one Markdown table of docs/performance.md.
#pragma once

#include <filesystem>
#include <vector>

#include "workload.hpp"

namespace overspill::bench {

struct Settings {
  TrainerOptions options{.momentum = 0.9, .device = "cpu"};
  int steps = 3;
  int rounds = 1;
  std::vector<std::string> models;  ///< If any, rows of other models are left out.
};

/// Takes `measure(0)` to `measure(count - 1)` in turn for some rounds, and keeps the fastest of
/// each. A busy machine then slows them all alike.
template <class Measure>
std::vector<Measurement> measure_in_turn(std::size_t count, const Settings& settings,
                                         const Measure& measure) {
  std::vector<Measurement> best(count);
  for (int round = 0; round < settings.rounds; ++round) {
    std::filesystem::remove_all(
        settings.options.cost_cache);  // Each prediction is the round's own.
    for (std::size_t i = 0; i < count; ++i) {
      const Measurement run = measure(i);
      if (round == 0 || run.seconds < best[i].seconds) best[i] = run;
    }
  }
  return best;
}

/// Measured step time and memory under a budget, beside the prediction and the in-core run.
void print_budgets(const Settings& settings);
/// How step time grows with the batch under one budget, and a step on clouds of 50,000 points.
void print_scaling(const Settings& settings);
/// What profiling adds to a step.
void print_profiling(const Settings& settings);
/// One measurement as a JSON object, for the comparison in versus/.
void print_time(const Workload& work, const Settings& settings);
/// Predicted slowdowns on named cards, and how long planning takes.
void print_predictions();
/// The packer on CSV files whose columns are id, lower, upper and size.
void print_packing(const std::vector<std::filesystem::path>& files);

}  // namespace overspill::bench
