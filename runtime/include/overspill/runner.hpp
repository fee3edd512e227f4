#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "overspill/plan.hpp"

namespace overspill {

/// Runs a model forward and backward within the budgets, for a caller that owns the weights, the
/// loss and the optimiser. Both passes are one plan, which pauses between them. For one thread at a
/// time.
class Runner {
 public:
  /// Of the options, it takes the device, the budgets, the precision, `deterministic`, and what
  /// shapes a plan.
  explicit Runner(const TrainerOptions& options);
  ~Runner();
  Runner(Runner&&) noexcept;
  Runner& operator=(Runner&&) noexcept;

  /// "cpu" or "cuda:N".
  [[nodiscard]] std::string device() const;

  /// Goes on with this batch size, and an imported model that has only `outputs`. The latest 32
  /// plans are kept for as long as their models are, and share the arenas. If it throws, the model
  /// before stays. Either way, the slots have to be asked for and filled anew.
  void load(const Model& model, std::int64_t samples);
  /// The same in another precision than the options'. fp32 and tf32 both mean whichever they have.
  /// Slots hold 32 bits in any case, and with fp16 it is for the caller to scale the loss.
  void load(const Model& model, std::int64_t samples, Precision precision);
  [[nodiscard]] PlanSummary plan() const;

  // Slots in host memory, by their places in the model's lists. Each holds a value in its own
  // layout, for all samples. From `forward` to `backward`, only the outputs' gradients may be
  // written.
  [[nodiscard]] std::span<std::byte> parameter(std::size_t index);
  [[nodiscard]] std::span<std::byte> input(std::size_t index);
  [[nodiscard]] std::span<std::byte> output(std::size_t index);
  /// Empty if the output takes no gradient.
  [[nodiscard]] std::span<std::byte> output_gradient(std::size_t index);
  /// The parameter's own slot, which `backward` overwrites, or empty if no gradient reaches it.
  [[nodiscard]] std::span<std::byte> parameter_gradient(std::size_t index);
  /// Empty if no gradient reaches the input.
  [[nodiscard]] std::span<std::byte> input_gradient(std::size_t index);

  /// Reads the parameters and inputs, writes the outputs, and updates the running statistics among
  /// the parameters. Dropout's masks follow from `seed`. Like `load`, it abandons a forward pass
  /// that has not had its backward pass.
  void forward(std::uint64_t seed);
  /// The same for a part of a larger batch, whose samples get the masks that they would have there.
  void forward(std::uint64_t seed, std::int64_t first_sample);
  /// Once after a forward pass: reads the outputs' gradients, and writes the others.
  void backward();

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace overspill
