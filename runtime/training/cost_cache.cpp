#include "training/cost_cache.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "io/text.hpp"

namespace overspill::training {
namespace {

constexpr int kVersion = 2;  // Version 1 may hold the times of first runs, and is measured again.

bool is_sane(double figure, double most) { return figure >= 0 && figure <= most; }

}  // namespace

CostCache::CostCache(const std::filesystem::path& folder, std::string device)
    : device_(std::move(device)),
      path_(folder / fmt::format("costs-{:016x}.json", std::hash<std::string>()(device_))) {
  try {
    const auto json = nlohmann::json::parse(io::read_text(path_));
    if (json.at("version") != kVersion || json.at("device") != device_) return;
    auto tasks = json.at("task_seconds").get<std::map<std::string, double>>();
    std::erase_if(tasks, [](const auto& task) { return !is_sane(task.second, 1e6); });
    for (const auto& stored : json.at("links")) {
      const scheduler::Link link{
          .bytes_per_second = stored.at("bytes_per_second"),
          .interference_seconds_per_byte = stored.at("interference_seconds_per_byte")};
      if (link.bytes_per_second >= 1 && is_sane(link.interference_seconds_per_byte, 1))
        links[stored.at("staged_eighths")] = link;
    }
    pinnable_bytes = json.at("pinnable_bytes");
    task_seconds = std::move(tasks);
  } catch (const std::exception&) {
    links.clear();
  }
}

void CostCache::save() const {
  nlohmann::json json{{"version", kVersion},
                      {"device", device_},
                      {"pinnable_bytes", pinnable_bytes},
                      {"task_seconds", task_seconds}};
  for (const auto& [eighths, link] : links) {
    json["links"].push_back(
        {{"staged_eighths", eighths},
         {"bytes_per_second", link.bytes_per_second},
         {"interference_seconds_per_byte", link.interference_seconds_per_byte}});
  }
  try {
    std::filesystem::create_directories(path_.parent_path());
    io::replace_text(path_, json.dump(1));
  } catch (const std::exception&) {
    return;  // A read-only home must not stop a run.
  }
}

}  // namespace overspill::training
