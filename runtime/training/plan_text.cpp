// Budgets and plans as users write and read them.
#include <cctype>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "overspill/plan.hpp"
#include "training/run_config.hpp"

namespace overspill {

std::size_t parse_bytes(const std::string& text) {
  const auto refusal = [&] {
    return std::invalid_argument("expected a size such as 4GiB, 512m or 2GB, not '" + text + "'");
  };
  const char* end = text.data() + text.size();
  double size = 0;
  const auto parsed = std::from_chars(text.data(), end, size);
  if (parsed.ec != std::errc()) throw refusal();
  std::string unit;
  for (const char* letter = parsed.ptr; letter != end; ++letter) {
    if (*letter != ' ')
      unit += static_cast<char>(std::tolower(static_cast<unsigned char>(*letter)));
  }
  if (!unit.empty() && unit != "b") {
    const std::size_t power = std::string_view("kmgt").find(unit[0]);
    const std::string rest = unit.substr(1);
    if (power == std::string::npos ||
        !(rest.empty() || rest == "i" || rest == "ib" || rest == "b")) {
      throw refusal();
    }
    size *= std::pow(rest == "b" ? 1000 : 1024, power + 1);
  }
  if (!(size >= 0 && size < 0x1p62)) throw refusal();
  return static_cast<std::size_t>(std::llround(size));
}

std::string to_json(const PlanSummary& plan) {
  nlohmann::ordered_json json = {
      {"device_bytes", plan.device_bytes},
      {"host_bytes", plan.host_bytes},
      {"peak_live_bytes", plan.peak_live_bytes},
      {"in_core_bytes", plan.in_core_bytes},
      {"minimum_device_bytes", plan.minimum_device_bytes},
      {"minimum_set_by", plan.minimum_set_by},
      {"precision", training::name_of(plan.precision)},
      {"recommended_precision", training::name_of(plan.recommended_precision)},
      {"host_operators", plan.host_operators},
      {"tile", plan.tile},
      {"slabs", plan.slabs},
      {"halo_bytes", plan.halo_bytes},
      {"ranks", plan.ranks},
      {"collectives", plan.collectives},
      {"collective_bytes", plan.collective_bytes},
      {"collective_delay_seconds", plan.collective_delay_seconds},
      {"tasks", plan.tasks},
      {"recomputed_tasks", plan.recomputed_tasks},
      {"upload_bytes", plan.upload_bytes},
      {"download_bytes", plan.download_bytes},
      {"step_flops", plan.step_flops},
      {"launches", plan.launches},
      {"kernel_bytes", plan.kernel_bytes},
      {"predicted_seconds", plan.predicted_seconds},
      {"recompute_seconds", plan.recompute_seconds},
      {"copy_delay_seconds", plan.copy_delay_seconds},
      {"costs", plan.costs},
      {"in_core_seconds", plan.in_core_seconds},
      {"lower_bound_seconds", plan.lower_bound_seconds},
      {"planning_seconds", plan.planning_seconds}};
  for (const LayerPlan& layer : plan.layers) {
    json["layers"].push_back({{"name", layer.name},
                              {"kept_bytes", layer.kept_bytes},
                              {"offloaded_bytes", layer.offloaded_bytes},
                              {"recomputed_bytes", layer.recomputed_bytes},
                              {"streamed_state_bytes", layer.streamed_state_bytes}});
  }
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace overspill
