// An evaluation's figures.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "report.hpp"
#include "training/run_logs.hpp"
#include "units.hpp"

namespace overspill::cli {
namespace {

std::string percent(std::optional<double> part) {
  return part ? fmt::format("{:.2f}%", 100 * *part) : "n/a";
}

std::string confusion_text(const std::vector<std::vector<std::int64_t>>& confusion) {
  constexpr std::size_t kMostColumns = 20;
  if (confusion.empty()) return {};
  if (confusion.size() > kMostColumns) return "--json gives the confusion matrix\n";
  std::size_t width = 2;
  for (const auto& row : confusion)
    width = std::max(width, std::to_string(*std::max_element(row.begin(), row.end())).size());
  std::vector<std::int64_t> labels(confusion.size());
  std::iota(labels.begin(), labels.end(), 0);
  const auto line = [&](const std::string& heading, const std::vector<std::int64_t>& cells) {
    std::string text = fmt::format("  {:>5}", heading);
    for (const std::int64_t cell : cells) text += fmt::format(" {:>{}}", cell, width);
    return text + "\n";
  };
  std::string text =
      "confusion: a row for each true label, a column for each predicted one\n" + line("", labels);
  for (const std::int64_t label : labels) text += line(fmt::format("{}:", label), confusion[label]);
  return text;
}

}  // namespace

Json metrics_object(const Metrics& metrics) {
  Json json = overall_metrics(metrics);
  for (const auto& iou : metrics.class_iou) json["class_iou"].push_back(or_null(iou));
  for (const auto& accuracy : metrics.class_accuracy)
    json["class_accuracy"].push_back(or_null(accuracy));
  json["confusion"] = metrics.confusion.empty() ? Json() : Json(metrics.confusion);
  return json;
}

std::string metrics_line(const Metrics& metrics) {
  return fmt::format("accuracy {}, mean class accuracy {}, mIoU {}, on {} samples",
                     percent(metrics.accuracy), percent(metrics.mean_class_accuracy),
                     percent(metrics.miou), metrics.samples);
}

std::string metrics_text(const Metrics& metrics, const std::vector<std::string>& names,
                         bool with_confusion) {
  constexpr std::size_t kMostListed = 50;
  constexpr const char* kRow = "  {:>5} {:>8} {:>8}  {}\n";
  std::string text = metrics_line(metrics) + "\n";
  if (metrics.class_iou.size() > kMostListed) return text + "--json gives each class's figures\n";
  text += fmt::format(kRow, "label", "IoU", "accuracy", names.empty() ? "" : "class");
  for (std::size_t c = 0; c < metrics.class_iou.size(); ++c) {
    text += fmt::format(kRow, c, percent(metrics.class_iou[c]), percent(metrics.class_accuracy[c]),
                        names.empty() ? "" : printable(names[c]));
  }
  return with_confusion ? text + confusion_text(metrics.confusion) : text;
}

}  // namespace overspill::cli
