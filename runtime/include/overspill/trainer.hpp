#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "overspill/data.hpp"
#include "overspill/plan.hpp"
#include "overspill/profile.hpp"

namespace overspill {

namespace training {
class Engine;
}

/// The values of one of a model's inputs, for a whole batch.
using Input = std::variant<std::span<const float>, std::span<const std::int32_t>,
                           std::span<const std::int64_t>>;

enum class Schedule : std::uint8_t { constant, cosine, step };

enum class Augmentation : std::uint8_t {
  none,
  shuffle_points,  ///< Labels for each point follow their points.
  deform_points,   ///< Also scales x, y and z by 2/3 to 3/2 each, and shifts them by up to 0.2.
  crop_and_flip,   ///< For images and clips, as docs/commands.md describes.
};

struct FitOptions {
  std::int64_t steps = 0;  ///< The length of the whole run, and of the cosine.
  double learning_rate = 0;
  Schedule schedule = Schedule::constant;
  double min_learning_rate = 0;   ///< Where the cosine ends.
  std::int64_t step_epochs = 30;  ///< The step schedule multiplies by `gamma` this often.
  double gamma = 0.1;
  bool shuffle = true;
  bool drop_last = false;  ///< Leaves out an epoch's last batch if it is short.
  Augmentation augmentation = Augmentation::none;
  /// Step s of these has s / `warmup_steps` of the rate. The cosine starts after them.
  std::int64_t warmup_steps = 0;
};

struct StepReport {
  std::int64_t step = 0;  ///< From 1, as is the epoch.
  std::int64_t epoch = 0;
  double loss = 0;
  double learning_rate = 0;
  double seconds = 0;       ///< Since the previous step ended, loading included.
  double loss_scale = 0;    ///< Under fp16, what this step used. Otherwise zero.
  bool overflowed = false;  ///< So the step made no update.
};

/// Fractions. A class that no label names has no IoU, and is left out of the means.
struct Metrics {
  std::int64_t samples = 0;
  double accuracy = 0;
  double mean_class_accuracy = 0;
  double miou = 0;
  std::vector<std::optional<double>> class_iou;
  std::vector<std::optional<double>> class_accuracy;
  /// Counts, by label and then by prediction. Empty past 1,000 classes.
  std::vector<std::vector<std::int64_t>> confusion;
};

/// Where predictions go, as docs/formats.md describes. Either may be empty.
struct PredictionPaths {
  std::filesystem::path hdf5;
  std::filesystem::path ply_folder;  ///< Only for a label on each point of a cloud.
};

/// Under fp16, what the loss is multiplied by, as with PyTorch's GradScaler. A step whose gradients
/// overflow counts as done but makes no update, and halves it. 2,000 others in a row double it.
struct LossScale {
  double scale = 65536;
  std::int64_t clean_steps = 0;    ///< Since the last overflow or doubling.
  std::int64_t skipped_steps = 0;  ///< In all.
};

struct CheckpointInfo {
  std::int64_t steps = 0;
  std::int64_t tile = 0;
  std::string platform;  ///< All else that the bits depend on, as `Trainer::platform` gives it.
  std::string note;
  Precision precision = Precision::fp32;  ///< tf32 counts as fp32.
  std::int64_t slabs = 1;
  /// The tile and the slabs of each rank, if it was trained on several.
  std::vector<std::array<std::int64_t, 2>> ranks;
};

/// Reads the whole file. Throws std::invalid_argument if it is damaged, and std::runtime_error if
/// it is from a later release.
CheckpointInfo read_checkpoint(const std::filesystem::path& path);

/// Owns a model's weights, its optimiser's state and both arenas. For one thread at a time.
class Trainer {
 public:
  /// Plans, verifies and allocates. No step needs more memory than is taken here.
  Trainer(const Model& model, const TrainerOptions& options);
  ~Trainer();
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;

  [[nodiscard]] const PlanSummary& plan() const;
  /// "cpu" or "cuda:N".
  [[nodiscard]] std::string device() const;
  /// Such as the card's model.
  [[nodiscard]] std::string hardware() const;
  /// The release, the hardware, its libraries and its threads.
  [[nodiscard]] std::string platform() const;
  [[nodiscard]] std::int64_t steps_done() const;
  /// For state that was trained elsewhere. Adam's correction and dropout's draws follow the count.
  void set_steps_done(std::int64_t steps);
  [[nodiscard]] LossScale loss_scale() const;

