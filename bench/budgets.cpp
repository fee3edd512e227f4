#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "tables.hpp"

namespace overspill::bench {
namespace {

struct Budget {
  std::size_t mebibytes;
  std::optional<double> link;
  Strategy strategy = Strategy::automatic;
};

struct Series {
  Workload work;
  std::vector<Budget> budgets;
};

std::vector<Series> all_series() {
  return {{{"convnet", 256, {28, 28, 1}, 10}, {{27}}},
          {{"dgcnn-cls", 32, {1024, 3}, 40}, {{128}}},
          {{"dgcnn-seg", 24, {4096, 9}, 13}, {{512}}},
          {{"resnet50", 32, {224, 224, 3}, 6},
           {{350, 1e9},
            {700, 200e6},
            {700, 200e6, Strategy::offload},
            {700, 200e6, Strategy::recompute}}},
          {{"vgg16", 16, {224, 224, 3}, 1000}, {{256, 1e9}}}};
}

std::string describe(const Budget& budget) {
  std::string text = fmt::format("{} MiB", budget.mebibytes);
  if (budget.link) text += fmt::format(", {} MB/s", *budget.link / 1e6);
  if (budget.strategy == Strategy::automatic) return text;
  return text + (budget.strategy == Strategy::offload ? ", offload" : ", recompute");
}

}  // namespace

void print_time(const Workload& work, const Settings& settings) {
  const Measurement run = measure(work, settings.options, settings.steps);
  std::cout
      << fmt::format(
             R"({{"seconds": {}, "predicted_seconds": {}, "device_bytes": {}, "host_bytes": {}, "resident_bytes": {}}})",
             run.seconds, run.predicted_seconds, run.device_bytes, run.host_bytes,
             run.resident_bytes)
      << std::endl;
}

void print_budgets(const Settings& settings) {
  std::cout
      << "Measured on " << settings.options.device << ".\n\n"
      << "| Workload | Budget | Device | Host | Peak resident | Step | Predicted | Over in core |\n"
      << "|---|---|---|---|---|---|---|---|" << std::endl;
  const auto& only = settings.models;
  for (const Series& series : all_series()) {
    if (!only.empty() && std::count(only.begin(), only.end(), series.work.model) == 0) continue;
    std::vector<TrainerOptions> runs{settings.options};
    std::vector<std::string> names{"none"};
    for (const Budget& budget : series.budgets) {
      TrainerOptions& options = runs.emplace_back(settings.options);
      options.device_memory = budget.mebibytes * kMebibyte;
      options.strategy = budget.strategy;
      if (options.device == "cpu") options.link_bandwidth = budget.link;
      names.push_back(describe({budget.mebibytes, options.link_bandwidth, budget.strategy}));
    }
    const std::vector<Measurement> best = measure_in_turn(
        runs.size(), settings,
        [&](std::size_t i) { return measure(series.work, runs[i], settings.steps); });
    for (std::size_t i = 0; i < best.size(); ++i) {
      const Measurement& run = best[i];
      std::cout << fmt::format("| {} | {} | {} | {} | {} | {:.3f} s | {} | {:.2f} |",
                               i == 0 ? series.work.title() : "", names[i],
                               format_bytes(run.device_bytes), format_bytes(run.host_bytes),
                               format_bytes(run.resident_bytes), run.seconds,
                               i == 0 ? "" : fmt::format("{:.3f} s", run.predicted_seconds),
                               run.seconds / best[0].seconds)
                << std::endl;
    }
  }
}

}  // namespace overspill::bench
