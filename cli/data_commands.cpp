#include <fmt/format.h>

#include <algorithm>

#include "commands.hpp"
#include "console.hpp"
#include "progress.hpp"
#include "report.hpp"
#include "units.hpp"

namespace overspill::cli {
namespace {

constexpr std::size_t kMostClassRows = 60;

std::string plain(const Json& value) {  // NOLINT(misc-no-recursion): one level, in what we print
  if (value.is_string()) return printable(value);
  if (value.is_null()) return "-";
  if (value.is_number_float()) return fmt::format("{:.10g}", value.get<double>());
  if (!value.is_structured()) return value.dump();
  std::string text;
  for (const auto& item : value.items()) {
    const Json& inner = item.value();
    text += fmt::format("{}{}{}", text.empty() ? "" : ", ",
                        value.is_object() ? printable(item.key()) + ": " : "",
                        inner.is_structured() ? printable(inner.dump()) : plain(inner));
  }
  return text;
}

std::string class_rows(const Json& facts) {
  const Json& counts = facts["class_counts"];
  constexpr const char* kRow = "  {:>6} {:>12} {:>12}  {}\n";
  std::string text = fmt::format(kRow, "label", "train", "test", "class");
  for (std::size_t i = 0; i < std::min(facts["classes"].size(), kMostClassRows); ++i) {
    text += fmt::format(kRow, i, plain(counts["train"][i]),
                        counts.contains("test") ? plain(counts["test"][i]) : "-",
                        plain(facts["classes"][i]));
  }
  if (facts["classes"].size() > kMostClassRows)
    text += fmt::format("  and {} more; see --json\n", facts["classes"].size() - kMostClassRows);
  return text;
}

std::string inspection_text(const std::string& path, const Json& facts) {
  std::string text = fmt::format("{}: {}\n", printable(path), plain(facts["kind"]));
  for (const auto& item : facts.items()) {
    std::string name = item.key();
    if (name == "kind" || name == "problems" || name == "classes" || name == "class_counts")
      continue;
    std::replace(name.begin(), name.end(), '_', ' ');
    if (!item.value().is_object() || item.value().size() <= 6) {
      text += fmt::format("  {:<18} {}\n", name, plain(item.value()));
      continue;
    }
    text += fmt::format("  {}\n", name);
    for (const auto& row : item.value().items())
      text += fmt::format("    {:<30} {}\n", printable(row.key()), plain(row.value()));
  }
  if (facts.contains("class_counts")) text += class_rows(facts);
  for (const Json& problem : facts["problems"])
    text += fmt::format("problem: {}\n", plain(problem));
  return text;
}

/// With the first classes by name, so that a misread layout shows at once.
std::string preparation_text(const PreparedData& prepared, const std::string& out) {
  constexpr std::size_t kMostNames = 12;
  std::string text = fmt::format(
      "wrote {} training and {} test samples of {} classes to {}{}\nclasses:",
      prepared.train_samples, prepared.test_samples, prepared.classes.size(), printable(out),
      prepared.skipped.empty() ? "" : fmt::format(", and skipped {}", prepared.skipped.size()));
  for (std::size_t i = 0; i < std::min(prepared.classes.size(), kMostNames); ++i)
    text += (i > 0 ? ", " : " ") + printable(prepared.classes[i]);
  return text + (prepared.classes.size() > kMostNames ? ", ...\n" : "\n");
}

}  // namespace

int run_prepare(const Arguments& arguments) {
  PreparedData prepared;
  try {
    std::optional<Progress> progress;
    PrepareOptions options = arguments.preparation;
    options.on_progress = [&](std::int64_t done, std::int64_t total) {
      if (!progress)
        progress.emplace(total, arguments.raw_data == RawData::scenes ? "scans" : "samples");
      if (done > 0) progress->update(done, "preparing");
      return caught_signal() == 0;
    };
    catch_signals();
    prepared = prepare(arguments.raw_data, arguments.source, arguments.out, options);
  } catch (const std::runtime_error& failure) {
    if (caught_signal() == 0) throw;
    tell({failure.what()});
    if (arguments.json) print(error_json(failure.what()));
    return 128 + caught_signal();
  }
  tell(prepared.warnings);
  for (const SkippedFile& file : prepared.skipped)
    tell({fmt::format("skipped {}: {}", file.path, file.reason)});
  print(arguments.json ? as_json(prepared) : preparation_text(prepared, arguments.out));
  return 0;
}

int run_inspect(const Arguments& arguments) {
  InspectOptions options = arguments.inspection;
  options.data_key = arguments.config.data_options.data_key;
  options.label_key = arguments.config.data_options.label_key;
  const std::string facts = inspect(arguments.source, options);
  print(arguments.json ? facts + "\n" : inspection_text(arguments.source, Json::parse(facts)));
  return 0;
}

}  // namespace overspill::cli
