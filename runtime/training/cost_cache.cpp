#include "training/cost_cache.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "io/text.hpp"

namespace overspill::training {
namespace {

constexpr int kVersion = 1;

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
    const scheduler::Link stored{
        .bytes_per_second = json.at("link_bytes_per_second"),
        .interference_seconds_per_byte = json.at("interference_seconds_per_byte")};
    if (stored.bytes_per_second < 1 || !is_sane(stored.interference_seconds_per_byte, 1)) return;
    task_seconds = std::move(tasks);
    link = stored;
  } catch (const std::exception&) {
    link.reset();
  }
}

void CostCache::save() const {
  const nlohmann::json json{
      {"version", kVersion},
      {"device", device_},
      {"link_bytes_per_second", link.value().bytes_per_second},
      {"interference_seconds_per_byte", link.value().interference_seconds_per_byte},
      {"task_seconds", task_seconds}};
  try {
    std::filesystem::create_directories(path_.parent_path());
    io::replace_text(path_, json.dump(1));
  } catch (const std::exception&) {
    return;  // A read-only home must not stop a run.
  }
}

}  // namespace overspill::training
