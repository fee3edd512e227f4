#include <fmt/format.h>

#include <ctime>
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
  Precision precision = Precision::fp32;
};

PlanSummary ask(const Question& question) {
  return plan(question.work.build(), {.batch_size = question.work.batch,
                                      .momentum = 0.9,
                                      .precision = question.precision,
                                      .device_memory = question.device_mebibytes * kMebibyte,
                                      .host_memory = question.host_mebibytes * kMebibyte,
                                      .tile = question.tile,
                                      .machine = question.machine});
}

void print_speeds() {
  std::cout << "\nresnet50 in core at batch 64, in images a second.\n\n"
            << "| Card | fp32 | TF32 | fp16 | bf16 |\n|---|---|---|---|---|\n";
  for (const char* card :
       {"gtx1050ti", "rtx2080", "rtx2080ti", "rtx3060", "rtx3070", "rtx4090", "h100"}) {
    std::cout << "| " << card;
    for (const Precision precision :
         {Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16}) {
      const PlanSummary plan =
          ask({{"resnet50", 64, {224, 224, 3}, 1000}, card, 16384, 65536, {}, precision});
      std::cout << fmt::format(" | {:.0f}", 64 / plan.predicted_seconds);
    }
    std::cout << " |\n";
  }
}

void print_mixed_precision(const Workload& clips, const Workload& rooms) {
  std::cout << "\nfp16 beside fp32.\n\n| Workload | Card | Budget | In-core bytes | Step | "
               "Speed-up |\n|---|---|---|---|---|---|\n";
  for (Question question :
       std::vector<Question>{{{"resnet50", 256, {224, 224, 3}, 1000}, "rtx2080", 7168},
                             {rooms, "rtx2080", 1024},
                             {clips, "rtx2080", 3328},
                             {clips, "gtx1050ti", 3328, 10240}}) {
    const PlanSummary plain = ask(question);
    question.precision = Precision::fp16;
    const PlanSummary mixed = ask(question);
    std::cout << fmt::format(
        "| {} | {} | {} | {:.3f} | {:.2f} s | {:.2f} |\n", question.work.title(), question.machine,
        format_bytes(question.device_mebibytes * kMebibyte),
        static_cast<double>(mixed.in_core_bytes) / static_cast<double>(plain.in_core_bytes),
        mixed.predicted_seconds, plain.predicted_seconds / mixed.predicted_seconds);
  }
}

}  // namespace

void print_predictions() {
  const Workload clips{"tsn-resnet50", 50, {7, 224, 224, 3}, 6};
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
  const std::clock_t start = std::clock();
  const PlanSummary tiles = ask({{"dgcnn-seg", 3000, {4096, 9}, 13}, "rtx2080", 128});
  std::cout << fmt::format(
      "dgcnn-seg in 128 MiB: {} tiles, of {} tasks in all, take {:.1f} s of processor time to "
      "plan.\n",
      (3000 + tiles.tile - 1) / tiles.tile, tiles.tasks,
      static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  print_speeds();
  print_mixed_precision(clips, rooms);
}

}  // namespace overspill::bench
