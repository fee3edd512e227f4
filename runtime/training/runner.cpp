#include "overspill/runner.hpp"

#include <algorithm>
#include <list>
#include <utility>

#include "training/agreement.hpp"
#include "training/card_room.hpp"
#include "training/engine.hpp"

namespace overspill {

class Runner::Parts {
 public:
  explicit Parts(const TrainerOptions& options)
      : options_(options), selection_(training::select_for_training(options)) {
    options_.last_batch_size.reset();
    options_.evaluation_only = false;
  }

  [[nodiscard]] const devices::Description& device() const {
    return selection_.device->description();
  }

  [[nodiscard]] const training::StepPlans& plans() const {
    if (!executor_) throw std::invalid_argument("no model is loaded");
    return *loaded_.front().plans;
  }
  [[nodiscard]] const ir::Graph& graph() const { return plans().graph(); }
  [[nodiscard]] const passes::HostLayout& layout() const { return plans().layout(); }

  [[nodiscard]] std::span<std::byte> slot(std::size_t offset, ir::ValueId like) const {
    return {executor_.value().host() + offset,
            passes::HostLayout::slot_bytes(graph().type(like), loaded_.front().samples)};
  }

  /// For a parameter or an input.
  [[nodiscard]] bool gets_gradient(ir::Role role, std::size_t index) const {
    return loaded_.front().with_gradients.contains({role, index});
  }

  /// Without a `precision`, in the options'.
  void load(const Model& model, ir::Index samples, std::optional<Precision> precision) {
    if (!ir::Access::graph(model).caller_owns_weights())
      throw std::invalid_argument("a Runner takes only a model that has just 'outputs'");
    abandon();
    options_.precision = precision.value_or(usual_precision_);
    if (passes::storage_of(options_.precision) == ir::Storage::f32)
      options_.precision = usual_precision_ == Precision::tf32 ? Precision::tf32 : Precision::fp32;
    const auto known = std::find_if(loaded_.begin(), loaded_.end(), [&](const Loaded& one) {
      return one.samples == samples && one.precision == options_.precision &&
             one.model.lock() == ir::Access::share(model);
    });
    if (known == loaded_.end()) return add(model, samples);
    if (!executor_) allocate();
    executor_.value().bring_state_home();  // So that it forgets the plan before.
    loaded_.splice(loaded_.begin(), loaded_, known);
    write_constants();
  }

  void forward(std::uint64_t seed, ir::Index first_sample) {
    const execution::CompiledStep& step = plans().full();
    abandon();
    // Without BatchNorm there is nothing to exchange, and a rank may make calls of its own.
    devices::Team* team = training::team_of(options_);
    if (team != nullptr && std::ranges::any_of(step.program.graph->nodes, ops::is_collective))
      training::agree_on_step(*team, step, {}, {loaded_.front().samples});
    executor_.value().run(step, {.seed = seed, .share = {first_sample}}, {});
    awaits_backward_ = true;
  }

  void backward() {
    if (!std::exchange(awaits_backward_, false))
      throw std::invalid_argument("each backward pass needs a forward pass of its own");
    if (executor_ && executor_->is_paused()) executor_->resume();
  }

 private:
  struct Loaded {
    std::weak_ptr<ir::Graph> model;
    ir::Index samples;
    Precision precision;
    std::shared_ptr<training::StepPlans> plans;
    std::set<std::pair<ir::Role, std::size_t>> with_gradients;
  };

  void abandon() {
    awaits_backward_ = false;
    if (executor_) executor_->abandon();
  }

  /// The arenas hold nothing that lasts, so they make way for whatever planning runs on the device.
  void add(const Model& model, ir::Index samples) {
    constexpr std::size_t kMostPlans = 32;
    executor_.reset();
    selection_.device->release();
    std::list<Loaded> before = loaded_;
    try {
      loaded_.push_front(plan_for(model, samples));
      loaded_.remove_if([&](const Loaded& one) {
        return one.model.expired() || one.plans->arenas().device_bytes > selection_.device_budget;
      });
      if (loaded_.size() > kMostPlans) loaded_.pop_back();
      allocate();
    } catch (const std::exception&) {
      loaded_ = std::move(before);
      if (!loaded_.empty()) allocate();
      throw;
    }
  }

