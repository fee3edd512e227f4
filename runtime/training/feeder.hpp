#pragma once

#include <future>
#include <vector>

#include "training/engine.hpp"

namespace overspill::training {

/// Reads the next batch straight into the idle bank of an engine while the current one runs. If
/// another user takes the banks in between, the batch is read again.
class Feeder {
 public:
  using Batch = Engine::Batch;

  /// Checks that `samples` suit the engine's model. Unless `labelled`, their labels are passed
  /// over.
  Feeder(Engine& engine, Samples& samples, Augmentation augmentation, bool labelled = true);
  ~Feeder() { engine_.claim_banks(); }
  Feeder(const Feeder&) = delete;
  Feeder& operator=(const Feeder&) = delete;

  /// Starts to read this rank's share of a batch. `key` seeds its augmentation. The previous one
  /// must have been taken.
  void request(const std::vector<std::int64_t>& indices, std::uint64_t key = 0);
  /// Waits for the requested batch, and throws if it could not be read.
  Batch take();
  /// The same, but leaves it to be taken, and returns nothing if there is none or it failed.
  std::optional<Batch> peek();

 private:
  void start();
  void fill(int bank);

  Engine& engine_;
  Samples& samples_;
  Augmentation augmentation_;
  bool labelled_;
  Shape shape_;
  std::vector<std::int64_t> indices_;  ///< Of the last request, as is the key.
  std::uint64_t key_ = 0;
  kernels::Range share_{0, 0};
  int next_bank_ = 0;
  bool peeked_ = false;
  std::shared_future<Batch> pending_;
};

}  // namespace overspill::training