  /// One update on at most `batch_size` samples. Returns their loss before it. A size that the
  /// options did not announce is planned now, inside the same arenas. If the loss is not finite,
  /// the step changes nothing and does not count.
  double step(const std::vector<Input>& inputs, std::span<const std::int32_t> labels,
              double learning_rate);

  /// The same with the hyperparameters of each group that an imported model names. The last also
  /// serves all later ones. A model that computes its own loss takes no labels, and its targets
  /// follow its inputs.
  double step(const std::vector<Input>& inputs, std::span<const std::int32_t> labels,
              const std::vector<ParameterGroup>& groups);

  /// A step of an imported model that has `outputs` and no loss. After the forward pass, `loss` is
  /// called on this thread. It reads each `output`, writes each `output_gradient` and returns the
  /// loss. If it throws or the loss is not finite, the step changes nothing and does not count.
  double step_with(const std::vector<Input>& inputs, const std::vector<ParameterGroup>& groups,
                   const std::function<double()>& loss);

  /// One of an imported model's `outputs`, from the latest step. Valid until the next one, or until
  /// the model is switched.
  [[nodiscard]] std::span<const std::byte> output(std::size_t index) const;
  /// Where `step_with` reads the loss's gradient by that output. Empty if it takes none.
  [[nodiscard]] std::span<std::byte> output_gradient(std::size_t index);

  /// Goes on with another batch size, or a model with the same state_dict, such as one imported for
  /// longer sequences. Its plans keep to the same budgets, and are kept for as long as `model` is.
  /// The arenas grow if they must, for which the host briefly holds a second copy of the state.
  void switch_model(const Model& model, std::int64_t batch_size);

  /// The logits of at most `batch_size` samples in evaluation mode, with the classes innermost.
  std::vector<float> predict(const std::vector<Input>& inputs);

  /// Steps a model with one input until `options.steps` are done in all, or `on_step` returns
  /// false. Throws std::runtime_error, naming the step, if the loss stops being finite.
  /// `on_step` may evaluate, predict and save.
  void fit(Samples& samples, const FitOptions& options,
           const std::function<bool(const StepReport&)>& on_step = {});

  /// Covers every sample, unless `on_batch`, which is told how many are done, returns false.
  Metrics evaluate(Samples& samples, const std::function<bool(std::int64_t)>& on_batch = {});
  /// Writes each sample's logits and label. If `on_batch` returns false, no HDF5 file appears.
  void predict(Samples& samples, const PredictionPaths& paths,
               const std::function<bool(std::int64_t)>& on_batch = {});

  /// Times every task and copy of `steps` steps, after leaving out the next `skipped`, by events on
  /// their streams. Time between steps counts as waiting for data. A profile holds at most two
  /// million tasks and copies; more are refused here.
  void start_profile(std::int64_t steps, std::int64_t skipped = 0);
  /// Ends the profile, which needs one step at least. Its advice takes some seconds of planning.
  /// Both can be called from `on_step`.
  Profile finish_profile();

  /// An entry of the state_dict or of a checkpoint, by its name and in PyTorch's order of elements.
  [[nodiscard]] std::vector<float> tensor(const std::string& name);
  void set_tensor(const std::string& name, std::span<const float> values);

  /// Writes the state_dict as safetensors, with any `note` in its metadata. An earlier file stays
  /// whole until the new one is. Throws std::runtime_error, and writes nothing, if a weight is not
  /// finite.
  void save_weights(const std::filesystem::path& path, const std::string& note = {});

  /// The same, with the optimiser's state, the seed, the loss scale and the count of steps. The
  /// schedule, the order of batches and all random numbers follow from those.
  void save_checkpoint(const std::filesystem::path& path, const std::string& note = {});
  /// It must be of this model, optimiser and seed, or it is refused and nothing changes. On the
  /// same platform, tile and slabs, training then goes on bit for bit.
  void load_checkpoint(const std::filesystem::path& path);

 private:
  std::unique_ptr<training::Engine> engine_;
};

}  // namespace overspill
