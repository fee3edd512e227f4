#include <fmt/format.h>

#include <algorithm>

#include "training/engine.hpp"

namespace overspill {
namespace {

using ir::Index;

/// Checks a batch's inputs and copies them into bank 0. Returns the number of samples.
Index stage(training::Engine& engine, const std::vector<Input>& inputs, bool training) {
  const ir::Graph& graph = engine.graph();
  const std::size_t wanted = graph.inputs.size() - (training ? 0 : graph.target_inputs);
  if (inputs.size() != wanted) {
    throw std::invalid_argument(
        fmt::format("the model has {} inputs, but was given {}", wanted, inputs.size()));
  }
  engine.claim_banks();
  Index samples = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const ir::Type& type = graph.type(graph.inputs[i]);
    const std::string& name = graph.input_names[i];
    const auto* narrow = std::get_if<std::span<const std::int32_t>>(&inputs[i]);
    const bool takes_floats = type.element != ir::Element::i32 && type.element != ir::Element::i64;
    if (takes_floats != (inputs[i].index() == 0))
      throw std::invalid_argument(
          fmt::format("the input {} takes {}", name, takes_floats ? "floats" : "integers"));
    if (type.element == ir::Element::i32 && narrow == nullptr)
      throw std::invalid_argument(fmt::format("the input {} takes 32-bit integers", name));
    const Index count = std::visit([](auto values) { return std::ssize(values); }, inputs[i]);
    const Index each = type.elements();
    if (i == 0) samples = count / each;
    if (count != samples * each || samples < 1 || samples > engine.options().batch_size) {
      throw std::invalid_argument(fmt::format(
          "the input {} is {}, with the same B of 1 to {} as the others, but was given {} values",
          name, type.describe(), engine.options().batch_size, count));
    }
    if (type.indices)
      training::check_range("in " + name + " the index", *narrow, each, type.indices->count);
    std::byte* slot = engine.input_slot(0, i).data();
    if (type.element == ir::Element::i64 && narrow != nullptr) {
      std::copy(narrow->begin(), narrow->end(), reinterpret_cast<std::int64_t*>(slot));
    } else {
      const auto bytes = std::visit([](auto values) { return std::as_bytes(values); }, inputs[i]);
      std::copy(bytes.begin(), bytes.end(), slot);
    }
  }
  return samples;
}

}  // namespace

Trainer::Trainer(const Model& model, const TrainerOptions& options)
    : engine_(std::make_unique<training::Engine>(model, options,
                                                 training::select_for_training(options))) {}

Trainer::~Trainer() = default;
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;

const PlanSummary& Trainer::plan() const { return engine_->summary(); }

std::string Trainer::device() const { return engine_->device().name; }

std::string Trainer::hardware() const { return engine_->device().hardware; }

std::int64_t Trainer::steps_done() const { return engine_->steps_done(); }

void Trainer::set_steps_done(std::int64_t steps) {
  if (steps < 0) throw std::invalid_argument(fmt::format("{} is not a count of steps", steps));
  engine_->set_progress(steps, {loss_scale().scale, loss_scale().clean_steps, 0});
}

LossScale Trainer::loss_scale() const { return engine_->loss_scale(); }

double Trainer::step(const std::vector<Input>& inputs, std::span<const std::int32_t> labels,
                     double learning_rate) {
  return step(inputs, labels, std::vector{engine_->group_at(learning_rate)});
}

double Trainer::step(const std::vector<Input>& inputs, std::span<const std::int32_t> labels,
                     const std::vector<ParameterGroup>& groups) {
  const Index samples = stage(*engine_, inputs, true);
  const Index wanted = engine_->graph().output_is_loss ? 0 : samples * engine_->output().rows();
  if (std::ssize(labels) != wanted) {
    throw std::invalid_argument(fmt::format("{} samples take {} labels, but were given {}", samples,
                                            wanted, labels.size()));
  }
  std::copy(labels.begin(), labels.end(), engine_->label_slot(0).begin());
  if (wanted > 0) engine_->check_labels(0, samples);
  return engine_->train({0, samples}, groups);
}

double Trainer::step_with(const std::vector<Input>& inputs,
                          const std::vector<ParameterGroup>& groups,
                          const std::function<double()>& loss) {
  return engine_->train_with({0, stage(*engine_, inputs, true)}, groups, loss);
}

std::span<const std::byte> Trainer::output(std::size_t index) const {
  return engine_->output_slot(index);
}

std::span<std::byte> Trainer::output_gradient(std::size_t index) {
  return engine_->output_gradient_slot(index);
}

void Trainer::switch_model(const Model& model, std::int64_t batch_size) {
  engine_->switch_model(model, batch_size);
}

std::vector<float> Trainer::predict(const std::vector<Input>& inputs) {
  const std::span<const float> logits = engine_->infer(0, stage(*engine_, inputs, false));
  return {logits.begin(), logits.end()};
}

void Trainer::start_profile(std::int64_t steps, std::int64_t skipped) {
  engine_->start_profile(steps, skipped);
}

Profile Trainer::finish_profile() { return engine_->finish_profile(); }

std::vector<float> Trainer::tensor(const std::string& name) { return engine_->state().get(name); }

void Trainer::set_tensor(const std::string& name, std::span<const float> values) {
  engine_->state().set(name, values);
}

void Trainer::save_weights(const std::filesystem::path& path, const std::string& note) {
  engine_->state().save(path, note.empty() ? io::Metadata() : io::Metadata{{"note", note}}, false);
}

}  // namespace overspill
