#include <fmt/format.h>

#include <iostream>

#include "tables.hpp"

namespace overspill::bench {

void print_scaling(const Settings& settings) {
  std::cout << "Measured on " << settings.options.device << ".\n\n"
            << "| Workload | Device | Host | Step | Over the row above |\n|---|---|---|---|---|"
            << std::endl;
  const auto row = [&](const Workload& work, std::size_t mebibytes, double before = 0) {
    TrainerOptions options = settings.options;
    options.device_memory = mebibytes * kMebibyte;
    const Measurement run = measure(work, options, settings.steps);
    std::cout << fmt::format("| {} | {} | {} | {:.3f} s | {} |", work.title(),
                             format_bytes(run.device_bytes), format_bytes(run.host_bytes),
                             run.seconds,
                             before > 0 ? fmt::format("{:.1f}", run.seconds / before) : "")
              << std::endl;
    return run.seconds;
  };
  for (Workload work : {Workload{"dgcnn-seg", 4, {4096, 9}, 13},
                        {"dgcnn-cls", 8, {1024, 3}, 40},
                        {"resnet18", 16, {224, 224, 3}, 10}}) {
    const double seconds = row(work, 128);
    work.batch *= 10;
    row(work, 128, seconds);
  }
  row({"dgcnn-seg", 2, {50000, 9}, 13}, 1024);
}

}  // namespace overspill::bench
