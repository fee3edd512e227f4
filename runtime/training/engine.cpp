#include "training/engine.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "profiling/profile.hpp"
#include "training/agreement.hpp"
#include "training/card_room.hpp"
#include "training/initial_weights.hpp"

namespace overspill::training {
namespace {

execution::Executor allocate(devices::Device& device, const ArenaSizes& sizes) {
  devices::require_host_room(device, sizes.device_bytes, sizes.host_bytes);
  return {device, sizes.device_bytes, sizes.host_bytes};
}

const Model& trainable(const Model& model) {
  const ir::Graph& graph = ir::Access::graph(model);
  if (graph.caller_owns_weights() && !graph.outputs.empty())
    throw std::invalid_argument("a model with no 'evaluation' is for a Runner, not for a Trainer");
  return model;
}

void require_same_state(const ir::Graph& first, const ir::Graph& other) {
  const auto state_of = [](const ir::Graph& graph) {
    std::vector<std::tuple<std::string, Shape, bool, bool>> state;
    for (const ir::Parameter& p : graph.parameters) {
      if (p.constant.empty()) state.emplace_back(p.name, p.shape, p.is_channels_last, p.trainable);
    }
    return state;
  };
  if (state_of(first) != state_of(other))
    throw std::invalid_argument("the other model does not have the same parameters");
}

void check_group(const ParameterGroup& group, const TrainerOptions& options) {
  const auto require_below = [](const char* name, double value, double limit, const char* range) {
    if (value >= 0 && value < limit) return;
    throw std::invalid_argument(fmt::format("{} must be {}, not {}", name, range, value));
  };
  require_below("the learning rate", group.learning_rate, INFINITY, "0 or more");
  require_below("the weight decay", group.weight_decay, INFINITY, "0 or more");
  require_below("the momentum", group.momentum, INFINITY, "0 or more");
  require_below("epsilon", group.epsilon, INFINITY, "0 or more");
  for (const double beta : {group.beta1, group.beta2})
    require_below("a beta", beta, 1, "from 0 to below 1");
  if (group.momentum > 0 && options.momentum == 0)
    throw std::invalid_argument("a trainer that was made without momentum cannot take it up");
}

LossScale after_step(const LossScale& before, bool overflowed) {
  constexpr std::int64_t kGrowthInterval = 2000;
  constexpr double kLeastScale = 0x1p-24;  // It stays a float, and can recover.
  if (overflowed) return {std::max(before.scale / 2, kLeastScale), 0, before.skipped_steps + 1};
  if (before.clean_steps + 1 >= kGrowthInterval) return {2 * before.scale, 0, before.skipped_steps};
  return {before.scale, before.clean_steps + 1, before.skipped_steps};
}

}  // namespace

Engine::Engine(const Model& model, const TrainerOptions& options, devices::Selection selection)
    : shares_(options),
      options_(shares_.own(options)),
      selection_(std::move(selection)),
      first_plans_(plan_beside_kernels(trainable(model), options_, selection_, Timing::allowed)),
      plans_(first_plans_),
      variants_{{ir::Access::share(model), options.batch_size, plans_}},
      executor_(allocate(*selection_.device, plans_->arenas())),
      state_(plans_->graph(), plans_->layout(), executor_.host()),
      summary_(plans_->summary()) {
  summary_.notes.insert(summary_.notes.end(), device().notes.begin(), device().notes.end());
  set_initial_weights(state_, graph(), options);
  write_constants();
  if (devices::Team* team = team_of(options))
    tilings_ = team->gather(std::array{summary_.tile, summary_.slabs});
}

void Engine::write_constants() {
  std::ranges::copy(std::as_bytes(std::span(options_.class_weights)),
                    executor_.host() + plans_->layout().class_weights);
  plans_->layout().write_constants(graph(), executor_.host());
}

void Engine::switch_model(const Model& model, Index batch_size) {
  const auto known = std::find_if(variants_.begin(), variants_.end(), [&](const Variant& variant) {
    return variant.batch_size == batch_size && variant.model.lock() == ir::Access::share(model);
  });
  std::shared_ptr<StepPlans> plans = known != variants_.end() ? known->plans : nullptr;
  if (plans == plans_) return;
  if (recorder_) throw std::invalid_argument("the model cannot change during a profile");
  TrainerOptions options = options_;
  options.batch_size = batch_size;
  options.last_batch_size.reset();
  if (!plans) {
    plans = std::make_shared<StepPlans>(trainable(model), options, selection_, Timing::forbidden);
    require_same_state(first_plans_->graph(), plans->graph());
    prepare_convolutions(*selection_.device, *plans);
    std::erase_if(variants_, [](const Variant& variant) { return variant.model.expired(); });
    variants_.push_back({ir::Access::share(model), batch_size, plans});
  }
  const auto first_input = [](const StepPlans& own) {
    return own.graph().type(own.graph().inputs.front());
  };
  claim_banks();
  executor_.bring_state_home();
  last_samples_ = 0;
  grow_arenas(plans->arenas());
  // The same batch with another loss, for example.
  if (plans->full().program.batch == first_plans_->full().program.batch &&
      first_input(*plans).shape == first_input(*first_plans_).shape) {
    const PlanSummary earlier = std::exchange(summary_, plans->summary());
    summary_.device_bytes = earlier.device_bytes;
    summary_.host_bytes = earlier.host_bytes;
    summary_.notes = earlier.notes;
  }
  options_ = options;
  shares_ = Shares(options);
  plans_ = plans;
  write_constants();
}

void Engine::grow_arenas(const ArenaSizes& needed) {
  const ArenaSizes present{summary_.device_bytes, summary_.host_bytes};
  const ArenaSizes grown = present.joined(needed);
  if (grown == present) return;
  const std::byte* old_host = executor_.host();
  const std::vector<std::byte> state(old_host, old_host + plans_->layout().state_bytes);
  const auto move_in = [&](const ArenaSizes& sizes) {
    executor_.reallocate(sizes.device_bytes, sizes.host_bytes);
    std::copy(state.begin(), state.end(), executor_.host());
    state_.move(old_host, executor_.host());
  };
  try {
    move_in(grown);
  } catch (const std::runtime_error&) {
    move_in(present);
    write_constants();
    throw;
  }
  summary_.device_bytes = grown.device_bytes;
  summary_.host_bytes = grown.host_bytes;
}

void Engine::claim_banks(std::function<void()> give_up) {
  executor_.require_not_paused();
  if (const auto earlier = std::exchange(give_up_banks_, std::move(give_up))) earlier();
}

const ir::Type& Engine::output() const {
  if (graph().caller_owns_loss())
    throw std::invalid_argument("the model has no loss and no classes of its own; use step_with");
  return graph().type(graph().output);
}

std::span<std::byte> Engine::output_slot(std::size_t output) const {
  require_place("output", output, graph().outputs.size());
  if (last_samples_ == 0) throw std::invalid_argument("no step has given outputs yet");
  return {
      executor_.host() + plans_->layout().outputs[output],
      passes::HostLayout::slot_bytes(graph().type(graph().outputs[output].value), last_samples_)};
}

std::span<std::byte> Engine::output_gradient_slot(std::size_t output) const {
  const std::size_t bytes = output_slot(output).size();
  if (!graph().caller_owns_loss() || !graph().outputs[output].takes_gradient) return {};
  return {executor_.host() + plans_->layout().output_gradients[output], bytes};
}

std::span<std::byte> Engine::input_slot(int bank, std::size_t input) const {
  const passes::HostLayout& layout = plans_->layout();
  return {
      executor_.host() + layout.inputs[input] + bank * layout.bank_bytes,
      static_cast<std::size_t>(options_.batch_size * graph().type(graph().inputs[input]).bytes())};
}

std::span<std::int32_t> Engine::label_slot(int bank) const {
  const passes::HostLayout& layout = plans_->layout();
  return {
      reinterpret_cast<std::int32_t*>(executor_.host() + layout.labels + bank * layout.bank_bytes),
      static_cast<std::size_t>(options_.batch_size * output().rows())};
}

void Engine::check_labels(int bank, Index samples, std::span<const std::int64_t> numbers) const {
  const std::span labels = label_slot(bank).first(samples * output().rows());
  check_range("the label", labels, output().rows(), output().channels(), numbers,
              options_.ignored_label);
  if (options_.ignored_label)
    std::replace(labels.begin(), labels.end(), *options_.ignored_label, -1);
}

double Engine::label_weight(const Batch& batch) const {
  const std::vector<float>& weights = options_.class_weights;
  if (graph().output_is_loss || graph().caller_owns_loss()) return 1;
  double total = 0;
  for (const std::int32_t label : label_slot(batch.bank).first(batch.samples * output().rows())) {
    if (label >= 0) total += weights.empty() ? 1 : weights[label];
  }
  return total;
}

void Engine::start_step(const Batch& batch, const std::vector<ParameterGroup>& groups,
                        const std::function<std::optional<Batch>()>& next) {
  if (groups.empty()) throw std::invalid_argument("a step needs a parameter group");
  for (const ParameterGroup& group : groups) check_group(group, options_);
  const std::size_t bank_bytes = plans_->layout().bank_bytes;
  const auto next_shift = [=]() -> std::optional<std::size_t> {
    const std::optional<Batch> following = next ? next() : std::nullopt;
    if (!following || following->samples != batch.samples) return std::nullopt;
    return following->bank * bank_bytes;
  };
  const bool recorded = recorder_ && steps_done_ >= recorded_after_ && !recorder_->is_full();
  const execution::CompiledStep& step = plans_->training(batch.samples);
  ops::StepInputs inputs{steps_done_ + 1,
                         options_.seed,
                         groups,
                         options_.label_smoothing,
                         0,
                         scales_loss() ? loss_scale_.scale : 1,
                         loss_scale_.skipped_steps};
  const Contribution own =
      batch.is_idle ? Contribution() : Contribution{batch.samples, label_weight(batch)};
  devices::Team* team = team_of(options_);
  const JointStep joint =
      team != nullptr ? agree_on_step(*team, step, inputs, own) : JointStep{{}, own.label_weight};
  inputs.share = joint.share;
  // Where PyTorch's loss would be 0 / 0, ours is 0, so that one unlabelled batch does not end a
  // run.
  if (joint.label_weight > 0 && !batch.is_idle)
    inputs.inverse_label_weight = 1 / joint.label_weight;
  executor_.run(step, std::move(inputs), {batch.bank * bank_bytes, batch.announced, next_shift},
                recorded ? &*recorder_ : nullptr);
  last_samples_ = batch.samples;
}

double Engine::count_step(double loss) {
  if (recorder_ && steps_done_ < recorded_after_) recorder_->skip();
  if (!std::isfinite(loss)) return loss;
  ++steps_done_;
  inferences_ = 0;
  if (scales_loss()) {
    const float verdict =
        *reinterpret_cast<const float*>(executor_.host() + plans_->layout().verdict);
    loss_scale_ = after_step(loss_scale_, !std::isfinite(verdict));
  }
  state_.count_calls(plans_->measured_norms());
  return loss;
}

double Engine::train(const Batch& batch, const std::vector<ParameterGroup>& groups,
                     const std::function<std::optional<Batch>()>& next) {
  start_step(batch, groups, next);
  return count_step(*reinterpret_cast<const float*>(executor_.host() + plans_->layout().loss));
}

double Engine::train_with(const Batch& batch, const std::vector<ParameterGroup>& groups,
                          const std::function<double()>& loss) {
  if (!graph().caller_owns_loss())
    throw std::invalid_argument("the model has a loss of its own; use step");
  start_step(batch, groups, {});
  double value = 0;
  try {
    value = loss();
  } catch (...) {
    executor_.abandon();
    throw;
  }
  std::isfinite(value) ? executor_.resume() : executor_.abandon();
  return count_step(value);
}

std::span<const float> Engine::infer(int bank, Index samples, Index first_sample) {
  for (std::size_t input = 0; input < graph().inputs.size(); ++input) {
    const std::span<std::byte> slot = input_slot(bank, input);
    // The first sample fills a short batch, since a host task may not take zeros.
    const std::span<std::byte> first = slot.first(slot.size() / options_.batch_size);
    for (Index sample = samples; sample < options_.batch_size; ++sample)
      std::ranges::copy(first, slot.subspan(sample * first.size()).begin());
  }
  // Each batch gets other random numbers, and the same ones after a resume.
  const ops::StepInputs inputs{.number = steps_done_,
                               .seed = kernels::derive_key(options_.seed, inferences_++),
                               .share = {first_sample}};
  executor_.run(plans_->evaluation(), inputs, {bank * plans_->layout().bank_bytes});
  if (recorder_) recorder_->skip();
  return {reinterpret_cast<const float*>(executor_.host() + plans_->layout().logits),
          static_cast<std::size_t>(samples * graph().type(graph().evaluation_output).elements())};
}

StateDict& Engine::state() {
  executor_.bring_state_home();
  return state_;
}

void Engine::start_profile(std::int64_t steps, std::int64_t skipped) {
  executor_.require_not_paused();
  constexpr std::int64_t kMostInstructions = 2'000'000;
  const std::int64_t most =
      std::max<std::int64_t>(kMostInstructions / std::ssize(plans_->full().plan.instructions), 1);
  if (steps < 1 || steps > most) {
    throw std::invalid_argument(
        fmt::format("a profile of this plan can hold 1 to {} steps, not {}", most, steps));
  }
  recorder_.emplace(*selection_.device, steps);
  recorded_after_ = steps_done_ + skipped;
}

Profile Engine::finish_profile() {
  executor_.require_not_paused();
  if (!recorder_ || recorder_->steps().empty())
    throw std::invalid_argument("no step has been profiled");
  const execution::Recorder recorder = std::move(*recorder_);
  recorder_.reset();
  return profiling::make_profile(recorder.steps(), *plans_, device().hardware, false);
}

void require_place(const char* what, std::size_t place, std::size_t count) {
  if (place >= count)
    throw std::invalid_argument(
        fmt::format("there is no {} {}: the model has {}", what, place, count));
}

void check_range(const std::string& what, std::span<const std::int32_t> values, Index per_sample,
                 Index limit, std::span<const std::int64_t> numbers,
                 std::optional<std::int32_t> ignored) {
  const auto bad = std::find_if(values.begin(), values.end(), [&](std::int32_t value) {
    return (value < 0 || value >= limit) && value != ignored;
  });
  if (bad == values.end()) return;
  const Index place = (bad - values.begin()) / per_sample;
  throw std::invalid_argument(fmt::format("sample {} has {} {}, outside the range 0 to {}",
                                          numbers.empty() ? place : numbers[place], what, *bad,
                                          limit - 1));
}

}  // namespace overspill::training
