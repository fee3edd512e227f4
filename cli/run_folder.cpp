#include "run_folder.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "profile_report.hpp"

namespace overspill::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWeights = "model.safetensors";
/// An overwritten run's weights, until the new run has its own.
constexpr const char* kReplacedWeights = "replaced.safetensors";
constexpr const char* kMetrics = "metrics.jsonl";
constexpr const char* kSettings = "settings.json";

void require_written(const fs::path& folder, std::error_code failure) {
  if (!failure) return;
  throw std::invalid_argument(
      fmt::format("--out: cannot write to {}: {}", folder.string(), failure.message()));
}

}  // namespace

RunFolder::RunFolder(const Arguments& arguments) : path_(arguments.out), model_(arguments.model) {
  std::error_code unreachable;
  if (path_.empty() || !fs::exists(path_, unreachable)) return;
  if (!fs::is_directory(path_)) {
    throw std::invalid_argument(fmt::format("--out: {} is not a folder", path_.string()));
  }
  std::vector<const char*> names;
  if (arguments.command == Command::train) names = {kWeights, kMetrics, kSettings};
  if (arguments.command == Command::profile || arguments.profile)
    names.insert(names.end(), {kTraceFile, kReportFile});
  for (const char* name : names) {
    if (!arguments.overwrite && fs::exists(path_ / name, unreachable)) {
      throw std::invalid_argument(
          fmt::format("--out: {} holds {} already; choose another folder, or add --overwrite",
                      path_.string(), name));
    }
  }
}

void RunFolder::create() {
  std::error_code failure;
  if (path_.empty()) {
    // Creating the folder is the test, so two runs that start together get different ones.
    for (int number = 1; !failure; ++number) {
      path_ = fs::path("runs") / fmt::format("{}-{}", model_, number);
      if (fs::create_directories(path_, failure)) break;
    }
  } else {
    fs::create_directories(path_, failure);
  }
  if (!failure && access(path_.c_str(), W_OK) != 0) failure.assign(errno, std::generic_category());
  require_written(path_, failure);
}

void RunFolder::begin(const std::string& settings) {
  create();
  std::error_code failure;
  if (fs::exists(path_ / kSettings, failure)) {  // These would describe the run that is replaced.
    for (const char* name : {kTraceFile, kReportFile}) fs::remove(path_ / name, failure);
  }
  if (fs::exists(path_ / kWeights, failure)) {
    fs::rename(path_ / kWeights, path_ / kReplacedWeights, failure);
  }
  if (!failure) {
    std::ofstream file(path_ / kSettings);
    file << settings << std::flush;
    if (file) metrics_.open(path_ / kMetrics);
    if (!file || !metrics_) failure.assign(errno, std::generic_category());
  }
  require_written(path_, failure);
}

void RunFolder::log_step(const std::string& line) {
  if (metrics_ << line << std::flush) return;
  throw std::system_error(errno, std::generic_category(),
                          "cannot write " + (path_ / kMetrics).string());
}

void RunFolder::save_weights(Trainer& trainer) const {
  trainer.save_weights(path_ / kWeights);
  fs::remove(path_ / kReplacedWeights);
}

}  // namespace overspill::cli
