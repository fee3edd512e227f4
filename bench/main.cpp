#include <CLI/CLI.hpp>
#include <iostream>

#include "cli/units.hpp"
#include "tables.hpp"

int main(int argc, char** argv) try {
  using namespace overspill::bench;
  Settings settings;
  settings.options.cost_cache =
      std::filesystem::read_symlink("/proc/self/exe").parent_path() / "bench-costs";
  std::vector<std::filesystem::path> traces;
  CLI::App app("Overspill's benchmarks. Each prints a table.");
  app.require_subcommand(1);

  const auto measuring = [&](const char* name, const char* help, const std::function<void()>& run) {
    CLI::App* command = app.add_subcommand(name, help);
    command->add_option("--device", settings.options.device, "cpu, cuda or cuda:N (default cpu)");
    command->add_option("--steps", settings.steps, "Timed steps for each run (default 3)")
        ->check(CLI::PositiveNumber);
    command
        ->add_option("--rounds", settings.rounds,
                     "Runs of each row, of which the fastest counts (default 1)")
        ->check(CLI::PositiveNumber);
    command->callback([&settings, run] {
      std::filesystem::remove_all(settings.options.cost_cache);  // All figures come from this run.
      run();
    });
    return command;
  };
  measuring("budgets", "Step time and memory under a budget, beside in core", [&] {
    print_budgets(settings);
  })->add_option("models", settings.models, "Only these (default: all)");
  measuring("scaling", "Ten times the batch in one budget, and very large clouds",
            [&] { print_scaling(settings); });

  measuring("profiling", "What profiling adds to a step", [&] { print_profiling(settings); });

  Workload work{};
  CLI::App* time = measuring("time", "One workload, as JSON", [&] { print_time(work, settings); });
  time->add_option("model", work.model)->required();
  time->add_option("batch", work.batch)->required();
  time->add_option_function<std::string>(
          "shape", [&](const std::string& text) { work.shape = overspill::cli::parse_shape(text); })
      ->required();
  time->add_option("classes", work.classes)->required();
  time->add_option("--device-memory", settings.options.device_memory, "Bytes");
  time->add_option("--link-bandwidth", settings.options.link_bandwidth, "Bytes a second");
  using overspill::Precision;
  const std::map<std::string, Precision> precisions{{"fp32", Precision::fp32},
                                                    {"tf32", Precision::tf32},
                                                    {"fp16", Precision::fp16},
                                                    {"bf16", Precision::bf16}};
  time->add_option_function<std::string>(
          "--precision",
          [&](const std::string& name) { settings.options.precision = precisions.at(name); },
          "Default fp32")
      ->check(CLI::IsMember(precisions));
  time->add_option("--tile", settings.options.tile, "Samples a tile");
  time->add_option("--slabs", settings.options.slabs, "Slabs a sample");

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
