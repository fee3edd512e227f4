#include "training/run_folder.hpp"

#include <sys/file.h>

#include <array>
#include <fstream>

#include "io/safetensors.hpp"
#include "training/run_files.hpp"
#include "training/run_settings.hpp"

namespace overspill::training {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLockFile = ".lock";
/// An overwritten run's weights, until the new run has its own.
constexpr std::array kReplacements{std::pair{kWeightsFile, "replaced.safetensors"},
                                   std::pair{kBestFile, "replaced-best.safetensors"}};

[[noreturn]] void refuse_unwritable(const fs::path& folder, std::error_code failure) {
  const std::string message =
      fmt::format("--out: cannot write to {}: {}", folder.string(), failure.message());
  if (failure == std::errc::no_space_on_device) throw std::runtime_error(message);
  throw std::invalid_argument(message);
}

}  // namespace

RunFolder::RunFolder(const RunConfig& config, Notify notify)
    : config_(config), notify_(std::move(notify)), path_(config.out) {
  std::error_code unreachable;
  if (only_reads() || path_.empty() || !fs::exists(path_, unreachable)) return;
  if (!fs::is_directory(path_)) {
    throw std::invalid_argument(fmt::format("--out: {} is not a folder", path_.string()));
  }
  lock();
  require_unused();
}

