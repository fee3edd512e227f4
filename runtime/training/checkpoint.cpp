// docs/formats.md describes the file.
#include <fmt/format.h>

#include <charconv>
#include <nlohmann/json.hpp>

#include "training/engine.hpp"
#include "training/run_config.hpp"

namespace overspill {
namespace {

constexpr std::int64_t kCheckpointVersion = 4;
constexpr const char* kVersionKey = "overspill_checkpoint";

const char* optimizer_name(Optimizer optimizer) {
  return optimizer == Optimizer::sgd ? "sgd" : "adam";
}

/// A checkpoint whose checksum holds.
class CheckpointFile {
 public:
  explicit CheckpointFile(const std::filesystem::path& path) : file(path) {
    if (!file.has_checksum()) refuse("it has no checksum");
    if (number(kVersionKey) > kCheckpointVersion) {
      throw std::runtime_error(
          fmt::format("{}: it was written by a later release of Overspill, in format {}",
                      path.string(), text(kVersionKey)));
    }
  }

  [[noreturn]] void refuse(const std::string& problem) const {
    throw std::invalid_argument(fmt::format("{}: {}", file.path().string(), problem));
  }

  [[nodiscard]] const std::string& text(const char* key) const {
    const auto found = file.metadata().find(key);
    if (found == file.metadata().end()) refuse("this is not a checkpoint");
    return found->second;
  }

  [[nodiscard]] std::int64_t number(const char* key) const {
    const std::string& digits = text(key);
    std::int64_t value = -1;
    std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (value < 0) refuse(fmt::format("its '{}' is not a count", key));
    return value;
  }

  [[nodiscard]] Precision precision() const {
    if (number(kVersionKey) < 2) return Precision::fp32;
    return text("precision") == "fp16"   ? Precision::fp16
           : text("precision") == "bf16" ? Precision::bf16
                                         : Precision::fp32;
  }
  [[nodiscard]] LossScale loss_scale() const {
    if (number(kVersionKey) < 2) return {};
    const std::string& digits = text("loss_scale");
    LossScale saved{0, number("clean_steps"), number("skipped_steps")};
    std::from_chars(digits.data(), digits.data() + digits.size(), saved.scale);
    if (!(saved.scale > 0 && std::isfinite(saved.scale)))
      refuse("its 'loss_scale' is not a positive number");
    if (saved.skipped_steps > number("steps")) refuse("it has skipped more steps than it has done");
    return saved;
  }

  [[nodiscard]] std::vector<std::array<std::int64_t, 2>> ranks() const try {
    if (number(kVersionKey) < 4) return {};
    return nlohmann::json::parse(text("ranks"));
  } catch (const nlohmann::json::exception&) {
    refuse("its 'ranks' is not a list of tiles and slabs");
  }

  io::SafetensorsReader file;
};

}  // namespace

CheckpointInfo read_checkpoint(const std::filesystem::path& path) {
  const CheckpointFile saved(path);
  return {saved.number("steps"),  saved.number("tile"),
          saved.text("platform"), saved.text("note"),
          saved.precision(),      saved.number(kVersionKey) < 3 ? 1 : saved.number("slabs"),
          saved.ranks()};
}

std::string Trainer::platform() const {
  const devices::Description& device = engine_->device();
  return fmt::format("Overspill " OVERSPILL_VERSION " on {}, {}", device.hardware,
                     device.rounding_key);
}

void Trainer::save_checkpoint(const std::filesystem::path& path, const std::string& note) {
  const TrainerOptions& options = engine_->options();
  io::Metadata facts{{kVersionKey, "1"},
                     {"steps", std::to_string(steps_done())},
                     {"tile", std::to_string(plan().tile)},
                     {"seed", std::to_string(options.seed)},
                     {"optimizer", optimizer_name(options.optimizer)},
                     {"platform", platform()},
                     {"note", note}};
  const LossScale scale = loss_scale();
  // It has the earliest version that can hold it: 2 is for 16 bits, 3 for slabs and 4 for ranks.
  const bool has_ranks = engine_->tilings().size() > 1;
  const bool has_slabs = has_ranks || plan().slabs > 1;
  if (has_ranks) facts["ranks"] = nlohmann::json(engine_->tilings()).dump();
  if (has_slabs) facts["slabs"] = std::to_string(plan().slabs);
  if (has_slabs || passes::storage_of(options.precision) != ir::Storage::f32 ||
      scale.skipped_steps > 0) {
    facts[kVersionKey] = has_ranks ? "4" : has_slabs ? "3" : "2";
    facts.insert({{"precision", training::name_of(options.precision)},
                  {"loss_scale", fmt::format("{}", scale.scale)},
                  {"clean_steps", std::to_string(scale.clean_steps)},
                  {"skipped_steps", std::to_string(scale.skipped_steps)}});
  }
  engine_->state().save(path, facts, true);
}

void Trainer::load_checkpoint(const std::filesystem::path& path) {
  CheckpointFile saved(path);
  const TrainerOptions& options = engine_->options();
  const auto require_same = [&](const char* key, const std::string& own) {
    if (saved.text(key) != own)
      saved.refuse(fmt::format("its {} is {}, not {}", key, saved.text(key), own));
  };
  require_same("seed", std::to_string(options.seed));
  require_same("optimizer", optimizer_name(options.optimizer));
  const std::int64_t steps = saved.number("steps");
  const LossScale scale = saved.loss_scale();

  training::StateDict& state = engine_->state();
  const auto entries = state.entries(true);
  auto shapes = saved.file.shapes();
  const auto take = [&](const std::string& name, const Shape& shape) {
    const auto stored = shapes.extract(name);
    if (!stored || stored.mapped() != shape) {
      saved.refuse(fmt::format("it has no '{}' of {}, so it is of another model or recipe", name,
                               ir::describe(shape)));
    }
  };
  for (const auto& [name, entry] : entries) take(name, entry.parameter->shape);
  for (const auto& counter : state.counters()) take(counter.first, {});
  shapes.erase(io::kChecksumName);
  if (!shapes.empty()) {
    saved.refuse(fmt::format("it also has '{}', so it is of another model or recipe",
                             shapes.begin()->first));
  }

  for (const auto& [name, entry] : entries) training::read_entry(saved.file, name, entry);
  for (auto& [name, count] : state.counters()) count = saved.file.read_count(name);
  engine_->set_progress(steps, scale);
}

}  // namespace overspill
