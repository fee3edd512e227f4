// Each prints one Markdown table of docs/performance.md.
#pragma once

#include <filesystem>
#include <vector>

#include "workload.hpp"

namespace overspill::bench {

struct Settings {
  TrainerOptions options{.momentum = 0.9, .device = "cpu"};
  int steps = 3;
  std::vector<std::string> models;  ///< If any, rows of other models are left out.
};

/// Measured step time and memory under a budget, beside the prediction and the in-core run.
void print_budgets(const Settings& settings);
/// How step time grows with the batch under one budget, and a step on clouds of 50,000 points.
void print_scaling(const Settings& settings);
/// One measurement as a JSON object, for the comparison in versus/.
void print_time(const Workload& work, const Settings& settings);
/// Predicted slowdowns on named cards, and how long planning takes.
void print_predictions();
/// The packer on CSV files whose columns are id, lower, upper and size.
void print_packing(const std::vector<std::filesystem::path>& files);

}  // namespace overspill::bench
