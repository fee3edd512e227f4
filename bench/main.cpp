#include <CLI/CLI.hpp>
#include <iostream>

#include "tables.hpp"

int main(int argc, char** argv) try {
  using namespace overspill::bench;
  Settings settings;
  settings.options.cost_cache =
      std::filesystem::read_symlink("/proc/self/exe").parent_path() / "bench-costs";
  std::vector<std::filesystem::path> traces;
  CLI::App app("Overspill's benchmarks. Each prints a table.");
  app.require_subcommand(1);

  CLI::App* budgets =
      app.add_subcommand("budgets", "Step time and memory under a budget, beside in core");
  budgets->add_option("models", settings.models, "Only these (default: all)");
  budgets->add_option("--device", settings.options.device, "cpu, cuda or cuda:N (default cpu)");
  budgets->add_option("--steps", settings.steps, "Timed steps for each run (default 3)")
      ->check(CLI::PositiveNumber);
  budgets->callback([&] {
    std::filesystem::remove_all(settings.options.cost_cache);  // All figures come from this run.
    print_budgets(settings);
  });
  app.add_subcommand("predictions", "Simulated slowdowns on named cards")
      ->callback(print_predictions);
  CLI::App* packing = app.add_subcommand("packing", "The packer's waste on traces of buffers");
  packing->add_option("files", traces, "CSV files of id,lower,upper,size")->required();
  packing->callback([&] { print_packing(traces); });
  CLI11_PARSE(app, argc, argv);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
