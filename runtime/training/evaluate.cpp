// Passes over a data set in evaluation mode.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "io/predictions.hpp"
#include "io/sampling.hpp"
#include "training/agreement.hpp"
#include "training/feeder.hpp"
#include "training/stored_samples.hpp"

namespace overspill {
namespace {

using ir::Index;

struct ClassCounts {
  double labelled = 0;
  double predicted = 0;
  double both = 0;
};

/// Intersections and unions are summed over all points first, as published mIoU figures are.
void measure(const std::vector<ClassCounts>& classes, Metrics& metrics) {
  double labels = 0;
  double present = 0;
  for (const ClassCounts& counts : classes) {
    auto& iou = metrics.class_iou.emplace_back();
    auto& accuracy = metrics.class_accuracy.emplace_back();
    if (counts.labelled == 0) continue;
    iou = counts.both / (counts.labelled + counts.predicted - counts.both);
    accuracy = counts.both / counts.labelled;
    metrics.miou += *iou;
    metrics.mean_class_accuracy += *accuracy;
    metrics.accuracy += counts.both;
    labels += counts.labelled;
    ++present;
  }
  if (present == 0) return;
  metrics.accuracy /= labels;
  metrics.mean_class_accuracy /= present;
  metrics.miou /= present;
}

/// One batch of all ranks.
struct Inferred {
  Index first_sample;
  std::vector<std::int32_t> choices;
  // Each of these is empty unless it was wanted.
  std::vector<std::int32_t> labels;
  std::vector<float> logits;
  std::vector<float> inputs;
};

struct Wanted {
  bool labels = false;
  bool logits = false;
  bool inputs = false;
};

/// Every rank's, end to end.
template <class Number>
std::vector<Number> from_all_ranks(devices::Team* team, std::span<const Number> own) {
  std::vector<Number> all(own.begin(), own.end());
  if (team == nullptr) return all;
  for (const std::vector<Number>& part : team->gather_lists(std::exchange(all, {})))
    all.insert(all.end(), part.begin(), part.end());
  return all;
}

/// `first_sample` is for a message.
std::vector<std::int32_t> choose(std::span<const float> logits, const ir::Type& output,
                                 Index first_sample) {
  std::vector<std::int32_t> choices;
  for (Index row = 0; row * output.channels() < std::ssize(logits); ++row) {
    const auto scores = logits.subspan(row * output.channels(), output.channels());
    if (!std::all_of(scores.begin(), scores.end(), [](float s) { return std::isfinite(s); })) {
      throw std::runtime_error(
          fmt::format("the weights have diverged: the logits of test sample {} are not finite",
                      first_sample + row / output.rows()));
    }
    choices.push_back(
        static_cast<std::int32_t>(std::max_element(scores.begin(), scores.end()) - scores.begin()));
  }
  return choices;
}

/// Runs this rank's share of a batch, and gathers the others'.
Inferred infer_batch(training::Engine& engine, const training::Feeder::Batch& batch,
                     kernels::Range share, Index first_sample, Wanted wanted) {
  devices::Team* team = training::team_of(engine.options());
  const ir::Type& output = engine.output();
  std::span<const float> logits;
  std::vector<std::int32_t> choices;
  training::fail_together(team, [&] {
    logits = engine.infer(batch.bank, batch.samples, share.begin)
                 .first(share.size() * output.elements());
    choices = choose(logits, output, first_sample + share.begin);
  });
  Inferred all{first_sample, from_all_ranks<std::int32_t>(team, choices)};
  if (wanted.labels)
    all.labels =
        from_all_ranks<std::int32_t>(team, engine.label_slot(batch.bank).first(choices.size()));
  if (wanted.logits) all.logits = from_all_ranks<float>(team, logits);
  if (wanted.inputs) {
    const Index floats = share.size() * engine.graph().type(engine.graph().inputs[0]).elements();
    const auto* values = reinterpret_cast<const float*>(engine.input_slot(batch.bank, 0).data());
    all.inputs = from_all_ranks<float>(team, {values, static_cast<std::size_t>(floats)});
  }
  return all;
}

/// Hands each batch to `use`, and returns the count of samples done.
template <class Use>
Index infer_all(training::Engine& engine, Samples& samples, Wanted wanted,
                const std::function<bool(std::int64_t)>& on_batch, const Use& use) {
  training::Feeder feeder(engine, samples, Augmentation::none, wanted.labels);
  const Index size = engine.shares().batch();
  io::BatchOrder order(samples.size(), size, false, std::nullopt);
  devices::Team* team = training::team_of(engine.options());
  Index done = 0;
  feeder.request(order.batch(0));
  for (Index step = 0; step < order.steps_per_epoch(); ++step) {
    training::Feeder::Batch batch;
    training::fail_together(team, [&] { batch = feeder.take(); });
    if (team != nullptr) team->begin_steps();
    if (step + 1 < order.steps_per_epoch()) feeder.request(order.batch(step + 1));
    const Index count = std::min(size, samples.size() - done);
    use(infer_batch(engine, batch, engine.shares().of(count), done, wanted));
    done += count;
    if (on_batch && !on_batch(done)) break;
  }
  return done;
}

}  // namespace

Metrics Trainer::evaluate(Samples& samples, const std::function<bool(std::int64_t)>& on_batch) {
  constexpr std::size_t kMostConfused = 1000;
  std::vector<ClassCounts> counts(engine_->output().channels());
  Metrics metrics;
  if (counts.size() <= kMostConfused)
    metrics.confusion.assign(counts.size(), std::vector<std::int64_t>(counts.size()));
  metrics.samples =
      infer_all(*engine_, samples, {.labels = true}, on_batch, [&](const Inferred& batch) {
        const std::vector<std::int32_t>& labels = batch.labels;
        for (std::size_t row = 0; row < batch.choices.size(); ++row) {
          const std::int32_t choice = batch.choices[row];
          if (labels[row] < 0) continue;
          ++counts[labels[row]].labelled;
          ++counts[choice].predicted;
          if (choice == labels[row]) ++counts[choice].both;
          if (!metrics.confusion.empty()) ++metrics.confusion[labels[row]][choice];
        }
      });
  measure(counts, metrics);
  return metrics;
}

void Trainer::predict(Samples& samples, const PredictionPaths& paths,
                      const std::function<bool(std::int64_t)>& on_batch) {
  const ir::Type& output = engine_->output();
  const Shape sample = samples.sample_shape();
  const Index points = output.rows();
  const bool writes = training::leads(engine_->options());
  std::optional<io::CloudFiles> clouds;
  if (!paths.ply_folder.empty()) {
    if (sample.size() != 2 || points != sample[0])
      throw std::invalid_argument("PLY files need a model that labels each point of a cloud");
    if (writes) clouds.emplace(paths.ply_folder);
  }
  std::optional<io::PredictionFile> file;
  if (writes && !paths.hdf5.empty()) {
    Shape shape(output.shape.begin() + 2, output.shape.end());
    if (output.shape[0] > 1) shape.insert(shape.begin(), output.shape[0]);
    shape.push_back(output.channels());
    file.emplace(paths.hdf5, shape);
  }
  // Asked for now, since the split is the reader's once batches are under way.
  std::vector<io::CloudFiles::Cloud> places(clouds ? samples.size() : 0);
  if (auto* stored = dynamic_cast<training::StoredSamples*>(&samples)) {
    for (Index i = 0; i < std::ssize(places); ++i) {
      places[i].source = stored->split().source_name(i);
      const bool continues =
          i > 0 && !places[i].source.empty() && places[i].source == places[i - 1].source;
      places[i].placement = continues ? places[i - 1].placement : stored->split().placement(i);
    }
  }
  const Wanted wanted{.logits = !paths.hdf5.empty(), .inputs = !paths.ply_folder.empty()};
  const Index done = infer_all(*engine_, samples, wanted, on_batch, [&](const Inferred& batch) {
    if (file) file->append(batch.logits, batch.choices);
    const float* values = batch.inputs.data();
    for (Index i = 0; clouds && i < std::ssize(batch.choices) / points; ++i) {
      io::CloudFiles::Cloud& cloud = places[batch.first_sample + i];
      cloud.values = {values + i * points * sample[1],
                      static_cast<std::size_t>(points * sample[1])};
      cloud.labels = std::span(batch.choices).subspan(i * points, points);
      clouds->add(cloud);
    }
  });
  if (done < samples.size()) return;
  if (clouds) clouds->flush();
  if (file) file->commit();
}

}  // namespace overspill