/// The system lets go of the lock when the process ends, however it does.
void RunFolder::lock() {
  try {
    lock_ = std::make_unique<OpenFile>(path_ / kLockFile);
  } catch (const std::system_error& failure) {
    refuse_unwritable(path_, failure.code());
  }
  if (flock(lock_->descriptor(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK)
      return notify_(
          {path_.string() + " cannot be locked on this file system, so start no second run there"});
    std::string holder;
    std::getline(std::ifstream(path_ / kLockFile), holder);
    throw std::invalid_argument(
        fmt::format("--out: {} is locked, since another run is using it{}; wait for that one, or "
                    "choose another folder",
                    path_.string(), holder.empty() ? "" : " (" + holder + ")"));
  }
  std::array<char, 64> host{};
  gethostname(host.data(), host.size() - 1);
  lock_->truncate(0);
  lock_->append(fmt::format("process {} on {}\n", getpid(), host.data()));
}

void RunFolder::require_unused() const {
  if (config_.overwrite) return;
  const NumberedFiles checkpoints = list_checkpoints(path_);
  std::vector<std::string> names;
  const bool trains = config_.purpose == Purpose::train;
  if (trains && !config_.resume) {
    names = {kWeightsFile, kBestFile, kMetricsFile, kEvalFile, kSettingsFile};
    if (!checkpoints.empty()) names.push_back(checkpoints.begin()->second.filename());
  } else if (trains && checkpoints.empty()) {
    names = {kWeightsFile};  // They are saved after a checkpoint, so someone has removed that.
  }
  if (!trains || (config_.profile && !config_.resume))
    names.insert(names.end(), {kTraceFile, kReportFile});
  for (const std::string& name : names) {
    std::error_code unreachable;
    if (!fs::exists(path_ / name, unreachable)) continue;
    throw std::invalid_argument(fmt::format(
        "--out: {} holds {} already{}; {}choose another folder, or {} --overwrite", path_.string(),
        name, trains && config_.resume ? ", but no checkpoint to resume" : "",
        trains && !config_.resume ? "add --resume to go on with that run, " : "",
        config_.resume ? "replace it with" : "add"));
  }
}

std::optional<CheckpointInfo> RunFolder::find_checkpoint() {
  const NumberedFiles checkpoints = list_checkpoints(path_);
  std::vector<std::string> damage;
  // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot parse libstdc++'s reverse_view.
  for (auto file = checkpoints.rbegin(); file != checkpoints.rend(); ++file) {
    try {
      const CheckpointInfo info = read_checkpoint(file->second);
      checkpoint_ = file->second;
      for (std::string& problem : damage) problem += "; going back to the checkpoint before it";
      notify_(damage);
      return info;
    } catch (const std::invalid_argument& problem) {
      damage.emplace_back(problem.what());
    }
  }
  if (damage.empty()) return std::nullopt;
  throw std::invalid_argument(
      fmt::format("--resume: {}, and there is no earlier checkpoint that is whole. Restore a copy, "
                  "or start a new run from {} with --init",
                  damage.front(), (path_ / kWeightsFile).string()));
}

std::int64_t RunFolder::find_step_with_good_loss() const {
  std::int64_t found = 0;
  for (const auto& [step, file] : list_checkpoints(path_)) {
    try {
      RunState state = RunState::from(read_checkpoint(file));
      if (state.losses.add(state.last.loss)) found = step;
    } catch (const std::invalid_argument&) {
      continue;  // A damaged one is nothing to go back to.
    }
  }
  return found;
}

std::optional<CheckpointInfo> RunFolder::go_back_to(std::int64_t step) try {
  const fs::path file = path_ / checkpoint_name(step);
  const CheckpointInfo info = read_checkpoint(file);
  checkpoint_ = file;
  return info;
} catch (const std::invalid_argument& problem) {
  notify_({fmt::format("warning: the last good checkpoint cannot be used: {}", problem.what())});
  return std::nullopt;
}

std::optional<Tiling> RunFolder::find_earlier_start(const Json& settings) {
  Json earlier;
  try {
    earlier = read_settings(path_);
    restarts_ = compare_settings(earlier, settings).empty();
  } catch (const std::invalid_argument&) {
    restarts_ = false;
  }
  if (restarts_) {
    const auto has = [&](const char* key) {
      return earlier[key] > 0 && earlier[key].is_number_integer();
    };
    if (!has("tile")) return std::nullopt;
    return Tiling{earlier["tile"], has("slabs") ? earlier["slabs"].get<std::int64_t>() : 1};
  }
  for (const char* name : {kBestFile, kMetricsFile, kEvalFile, kSettingsFile}) {
    // A start of ours that failed leaves logs that are worth nothing.
    if (!fs::exists(path_ / name) || (earlier.is_object() && name != std::string_view(kBestFile)))
      continue;
    throw std::invalid_argument(
        fmt::format("--out: {} holds another run's {}, and no checkpoint to resume; choose another "
                    "folder, or replace it with --overwrite",
                    path_.string(), name));
  }
  return std::nullopt;
}

fs::path RunFolder::follow_replaced(const fs::path& weights) const {
  std::error_code absent;
  for (const auto& [name, spare] : kReplacements) {
    if (weights.filename() == name &&
        fs::equivalent(fs::absolute(weights).parent_path(), path_, absent) &&
        fs::exists(path_ / spare, absent))
      return path_ / spare;
  }
  return weights;
}

void RunFolder::create() {
  if (lock_ || only_reads()) return;
  std::error_code failure;
  if (path_.empty()) {
    // Creating the folder is the test, so two runs that start together get different ones.
    for (int number = 1; !failure; ++number) {
      path_ =
          fs::path("runs") / fmt::format("{}-{}", fs::path(config_.model).stem().string(), number);
      if (fs::create_directories(path_, failure)) break;
    }
  } else {
    fs::create_directories(path_, failure);
  }
  if (failure) refuse_unwritable(path_, failure);
  lock();
  // Another run may have come and gone while this one was planning.
  if (!list_checkpoints(path_).empty() && config_.resume)
    throw std::invalid_argument(
        fmt::format("--out: another run has just used {}; try again", path_.string()));
  require_unused();
}

/// In an order that a kill can interrupt anywhere, and leave no mixture of two runs to resume.
void RunFolder::clear_earlier_run() const {
  for (const auto& [name, spare] : kReplacements) {
    if (fs::exists(path_ / name)) fs::rename(path_ / name, path_ / spare);
  }
  for (const auto& file : list_checkpoints(path_)) fs::remove(file.second);
  for (const auto& file : list_numbered(path_, events_name)) fs::remove(file.second);
  fs::remove(path_ / kEvalFile);
  if (!fs::exists(path_ / kSettingsFile)) return;
  for (const char* name : {kTraceFile, kReportFile}) fs::remove(path_ / name);
}

void RunFolder::begin(const Json& settings) {
  create();
  for (const fs::path& file : fs::directory_iterator(path_)) {  // What a kill left half written.
    const std::string name = file.filename();
    if (name.starts_with('.') && name.find(".safetensors.partial-") != std::string::npos)
      fs::remove(file);
  }
  if (checkpoint_.empty() && !restarts_) clear_earlier_run();
  io::write_checked_json(path_ / kSettingsFile, settings);
}

void RunFolder::save_checkpoint(Trainer& trainer, const RunState& state) {
  const fs::path saved = path_ / checkpoint_name(trainer.steps_done());
  trainer.save_checkpoint(saved, state.note());
  if (saved == checkpoint_) return;
  for (const auto& [step, file] : list_checkpoints(path_)) {
    if (file != saved && file != checkpoint_ && step != state.good_step) fs::remove(file);
  }
  checkpoint_ = saved;
}

void RunFolder::save_latest(Trainer& trainer) const {
  trainer.save_weights(path_ / kWeightsFile);
  for (const auto& names : kReplacements) fs::remove(path_ / names.second);
}

void RunFolder::save_best(Trainer& trainer, const Best& best, const std::string& test_data) const {
  trainer.save_weights(
      path_ / kBestFile,
      dump({{"step", best.step}, {"score", best.score}, {"test_data", test_data}}));
}

std::optional<Best> RunFolder::find_best(const std::string& test_data) const {
  const fs::path file = path_ / kBestFile;
  if (!fs::exists(file)) return std::nullopt;
  std::string cause = "the test data has changed";
  try {
    const Json note = Json::parse(io::SafetensorsReader(file).metadata().at("note"));
    if (note.at("test_data") == test_data) return Best{note.at("step"), note.at("score")};
  } catch (const std::invalid_argument& damage) {
    cause = damage.what();
  } catch (const std::exception&) {
    cause = "the best weights no longer tell their score";
  }
  fs::path aside;
  for (int number = 1; aside.empty() || fs::exists(aside); ++number)
    aside = path_ / fmt::format("earlier-best-{}.safetensors", number);
  fs::rename(file, aside);
  notify_({fmt::format("warning: {}, so scoring starts again; the best weights so far are now {}",
                       cause, aside.string())});
  return std::nullopt;
}

}  // namespace overspill::training
