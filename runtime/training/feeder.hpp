#pragma once

#include <future>
#include <vector>

#include "training/engine.hpp"

namespace overspill::training {

/// Reads the next batch straight into the idle bank of an engine while the current one runs.
class Feeder {
 public:
  using Batch = Engine::Batch;

  /// Checks that `samples` suit the engine's model.
  Feeder(Engine& engine, Samples& samples, Augmentation augmentation);

  /// Starts to read a batch. `key` seeds its augmentation. The previous one must have been taken.
  void request(std::vector<std::int64_t> indices, std::uint64_t key = 0);
  /// Waits for the requested batch, and throws if it could not be read.
  Batch take();
  /// The same, but leaves it to be taken, and returns nothing if there is none or it failed.
  std::optional<Batch> peek();

 private:
  void fill(int bank, const std::vector<std::int64_t>& indices, std::uint64_t key);

  Engine& engine_;
  Samples& samples_;
  Augmentation augmentation_;
  Shape shape_;
  int next_bank_ = 0;
  bool peeked_ = false;
  std::shared_future<Batch> pending_;  ///< Last, since its destructor waits for the reader.
};

}  // namespace overspill::training