  /// Only one model has its kernels timed, so that inputs of changing sizes do not keep waiting.
  Loaded plan_for(const Model& model, ir::Index samples) {
    options_.batch_size = samples;
    Loaded made{ir::Access::share(model), samples, options_.precision,
                training::plan_beside_kernels(model, options_, selection_, timing_)};
    const ir::Graph& step = *made.plans->full().program.graph;
    for (const ir::Gradient& gradient : step.gradients)
      made.with_gradients.emplace(step.values[gradient.of].role, step.values[gradient.of].index);
    if (made.plans->is_timed()) timing_ = training::Timing::forbidden;
    return made;
  }

  void allocate() {
    training::ArenaSizes sizes;
    for (const Loaded& one : loaded_) sizes = sizes.joined(one.plans->arenas());
    devices::require_host_room(*selection_.device, sizes.device_bytes, sizes.host_bytes);
    executor_.emplace(*selection_.device, sizes.device_bytes, sizes.host_bytes);
    write_constants();
  }

  void write_constants() { layout().write_constants(graph(), executor_.value().host()); }

  TrainerOptions options_;
  Precision usual_precision_ = options_.precision;
  devices::Selection selection_;
  training::Timing timing_ = training::Timing::allowed;
  std::list<Loaded> loaded_;  ///< The latest first, which is the current one.
  std::optional<execution::Executor> executor_;
  bool awaits_backward_ = false;
};

Runner::Runner(const TrainerOptions& options) : parts_(std::make_unique<Parts>(options)) {}

Runner::~Runner() = default;
Runner::Runner(Runner&&) noexcept = default;
Runner& Runner::operator=(Runner&&) noexcept = default;

std::string Runner::device() const { return parts_->device().name; }

void Runner::load(const Model& model, std::int64_t samples) { parts_->load(model, samples, {}); }
void Runner::load(const Model& model, std::int64_t samples, Precision precision) {
  parts_->load(model, samples, precision);
}

PlanSummary Runner::plan() const {
  PlanSummary summary = parts_->plans().summary();
  const std::vector<std::string>& notes = parts_->device().notes;
  summary.notes.insert(summary.notes.end(), notes.begin(), notes.end());
  return summary;
}

std::span<std::byte> Runner::parameter(std::size_t index) {
  const std::vector<ir::Parameter>& all = parts_->graph().parameters;
  const auto constants = std::partition_point(
      all.begin(), all.end(), [](const ir::Parameter& one) { return one.constant.empty(); });
  training::require_place("parameter", index, constants - all.begin());
  return parts_->slot(parts_->layout().parameters[index][0], all[index].value);
}

std::span<std::byte> Runner::input(std::size_t index) {
  training::require_place("input", index, parts_->graph().inputs.size());
  return parts_->slot(parts_->layout().inputs[index], parts_->graph().inputs[index]);
}

std::span<std::byte> Runner::output(std::size_t index) {
  training::require_place("output", index, parts_->graph().outputs.size());
  return parts_->slot(parts_->layout().outputs[index], parts_->graph().outputs[index].value);
}

std::span<std::byte> Runner::output_gradient(std::size_t index) {
  training::require_place("output", index, parts_->graph().outputs.size());
  const ir::Output& own = parts_->graph().outputs[index];
  if (!own.takes_gradient) return {};
  return parts_->slot(parts_->layout().output_gradients[index], own.value);
}

std::span<std::byte> Runner::parameter_gradient(std::size_t index) {
  const std::span<std::byte> slot = parameter(index);
  return parts_->gets_gradient(ir::Role::parameter, index) ? slot : std::span<std::byte>();
}

std::span<std::byte> Runner::input_gradient(std::size_t index) {
  training::require_place("input", index, parts_->graph().inputs.size());
  if (!parts_->gets_gradient(ir::Role::input, index)) return {};
  return parts_->slot(parts_->layout().input_gradients[index], parts_->graph().inputs[index]);
}

void Runner::forward(std::uint64_t seed) { parts_->forward(seed, 0); }
void Runner::forward(std::uint64_t seed, std::int64_t first_sample) {
  parts_->forward(seed, first_sample);
}

void Runner::backward() { parts_->backward(); }

}  // namespace overspill
