#include <fmt/format.h>

#include <iostream>

#include "tables.hpp"

namespace overspill::bench {
namespace {

struct Question {
  Workload work;
  std::string machine;
  std::size_t device_mebibytes;
  std::size_t host_mebibytes = 65536;
  std::optional<std::int64_t> tile;
};

PlanSummary ask(const Question& question) {
  return plan(question.work.build(), {.batch_size = question.work.batch,
                                      .momentum = 0.9,
                                      .device_memory = question.device_mebibytes * kMebibyte,
                                      .host_memory = question.host_mebibytes * kMebibyte,
                                      .tile = question.tile,
                                      .machine = question.machine});
}

}  // namespace

void print_predictions() {
  const Workload clips{"tsn-resnet50", 50, {7, 224, 224, 3}, 400};
  const Workload images{"vgg16", 256, {224, 224, 3}, 1000};
  const Workload rooms{"dgcnn-seg", 24, {4096, 9}, 13};
  std::cout << "Simulated, on estimated costs.\n\n"
            << "| Workload | Card | Budget | Host | Step | Over in core | Bound | Arena over live "
               "| Planning |\n"
            << "|---|---|---|---|---|---|---|---|---|" << std::endl;
  for (const Question& question : std::vector<Question>{{clips, "gtx1050ti", 3328, 10240},
                                                        {clips, "gtx1050ti", 1024, 10240},
                                                        {clips, "rtx2080", 7168},
                                                        {clips, "rtx2080", 3328},
                                                        {images, "gtx1050ti", 1024},
                                                        {rooms, "gtx1050ti", 1024},
                                                        {rooms, "gtx1050ti", 256}}) {
    const PlanSummary plan = ask(question);
    std::cout << fmt::format(
                     "| {} | {} | {} | {} | {:.2f} s | {:.3f} | {:.3f} | {:.3f} | {:.1f} s |",
                     question.work.title(), question.machine,
                     format_bytes(question.device_mebibytes * kMebibyte),
                     format_bytes(plan.host_bytes), plan.predicted_seconds,
                     plan.predicted_seconds / plan.in_core_seconds,
                     plan.lower_bound_seconds / plan.in_core_seconds,
                     static_cast<double>(plan.device_bytes) /
                         static_cast<double>(plan.peak_live_bytes),
                     plan.planning_seconds)
              << std::endl;
  }
  const auto at_batch = [](std::int64_t batch) {
    return ask({{"resnet50", batch, {224, 224, 3}, 1000}, "rtx2080", 512, 65536, 2});
  };
  const PlanSummary few = at_batch(16);
  const PlanSummary many = at_batch(168);
  std::cout << fmt::format(
      "\nresnet50 in 512 MiB: {} tasks take {:.1f} times as long to plan as {}.\n", many.tasks,
      many.planning_seconds / few.planning_seconds, few.tasks);
}

}  // namespace overspill::bench
