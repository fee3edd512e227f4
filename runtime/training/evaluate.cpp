#include <algorithm>
#include <cmath>

#include "io/sampling.hpp"
#include "training/feeder.hpp"

namespace overspill {
namespace {

using graph::Index;

struct ClassCounts {
  double labelled = 0;
  double predicted = 0;
  double both = 0;
};

/// Intersections and unions are summed over all points first, as published mIoU figures are.
Metrics measure(const std::vector<ClassCounts>& classes, Index samples) {
  Metrics metrics{.samples = samples};
  double labels = 0;
  double present = 0;
  for (const ClassCounts& counts : classes) {
    auto& iou = metrics.class_iou.emplace_back();
    if (counts.labelled == 0) continue;
    iou = counts.both / (counts.labelled + counts.predicted - counts.both);
    metrics.miou += *iou;
    metrics.mean_class_accuracy += counts.both / counts.labelled;
    metrics.accuracy += counts.both;
    labels += counts.labelled;
    ++present;
  }
  metrics.accuracy /= labels;
  metrics.mean_class_accuracy /= present;
  metrics.miou /= present;
  return metrics;
}

}  // namespace

Metrics Trainer::evaluate(Samples& samples, const std::function<bool(std::int64_t)>& on_batch) {
  training::Feeder feeder(*engine_, samples, Augmentation::none);
  io::BatchOrder order(samples.size(), engine_->options().batch_size, false, std::nullopt);
  std::vector<ClassCounts> counts(engine_->output().channels());
  Index done = 0;
  feeder.request(order.batch(0));
  for (Index step = 0; step < order.steps_per_epoch(); ++step) {
    const training::Feeder::Batch batch = feeder.take();
    if (step + 1 < order.steps_per_epoch()) feeder.request(order.batch(step + 1));
    const std::span<const float> logits = engine_->infer(batch.bank, batch.samples);
    const std::span<const std::int32_t> labels = engine_->label_slot(batch.bank);
    for (std::size_t row = 0; row < logits.size() / counts.size(); ++row) {
      const auto scores = logits.subspan(row * counts.size(), counts.size());
      if (!std::all_of(scores.begin(), scores.end(), [](float s) { return std::isfinite(s); })) {
        throw std::runtime_error(
            "training has diverged: the logits of a test sample are not finite");
      }
      const auto choice = std::max_element(scores.begin(), scores.end()) - scores.begin();
      ++counts[labels[row]].labelled;
      ++counts[choice].predicted;
      if (choice == labels[row]) ++counts[choice].both;
    }
    done += batch.samples;
    if (on_batch && !on_batch(done)) break;
  }
  return measure(counts, done);
}

}  // namespace overspill
