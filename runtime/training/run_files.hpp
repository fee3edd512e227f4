// The names in a run's folder, which docs/formats.md describes.
#pragma once

#include <fmt/format.h>

#include <charconv>
#include <filesystem>
#include <map>

namespace overspill::training {

inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kBestFile = "best.safetensors";
inline constexpr const char* kSettingsFile = "settings.json";
inline constexpr const char* kMetricsFile = "metrics.jsonl";
inline constexpr const char* kEvalFile = "eval.jsonl";
inline constexpr const char* kTraceFile = "trace.json";
inline constexpr const char* kReportFile = "report.html";
inline constexpr std::string_view kEventsPrefix = "events.out.tfevents.";

inline std::string checkpoint_name(std::int64_t step) {
  return fmt::format("checkpoint-{:08}.safetensors", step);
}
inline std::string events_name(std::int64_t number) {
  return fmt::format("{}{:010}.overspill", kEventsPrefix, number);
}

using NumberedFiles = std::map<std::int64_t, std::filesystem::path>;

/// The files that `name_for` gives for some number.
inline NumberedFiles list_numbered(const std::filesystem::path& folder,
                                   std::string (*name_for)(std::int64_t)) {
  NumberedFiles files;
  std::error_code unreadable;
  for (const std::filesystem::path& file :
       std::filesystem::directory_iterator(folder, unreadable)) {
    const std::string name = file.filename();
    const std::size_t digits = std::min(name.find_first_of("0123456789"), name.size());
    std::int64_t number = 0;
    std::from_chars(name.data() + digits, name.data() + name.size(), number);
    if (name == name_for(number)) files[number] = file;
  }
  return files;
}

inline NumberedFiles list_checkpoints(const std::filesystem::path& folder) {
  return list_numbered(folder, checkpoint_name);
}

}  // namespace overspill::training
