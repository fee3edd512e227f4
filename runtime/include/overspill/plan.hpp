#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "overspill/model.hpp"

namespace overspill {

enum class Optimizer : std::uint8_t { sgd, adam, adamw };
enum class Strategy : std::uint8_t { automatic, offload, recompute };
/// `tf32` lets a CUDA card round the inputs of products to 10 bits. The CPU ignores it. `fp16` and
/// `bf16` are mixed precision: activations have 16 bits, and weights and sums keep 32.
enum class Precision : std::uint8_t { fp32, tf32, fp16, bf16 };

/// The hyperparameters of some parameters for one step, with PyTorch's meaning.
struct ParameterGroup {
  double learning_rate = 0;
  double momentum = 0;  ///< SGD's. It needs `TrainerOptions::momentum` above 0, for its memory.
  double weight_decay = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  bool nesterov = false;
};

struct Ranks;

struct TrainerOptions {
  std::int64_t batch_size = 0;
  /// The size of a shorter batch that will also come, so that the arenas leave room for its plan.
  std::optional<std::int64_t> last_batch_size;

  Optimizer optimizer = Optimizer::sgd;
  double momentum = 0;  ///< SGD's. Adam has betas of 0.9 and 0.999, and an epsilon of 1e-8.
  double weight_decay = 0;
  double label_smoothing = 0;                 ///< The loss is the mean cross-entropy.
  std::vector<float> class_weights;           ///< Empty, or one for each class.
  std::optional<std::int32_t> ignored_label;  ///< It counts in neither the loss nor the metrics.
  std::optional<double> clip_gradient_norm;   ///< The greatest L2 norm of all gradients together.
  /// BatchNorm takes its statistics from each so many samples, and its running ones from the first.
  std::optional<std::int64_t> batch_norm_group;
  std::uint64_t seed = 0;  ///< For initial weights, dropout, shuffling and augmentation.
  std::filesystem::path initial_weights;  ///< A safetensors file; if empty, they are drawn.
  Precision precision = Precision::fp32;
  /// If false, a card may convolve with faster kernels, whose bits vary from run to run.
  bool deterministic = true;

  // Shell patterns for tensors or for the modules that hold them. One that starts with `!` takes
  // names back out.
  std::vector<std::string> redrawn;            ///< Not read from `initial_weights`.
  std::vector<std::string> frozen;             ///< As with PyTorch's `requires_grad = False`.
  std::vector<std::string> frozen_statistics;  ///< BatchNorm layers that stay in evaluation mode.

  /// The trainer cannot step, and needs no memory for that. Its plan is that of evaluation.
  bool evaluation_only = false;

  // For one device, tile, count of slabs and seed, nothing from here on changes a bit of the
  // weights.
  std::string device = "auto";               ///< "auto", "cpu", "cuda" or "cuda:N".
  std::optional<std::size_t> device_memory;  ///< By default what is free, less a reserve.
  std::optional<std::size_t> host_memory;
  std::optional<std::int64_t> tile;  ///< Samples a tile. It changes rounding only.
  Strategy strategy = Strategy::automatic;
  std::optional<double> link_bandwidth;  ///< Bytes a second. Slows the CPU back end's copies.
  /// A folder. If it is given, a model that does not fit has its kernels and the link timed on the
  /// device before it is scheduled, and the figures and plans are kept there. Otherwise costs are
  /// estimates.
  std::filesystem::path cost_cache;
  /// For `plan` alone: a card to plan for, such as "gtx1050ti", or a JSON file that describes one.
  std::string machine;
  /// Cuts each sample into so many along its first spatial axis, or its points into so many runs.
  /// It changes rounding only. By default a sample is cut if it does not fit and no tile is given.
  std::optional<std::int64_t> slabs;
  /// The command and the Python package set this, to train on several devices.
  std::shared_ptr<const Ranks> ranks;
};

/// What becomes of the activations that a layer, and the nameless ones after it, save for backward.
struct LayerPlan {
  std::string name;
  std::size_t kept_bytes = 0;
  std::size_t offloaded_bytes = 0;
  std::size_t recomputed_bytes = 0;
  std::size_t streamed_state_bytes = 0;  ///< Weights and optimiser state that live on the host.
};

/// One training step. Times are predictions, for the machine that `costs` names.
struct PlanSummary {
  std::size_t device_bytes = 0;
  std::size_t host_bytes = 0;
  std::size_t peak_live_bytes = 0;
  std::size_t in_core_bytes = 0;         ///< With everything kept; untiled unless a tile was asked.
  std::size_t minimum_device_bytes = 0;  ///< At the tile and slabs asked for, or else at any.
  std::int64_t tile = 0;
  std::size_t tasks = 0;  ///< Without the recomputed ones.
  std::size_t recomputed_tasks = 0;
  std::size_t upload_bytes = 0;
  std::size_t download_bytes = 0;
  double step_flops = 0;  ///< Of products, convolutions and distances, without recomputation.
  double predicted_seconds = 0;
  double recompute_seconds = 0;   ///< A part of the predicted time, as is the next.
  double copy_delay_seconds = 0;  ///< What copies add, by stalls or by slowing compute.
  double in_core_seconds = 0;
  double lower_bound_seconds = 0;
  double planning_seconds = 0;
  std::string costs;  ///< Whose they are, and whether estimated or measured.
  std::vector<LayerPlan> layers;
  std::vector<std::string> notes;  ///< What a user should be told, such as why no GPU is used.
  // Counted for CUDA on any device, with what is recomputed. docs/performance.md has the rules.
  std::size_t launches = 0;      ///< Kernel launches and library calls.
  std::size_t kernel_bytes = 0;  ///< What those read and write on the device.

  Precision precision = Precision::fp32;
  Precision recommended_precision = Precision::fp32;  ///< For the device.
  /// Among the notes, if the device has to compute its 16-bit products in 32. Otherwise empty.
  std::string precision_note;

  /// The names of the model's host tasks. No prediction includes the time that their caller takes.
  std::vector<std::string> host_operators;

  std::int64_t slabs = 1;  ///< Of a sample's largest tensors.
  std::size_t halo_bytes =
      0;  ///< Copied on the device, to join slabs with their neighbours' edges.
  std::string minimum_set_by;  ///< The operator and the layer behind `minimum_device_bytes`.

  std::int64_t ranks = 1;  ///< With several, all other figures are for one of them.
  std::size_t collectives = 0;
  std::size_t collective_bytes = 0;     ///< What this rank gives to those.
  double collective_delay_seconds = 0;  ///< What they add to the predicted time.
};

class BudgetError : public std::runtime_error {
 public:
  enum class Memory : std::uint8_t { device, host };

  BudgetError(const std::string& message, Memory memory, std::size_t least_bytes)
      : std::runtime_error(message), memory_(memory), least_bytes_(least_bytes) {}

  [[nodiscard]] Memory memory() const { return memory_; }
  /// A budget that would do, if the other one stays as it is.
  [[nodiscard]] std::size_t least_bytes() const { return least_bytes_; }

 private:
  Memory memory_;
  std::size_t least_bytes_;
};

/// The plan that a Trainer would follow. Needs no GPU and allocates no tensors.
PlanSummary plan(const Model& model, const TrainerOptions& options);

/// Such as "1.50 GiB". It rounds up, so that a least budget can be typed back as it is shown.
std::string format_bytes(std::size_t bytes);
/// Reads "4GiB", "3.5 GiB" or "4g" (binary), "4GB" (decimal), or plain bytes.
std::size_t parse_bytes(const std::string& text);

/// The object that `overspill plan --json` prints.
std::string to_json(const PlanSummary& plan);

}  // namespace overspill
