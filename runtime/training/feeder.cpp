#include "training/feeder.hpp"

#include <fmt/format.h>

#include <utility>

#include "io/sampling.hpp"

namespace overspill::training {

Feeder::Feeder(Engine& engine, Samples& samples, Augmentation augmentation, bool labelled)
    : engine_(engine),
      samples_(samples),
      augmentation_(augmentation),
      labelled_(labelled),
      shape_(samples.sample_shape()) {
  const ir::Graph& graph = engine.graph();
  const ir::Type& input = graph.type(graph.inputs.front());
  if (graph.inputs.size() != 1 || input.element != ir::Element::f32) {
    throw std::invalid_argument("a data set can feed only a model with one input, of floats");
  }
  if (shape_ != Shape(input.shape.begin() + 1, input.shape.end())) {
    throw std::invalid_argument(fmt::format("the model takes {}, but a sample is {}",
                                            input.describe(), ir::describe(shape_)));
  }
  const Index labels = samples.labels_per_sample();
  if (labelled && labels != engine.output().rows()) {
    throw std::invalid_argument(fmt::format(
        "the model takes {} labels a sample, but the data has {}", engine.output().rows(), labels));
  }
  if (augmentation == Augmentation::crop_and_flip) {
    if (shape_.size() < 3 || labels != 1) {
      throw std::invalid_argument("only images with one label can be cropped, not " +
                                  ir::describe(shape_));
    }
  } else if (augmentation != Augmentation::none &&
             (shape_.size() != 2 || (labels != 1 && labels != shape_[0]))) {
    throw std::invalid_argument("only point clouds can be augmented, not " + ir::describe(shape_));
  }
  if (samples.size() < 1) throw std::invalid_argument("there are no samples");
}

void Feeder::request(const std::vector<std::int64_t>& indices, std::uint64_t key) {
  share_ = engine_.shares().of(std::ssize(indices));
  indices_.assign(indices.begin() + share_.begin, indices.begin() + share_.end);
  // An idle rank still takes part in the collectives, on a plan that it has already.
  if (indices_.empty()) indices_.assign(engine_.options().batch_size, indices.front());
  key_ = key;
  start();
}

void Feeder::start() {
  engine_.claim_banks([this] {
    if (pending_.valid()) std::exchange(pending_, {}).wait();
    peeked_ = false;
  });
  const Batch batch{std::exchange(next_bank_, 1 - next_bank_), std::ssize(indices_), false,
                    share_.size() == 0};
  pending_ = std::async(std::launch::async, [this, batch] {
    fill(batch.bank);
    return batch;
  });
}

Feeder::Batch Feeder::take() {
  if (!pending_.valid()) start();
  Batch batch = std::exchange(pending_, {}).get();
  batch.announced = std::exchange(peeked_, false);
  return batch;
}

std::optional<Feeder::Batch> Feeder::peek() {
  if (!pending_.valid()) return std::nullopt;
  try {
    const Batch batch = pending_.get();
    peeked_ = true;
    return batch;
  } catch (...) {
    return std::nullopt;  // `take` throws it, once the running step has ended.
  }
}

void Feeder::fill(int bank) {
  const std::size_t floats = ir::element_count(shape_);
  const ir::Type& output = engine_.output();
  const std::span data(reinterpret_cast<float*>(engine_.input_slot(bank, 0).data()),
                       indices_.size() * floats);
  if (!labelled_) {
    std::vector<std::int32_t> unused(indices_.size() * samples_.labels_per_sample());
    return samples_.read(indices_, data, unused);
  }
  const std::span labels = engine_.label_slot(bank).first(indices_.size() * output.rows());
  samples_.read(indices_, data, labels);
  engine_.check_labels(bank, std::ssize(indices_), indices_);
  for (std::size_t i = 0; augmentation_ != Augmentation::none && i < indices_.size(); ++i) {
    io::Random random(kernels::derive_key(key_, share_.begin + i));
    if (augmentation_ == Augmentation::crop_and_flip) {
      io::crop_and_flip(
          {data.subspan(i * floats, floats), shape_.end()[-3], shape_.end()[-2], shape_.back()},
          random);
      continue;
    }
    const io::Cloud cloud{data.subspan(i * floats, floats), shape_[1],
                          labels.subspan(i * output.rows(), output.rows())};

    if (augmentation_ == Augmentation::deform_points) io::scale_and_shift(cloud, random);
    io::shuffle_points(cloud, random);
  }
}

}  // namespace overspill::training
