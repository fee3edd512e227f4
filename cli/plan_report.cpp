// A plan, for a reader.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "report.hpp"
#include "units.hpp"

namespace overspill::cli {
namespace {

double share(std::size_t part, std::size_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

std::string limit_text(const Job& job, const PlanSummary& plan) {
  const double recompute = plan.recompute_seconds / plan.in_core_seconds;
  const double copies = plan.copy_delay_seconds / plan.in_core_seconds;
  const double tiles =
      std::max(plan.predicted_seconds / plan.in_core_seconds - 1 - recompute - copies, 0.0);
  const double collectives = plan.collective_delay_seconds / plan.in_core_seconds;
  const double most = std::max({recompute, copies, tiles, collectives});
  const auto& host = job.trainer.host_memory;
  const char* cause = "the launches and repeated weight reads of small tiles";
  if (most < 0.02) {
    cause = "the kernels, as in core";
  } else if (most == collectives) {
    cause = "the collectives";
  } else if (most == copies) {
    cause = "the link";
  } else if (most == recompute) {
    cause = host && share(plan.host_bytes, *host) > 0.9
                ? "recomputation, since the host budget is full"
                : "recomputation";
  }
  return fmt::format("{}: recomputation adds {:.1f}%, copies {:.1f}% and tiling {:.1f}%", cause,
                     100 * recompute, 100 * copies, 100 * tiles);
}

std::string precision_text(const PlanSummary& plan) {
  const std::string own = name_of(plan.precision);
  const std::string best = name_of(plan.recommended_precision);
  if (own == best) return own + ", as recommended for this device";
  return fmt::format(
      "{}; --precision {} is {}", own, best,
      best == "fp32" ? "faster here, in about twice the memory" : "recommended for this device");
}

/// Joins neighbouring layers whose names agree in their first `depth` dotted parts.
std::vector<LayerPlan> grouped(const std::vector<LayerPlan>& layers, int depth) {
  std::vector<LayerPlan> groups;
  for (const LayerPlan& layer : layers) {
    if (layer.kept_bytes + layer.offloaded_bytes + layer.recomputed_bytes +
            layer.streamed_state_bytes ==
        0)
      continue;
    std::size_t end = layer.name.find('.');
    for (int part = 1; part < depth && end != std::string::npos; ++part)
      end = layer.name.find('.', end + 1);
    const std::string name = layer.name.substr(0, end);
    if (groups.empty() || groups.back().name != name) groups.push_back({name});
    groups.back().kept_bytes += layer.kept_bytes;
    groups.back().offloaded_bytes += layer.offloaded_bytes;
    groups.back().recomputed_bytes += layer.recomputed_bytes;
    groups.back().streamed_state_bytes += layer.streamed_state_bytes;
  }
  return groups;
}

std::string ranks_text(const PlanSummary& plan, std::int64_t share) {
  if (plan.ranks == 1) return {};
  return fmt::format(
      "  ranks      {}; these figures are for rank 0, with {} samples. It gives {} to {} "
      "collectives, which add {}\n",
      plan.ranks, share, format_bytes(plan.collective_bytes), plan.collectives,
      format_duration(plan.collective_delay_seconds));
}

std::string size_or_dash(std::size_t bytes) { return bytes > 0 ? format_bytes(bytes) : "-"; }

}  // namespace

std::string job_title(const Job& job) {
  return fmt::format("{}, batch {} x {}, {} classes", printable(job.model_name),
                     job.trainer.batch_size, fmt::join(job.model_options.sample_shape, " x "),
                     job.data.classes);
}

std::string slabs_text(const PlanSummary& plan) {
  if (plan.slabs == 1) return {};
  return fmt::format(
      "  slabs      {} a sample; joining them with their halos copies {} on the device\n",
      plan.slabs, format_bytes(plan.halo_bytes));
}

std::string overview_text(const Job& job, const PlanSummary& plan) {
  const std::int64_t batch = Shares(job.trainer).own(job.trainer).batch_size;
  const std::int64_t tiles = (batch + plan.tile - 1) / plan.tile;
  const bool in_core = plan.device_bytes >= plan.in_core_bytes;
  return fmt::format(
      "{}: fits{}\n"
      "  device     {}, {:.1f}% of the {} it takes in core; the least that works is {}\n"
      "  least      set by {}\n"
      "  host       {}\n"
      "  each step  {} tile{} of {}, {} tasks and {} recomputed; uploads {} and downloads {}\n{}"
      "  kernels    {} launches on CUDA, which read and write {}\n"
      "  predicted  {} a step, {:.2f} times in core; no schedule of these tasks beats {:.2f}\n"
      "  limited by {}\n"
      "  precision  {}\n"
      "  costs      {}\n",
      job_title(job), in_core ? " in core" : "", format_bytes(plan.device_bytes),
      100 * share(plan.device_bytes, plan.in_core_bytes), format_bytes(plan.in_core_bytes),
      format_bytes(plan.minimum_device_bytes), printable(plan.minimum_set_by),
      format_bytes(plan.host_bytes), tiles, tiles > 1 ? "s" : "", plan.tile, plan.tasks,
      plan.recomputed_tasks, format_bytes(plan.upload_bytes), format_bytes(plan.download_bytes),
      slabs_text(plan) + ranks_text(plan, batch), plan.launches, format_bytes(plan.kernel_bytes),
      format_duration(plan.predicted_seconds), plan.predicted_seconds / plan.in_core_seconds,
      plan.lower_bound_seconds / plan.in_core_seconds, limit_text(job, plan), precision_text(plan),
      printable(plan.costs));
}

std::string layers_text(const PlanSummary& plan) {
  constexpr std::size_t kMostRows = 30;
  std::vector<LayerPlan> rows;
  for (int depth = 4; depth > 0 && (rows.empty() || rows.size() > kMostRows); --depth) {
    rows = grouped(plan.layers, depth);
  }
  LayerPlan total{"all"};
  std::size_t width = 18;
  for (const LayerPlan& row : rows) {
    total.kept_bytes += row.kept_bytes;
    total.offloaded_bytes += row.offloaded_bytes;
    total.recomputed_bytes += row.recomputed_bytes;
    total.streamed_state_bytes += row.streamed_state_bytes;
    width = std::max(width, row.name.size());
  }
  rows.push_back(total);
  constexpr const char* kRow = "  {:<{}} {:>11} {:>11} {:>11} {:>16}\n";
  std::string text = "\n" + fmt::format(kRow, "saved for backward", width, "kept", "offloaded",
                                        "recomputed", "weights on host");
  for (const LayerPlan& row : rows) {
    text += fmt::format(kRow, printable(row.name), width, size_or_dash(row.kept_bytes),
                        size_or_dash(row.offloaded_bytes), size_or_dash(row.recomputed_bytes),
                        size_or_dash(row.streamed_state_bytes));
  }
  return text;
}

std::string sweep_text(const std::vector<SweepPoint>& sweep) {
  constexpr const char* kRow = "  {:>10} {:>10} {:>5} {:>5} {:>9} {:>9}  {}";
  std::string text =
      "\n" + fmt::format(kRow, "budget", "host", "tile", "slabs", "step", "slowdown", "\n");
  for (const SweepPoint& point : sweep) {
    if (!point.plan) {
      text += fmt::format("  {:>10} needs {} of host memory\n", format_bytes(point.budget),
                          format_bytes(point.least_host_bytes));
      continue;
    }
    const double slowdown = point.plan->predicted_seconds / point.plan->in_core_seconds;
    const std::string bar(std::clamp<long>(std::lround(40 * (slowdown - 1)), 0, 30), '#');
    text += fmt::format(kRow, format_bytes(point.budget), format_bytes(point.plan->host_bytes),
                        point.plan->tile, point.plan->slabs,
                        format_duration(point.plan->predicted_seconds),
                        fmt::format("{:.2f}", slowdown), bar + "\n");
  }
  return text;
}

}  // namespace overspill::cli
