#include <cmath>

#include "profiling/findings.hpp"
#include "profiling/json_text.hpp"
#include "report_page.hpp"

namespace overspill::profiling {
namespace {

using Json = nlohmann::json;

/// In microseconds, to a tenth.
double brief(double seconds) { return std::round(seconds * 1e7) / 10; }

Json summary_of(const Findings& findings) {
  const ProfileSummary& s = findings.analysis.summary;
  Json json{{"verdict", s.verdict},
            {"advice", s.advice},
            {"step", brief(s.step_seconds)},
            {"compute", brief(s.compute_seconds)},
            {"recompute", brief(s.recompute_seconds)},
            {"stall", brief(s.stall_seconds)},
            {"link", brief(s.link_stall_seconds)},
            {"data", brief(s.data_stall_seconds)},
            {"copy", brief(s.copy_seconds)},
            {"hidden", s.hidden_copy_fraction},
            {"collectives", brief(s.collective_seconds)},
            {"collectivesHidden", s.hidden_collective_fraction},
            {"ranks", brief(s.collective_stall_seconds)},
            {"up", s.upload_bytes_per_second},
            {"down", s.download_bytes_per_second},
            {"planned", brief(findings.plan.predicted_seconds)},
            {"bound", brief(findings.plan.lower_bound_seconds)},
            {"stalls", Json::array()}};
  for (const Stall& stall : s.worst_stalls)
    json["stalls"].push_back({stall.layer, stall.tensor, stall.for_room, brief(stall.seconds)});
  return json;
}

/// Rows are arrays, whose columns page/report.js names.
Json data_of(const Findings& findings, const std::string& title) {
  const Timeline& timeline = findings.timeline;
  Json json{{"title", title},
            {"predicted", findings.predicted},
            {"machine", findings.machine},
            {"costs", findings.plan.costs},
            {"budget", findings.device_budget},
            {"inCore", findings.plan.in_core_bytes},
            {"slabs", findings.plan.slabs},
            {"ranks", findings.plan.ranks},
            {"halos", findings.plan.halo_bytes},
            {"summary", summary_of(findings)}};
  const auto table = [&](const char* key, const auto& items, const auto& row) {
    Json& rows = json[key] = Json::array();
    for (const auto& item : items) rows.push_back(row(item));
  };
  table("labels", timeline.labels, [](const Label& l) { return Json::array({l.layer, l.name}); });
  table("steps", timeline.steps, [](const Step& s) {
    return Json{brief(s.span.begin), brief(s.span.end), s.number};
  });
  table("waits", timeline.data_waits, [](Span s) { return Json{brief(s.begin), brief(s.end)}; });
  table("memory", timeline.memory, [](const MemoryUse& m) {
    return Json{brief(m.seconds), m.device_bytes, m.host_bytes};
  });
  table("slices", timeline.slices, [](const Slice& s) {
    return Json{brief(s.ran.begin),
                brief(s.ran.end),
                static_cast<int>(s.queue),
                s.label,
                s.recomputed ? 1 : 0,
                s.bytes,
                s.first_sample,
                s.partner ? static_cast<std::int64_t>(*s.partner) : -1,
                s.slab.number,
                s.slab.count};
  });
  table("layers", findings.analysis.layers, [](const LayerTimes& l) {
    return Json{l.name,
                brief(l.compute_seconds),
                brief(l.recompute_seconds),
                brief(l.stall_seconds),
                l.upload_bytes,
                l.download_bytes};
  });
  table("budgets", findings.budgets, [](const BudgetPoint& p) {
    return Json{p.device_bytes, p.slowdown};
  });
  return json;
}

}  // namespace

std::string report_html(const Findings& findings, const std::string& title) {
  // Without a "<", no name can end the element that holds the data, or open a comment in it.
  std::string data;
  for (const char letter : json_text(data_of(findings, title))) {
    data += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  }
  std::string page(kReportPage);
  const auto fill = [&](std::string_view place, std::string_view text) {
    page.replace(page.find(place), place.size(), text);
  };
  fill("{{kind}}", findings.predicted ? "predicted" : "measured");
  fill("{{data}}", data);
  return page;
}

}  // namespace overspill::profiling
