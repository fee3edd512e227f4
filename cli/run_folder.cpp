#include "run_folder.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <system_error>

namespace overspill::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWeights = "model.safetensors";
/// An overwritten run's weights, until the new run has its own.
constexpr const char* kReplacedWeights = "replaced.safetensors";
constexpr const char* kMetrics = "metrics.jsonl";
constexpr const char* kSettings = "settings.json";

}  // namespace

RunFolder::RunFolder(const Arguments& arguments) : path_(arguments.out), model_(arguments.model) {
  std::error_code unreachable;
  if (path_.empty() || !fs::exists(path_, unreachable)) return;
  if (!fs::is_directory(path_)) {
    throw std::invalid_argument(fmt::format("--out: {} is not a folder", path_.string()));
  }
  for (const char* name : {kWeights, kMetrics, kSettings}) {
    if (!arguments.overwrite && fs::exists(path_ / name, unreachable)) {
      throw std::invalid_argument(
          fmt::format("--out: {} holds {} already; choose another folder, or add --overwrite",
                      path_.string(), name));
    }
  }
}

void RunFolder::begin(const std::string& settings) {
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
  if (!failure && fs::exists(path_ / kWeights, failure)) {
    fs::rename(path_ / kWeights, path_ / kReplacedWeights, failure);
  }
  if (!failure) {
    std::ofstream file(path_ / kSettings);
    file << settings << std::flush;
    if (file) metrics_.open(path_ / kMetrics);
    if (!file || !metrics_) failure.assign(errno, std::generic_category());
  }
  if (failure) {
    throw std::invalid_argument(
        fmt::format("--out: cannot write to {}: {}", path_.string(), failure.message()));
  }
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
