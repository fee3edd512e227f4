#include <fmt/format.h>

#include <iostream>

#include "tables.hpp"

namespace overspill::bench {

void print_scaling(const Settings& settings) {
  std::cout << "Measured on " << settings.options.device << ".\n\n"
            << "| Workload | Device | Host | Step | Over the row above |\n|---|---|---|---|---|"
            << std::endl;
  const auto rows = [&](const std::vector<Workload>& works, std::size_t mebibytes) {
    TrainerOptions options = settings.options;
    options.device_memory = mebibytes * kMebibyte;
    const std::vector<Measurement> best =
        measure_in_turn(works.size(), settings,
                        [&](std::size_t i) { return measure(works[i], options, settings.steps); });
    for (std::size_t i = 0; i < best.size(); ++i) {
      std::cout << fmt::format(
                       "| {} | {} | {} | {:.3f} s | {} |", works[i].title(),
                       format_bytes(best[i].device_bytes), format_bytes(best[i].host_bytes),
                       best[i].seconds,
                       i > 0 ? fmt::format("{:.1f}", best[i].seconds / best[0].seconds) : "")
                << std::endl;
    }
  };
  for (const Workload& work : {Workload{"dgcnn-seg", 4, {4096, 9}, 13},
                               {"dgcnn-cls", 8, {1024, 3}, 40},
                               {"resnet18", 16, {224, 224, 3}, 10}}) {
    rows({work, {work.model, 10 * work.batch, work.shape, work.classes}}, 128);
  }
  rows({{"dgcnn-seg", 2, {50000, 9}, 13}}, 1024);
}

}  // namespace overspill::bench
