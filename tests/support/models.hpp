// Small models that between them use every layer, and batches for them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "overspill/overspill.hpp"
#include "support/checks.hpp"

namespace overspill::test {

struct Subject {
  std::string name;
  Model model;
};

/// `stretch` multiplies the size of a sample.
Subject small_cnn(double dropout_chance, std::int64_t stretch = 1);
Subject small_clip_model(double dropout_chance, std::int64_t stretch = 1);
Subject small_dgcnn(double dropout_chance, std::int64_t stretch = 1);
std::vector<Subject> small_models(double dropout_chance, std::int64_t stretch = 1);

struct Batch {
  Floats data;
  std::vector<std::int32_t> labels;
};

/// Samples differ in scale and offset, so that a tile's statistics are not the batch's.
Batch random_batch(const Model& model, std::int64_t samples, unsigned seed);

/// For the device under test.
TrainerOptions options_for(std::int64_t batch_size);

using Weights = std::map<std::string, Floats>;

Weights weights_of(Trainer& trainer, const Model& model);
/// All tensors end to end.
Floats joined(const Weights& weights);

/// Each tensor's L2 error must be under `tolerance` of its own size, plus the rounding of a weight.
void check_each_tensor(const Weights& actual, const Weights& expected, double tolerance);
Weights difference(Weights from, const Weights& taken);

/// Gives BatchNorm scales of both signs, since a negative one turns a maximum into a minimum.
void vary_norm_scales(Trainer& trainer, const Model& model);

/// The weights after `steps` steps on random batches, with evaluations in between.
Weights train(const Model& model, const TrainerOptions& options, int steps);

}  // namespace overspill::test
