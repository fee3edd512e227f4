// The only file that knows cuDNN, which it uses through the graph API. Engines come from its
// heuristics, never from timing, so the same shape gets the same one on every run.
#include <cudnn.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/owned.hpp"
#include "libraries.hpp"

namespace overspill::kernels::cuda {
namespace {

void check(cudnnStatus_t status, const char* action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  throw std::runtime_error(std::string("cuDNN failed while ") + action + ": " +
                           cudnnGetErrorString(status) + " " + detail.data());
}

constexpr const char* kDescribing = "describing a convolution";
constexpr const char* kChoosing = "choosing a convolution's engine";

/// One of the graph API's objects. It is given attributes, and is then finalised and can be read.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    check(cudnnBackendCreateDescriptor(type, &made), kDescribing);
    raw_.reset(made);
  }

  [[nodiscard]] cudnnBackendDescriptor_t raw() const { return raw_.get(); }

  template <class Value>
  void set(Name name, Type type, std::initializer_list<Value> values) {
    check(cudnnBackendSetAttribute(raw(), name, type, std::ssize(values), values.begin()),
          kDescribing);
  }
  void set(Name name, std::initializer_list<std::int64_t> values) { set_list(name, values); }
  void set_list(Name name, const std::vector<std::int64_t>& values) {
    check(
        cudnnBackendSetAttribute(raw(), name, CUDNN_TYPE_INT64, std::ssize(values), values.data()),
        kDescribing);
  }
  /// `part` must outlive this.
  void set(Name name, const Descriptor& part) {
    set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, {part.raw()});
  }

  void finalize() { check(cudnnBackendFinalize(raw()), kDescribing); }
  /// False if cuDNN cannot do what is described. A lack of memory is an error instead, since the
  /// choice of an engine must not depend on what is free.
  [[nodiscard]] bool try_finalize() {
    const cudnnStatus_t status = cudnnBackendFinalize(raw());
    if (status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
        status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
      check(status, kChoosing);
    return status == CUDNN_STATUS_SUCCESS;
  }

  /// Returns how many values it has written or, given no room, how many there are.
  std::int64_t get(Name name, Type type, void* values, std::int64_t room) const {
    std::int64_t count = 0;
    check(cudnnBackendGetAttribute(raw(), name, type, room, &count, values), kChoosing);
    return room > 0 ? std::min(count, room) : count;
  }

 private:
  Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> raw_;
};

constexpr std::int64_t kX = 'x';
constexpr std::int64_t kW = 'w';
constexpr std::int64_t kY = 'y';

/// Channels-last. Sizes are given in N, C, D, H, W order whatever the layout.
Descriptor describe_tensor(std::int64_t id, Format format, const std::vector<Index>& sizes) {
  std::vector<Index> strides(sizes.size(), 1);
  Index stride = sizes[1];
  for (std::size_t axis = sizes.size(); axis-- > 2; stride *= sizes[axis]) strides[axis] = stride;
  strides[0] = stride;
  Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id});
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
             {format == Format::f32   ? CUDNN_DATA_FLOAT
              : format == Format::f16 ? CUDNN_DATA_HALF
                                      : CUDNN_DATA_BFLOAT16});
  tensor.set_list(CUDNN_ATTR_TENSOR_DIMENSIONS, sizes);
  tensor.set_list(CUDNN_ATTR_TENSOR_STRIDES, strides);
  tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {16});
  tensor.finalize();
  return tensor;
}

Descriptor describe_window(const ConvShape& s) {
  Descriptor window(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, {CUDNN_DATA_FLOAT});
  window.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
             {CUDNN_CROSS_CORRELATION});
  window.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {s.has_depth() ? 3 : 2});
  window.set_list(CUDNN_ATTR_CONVOLUTION_DILATIONS, s.by_axis([](const Slide&) { return 1; }));
  window.set_list(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, s.by_axis(&Slide::stride));
  window.set_list(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, s.by_axis(&Slide::padding));
  window.set_list(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, s.by_axis(&Slide::padding));
  window.finalize();
  return window;
}

/// What cuDNN calls a pass and its parts.
struct PassNames {
  cudnnBackendDescriptorType_t operation;
  Descriptor::Name alpha, beta, window, x, w, y;
};

/// By ConvPass.
constexpr std::array<PassNames, 3> kPassNames{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
}};

/// The engines for a graph, best first.
std::vector<Descriptor> ranked_configurations(const Descriptor& heuristics) {
  constexpr auto kResults = CUDNN_ATTR_ENGINEHEUR_RESULTS;
  const std::int64_t count = heuristics.get(kResults, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0);
  std::vector<Descriptor> ranked;
  if (count == 0) return ranked;
  std::vector<cudnnBackendDescriptor_t> slots(count);
  ranked.reserve(count);
  for (auto& slot : slots) slot = ranked.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).raw();
  const std::int64_t filled = heuristics.get(kResults, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                             static_cast<void*>(slots.data()), count);
  ranked.erase(ranked.begin() + filled, ranked.end());
  return ranked;
}

bool allows(const Numerics& numerics, const Descriptor& configuration) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t slot = engine.raw();
  configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                    static_cast<void*>(&slot), 1);
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  const std::int64_t count = engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                        notes.data(), std::ssize(notes));
  return std::none_of(notes.begin(), notes.begin() + count, [&](cudnnBackendNumericalNote_t note) {
    // On floats, tensor cores mean TF32.
    return (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !numerics.allow_tf32) ||
           (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC && numerics.deterministic) ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
  });
}

/// One pass over some number of images, as a graph of one operation. cuDNN takes the groups from
/// the ratio of the input's channels to the weight's.
class Operation {
 public:
  Operation(ConvPass pass, const ConvShape& s, Format format, Index images, bool accumulate)
      : x_(describe_tensor(kX, format, s.by_axis(&Slide::input, {images, s.inputs}))),
        w_(describe_tensor(kW, format, s.by_axis(&Slide::size, {s.outputs, s.group_inputs()}))),
        y_(describe_tensor(kY, format, s.by_axis(&Slide::output, {images, s.outputs}))),
        window_(describe_window(s)),
        operation_(kPassNames.at(static_cast<int>(pass)).operation) {
    const PassNames& names = kPassNames.at(static_cast<int>(pass));
    operation_.set(names.alpha, CUDNN_TYPE_FLOAT, {1.0F});
    operation_.set(names.beta, CUDNN_TYPE_FLOAT, {accumulate ? 1.0F : 0.0F});
    operation_.set(names.window, window_);
    operation_.set(names.x, x_);
    operation_.set(names.w, w_);
    operation_.set(names.y, y_);
  }

  /// Takes the best-ranked engine that is allowed and fits. False if there is none.
  bool choose(cudnnHandle_t handle, const Numerics& numerics, Index workspace_bytes) {
    if (!operation_.try_finalize()) return false;
    // Later releases can do without the handle, but PyTorch may have loaded any cuDNN 9.
    graph_.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, {handle});
    graph_.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation_);
    if (!graph_.try_finalize()) return false;
    heuristics_.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph_);
    heuristics_.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, {CUDNN_HEUR_MODE_A});
    if (!heuristics_.try_finalize()) return false;
    for (Descriptor& configuration : ranked_configurations(heuristics_)) {
      if (!allows(numerics, configuration)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, {handle});
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
      if (!plan.try_finalize()) continue;
      std::int64_t needed = 0;
      plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &needed, 1);
      if (needed < 0 || needed > workspace_bytes) continue;
      configuration_ = std::move(configuration);
      plan_ = std::move(plan);
      return true;
    }
    return false;
  }

  [[nodiscard]] cudnnStatus_t run(cudnnHandle_t handle, const Convolve& call,
                                  Index first_image) const {
    const Reals result = call.result;
    const Reals x = call.pass == ConvPass::input_gradient ? result : call.first;
    const Reals w = call.pass == ConvPass::weight_gradient ? result : call.second;
    const Reals y = call.pass == ConvPass::forward          ? result
                    : call.pass == ConvPass::input_gradient ? call.first
                                                            : call.second;
    Descriptor pointers(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pointers.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {kX, kW, kY});
    pointers.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                 {(x + first_image * call.shape.input_image()).address(), w.address(),
                  (y + first_image * call.shape.output_image()).address()});
    pointers.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, {call.workspace.data});
    pointers.finalize();
    return cudnnBackendExecute(handle, plan_.value().raw(), pointers.raw());
  }

 private:
  Descriptor x_, w_, y_, window_, operation_;
  Descriptor graph_{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
  Descriptor heuristics_{CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR};
  std::optional<Descriptor> configuration_;
  std::optional<Descriptor> plan_;
};

/// cuDNN gives the weights' gradient in the operands' format. So with 16 bits, each run of images
/// writes it into the workspace, and our own kernel adds that to the floats.
bool stages_gradient(const Convolve& call) {
  return call.pass == ConvPass::weight_gradient && call.first.is_narrow();
}

/// The call as cuDNN gets it.
Convolve staged(Convolve call) {
  if (stages_gradient(call))
    call.result =
        call.workspace.take(call.shape.outputs * call.shape.filter(), call.first.format());
  return call;
}

/// A call as equal runs of images and perhaps a shorter one, since fewer images need less
/// workspace.
struct ConvPlan {
  Index run_images = 0;
  /// By a run's images, and whether it adds to the result.
  std::map<std::pair<Index, bool>, Operation> operations;
  bool has_run = false;

  [[nodiscard]] std::pair<Index, bool> run_at(const Convolve& call, Index first_image) const {
    return {lesser(run_images, call.shape.images - first_image),
            call.pass == ConvPass::weight_gradient && !stages_gradient(call) &&
                (call.accumulate || first_image > 0)};
  }
};

std::optional<ConvPlan> make_plan(cudnnHandle_t handle, Numerics numerics, const Convolve& call) {
  const ConvShape& shape = call.shape;
  // Every run must start on a 16-byte boundary.
  const Index lanes = card_lanes(call.first.is_narrow());
  const Index unit = lanes / std::gcd(std::gcd(shape.input_image(), shape.output_image()), lanes);
  numerics.allow_tf32 |= call.first.is_narrow();  // Tensor cores round nothing then.
  for (Index images = shape.images;; images = ceil_div(images, 2 * unit) * unit) {
    ConvPlan plan{.run_images = images};
    bool fits = true;
    for (Index first = 0; fits && first < shape.images; first += images) {
      const auto run = plan.run_at(call, first);
      const auto [entry, is_new] = plan.operations.try_emplace(
          run, call.pass, shape, call.first.format(), run.first, run.second);
      fits = !is_new || entry->second.choose(handle, numerics, call.workspace.bytes);
    }
    if (fits) return plan;
    if (images <= unit) return std::nullopt;
  }
}

}  // namespace

struct Convolutions::State {
  Owned<cudnnHandle_t, cudnnDestroy> handle;
  Numerics numerics;
  std::map<ConvKey, std::optional<ConvPlan>> plans;

  std::optional<ConvPlan>& plan_for(const Convolve& call) {
    const auto known = plans.find(call.key());
    if (known != plans.end()) return known->second;
    return plans.emplace(call.key(), make_plan(handle.get(), numerics, staged(call))).first->second;
  }
};

Convolutions::Convolutions(cudaStream_t stream, Numerics numerics)
    : state_(std::make_unique<State>()) {
  cudnnHandle_t handle = nullptr;
  check(cudnnCreate(&handle), "starting");
  state_->handle.reset(handle);
  state_->numerics = numerics;
  check(cudnnSetStream(handle, stream), "taking its stream");
}

Convolutions::~Convolutions() = default;

bool Convolutions::prepare(const Convolve& call) { return state_->plan_for(call).has_value(); }

bool Convolutions::try_run(const Convolve& call, Launcher& launcher) {
  std::optional<ConvPlan>& plan = state_->plan_for(call);
  if (!plan) return false;
  const Convolve given = staged(call);
  for (Index first = 0; first < call.shape.images; first += plan->run_images) {
    const cudnnStatus_t status =
        plan->operations.at(plan->run_at(call, first)).run(state_->handle.get(), given, first);
    // A plan that cuDNN has accepted should run. If it never does, ours can still take over.
    if (!plan->has_run && CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) {
      plan.reset();
      return false;
    }
    check(status, "convolving");
    plan->has_run = true;
    if (stages_gradient(call)) {
      launcher.launch(SumRows{given.result, call.result, 1, 1,
                              call.shape.outputs * call.shape.filter(), 1.0F,
                              call.accumulate || first > 0});
    }
  }
  return true;
}

}  // namespace overspill::kernels::cuda

int overspill::kernels::cudnn_version() { return static_cast<int>(cudnnGetVersion()); }

std::string overspill::kernels::cudnn_path() {
  Dl_info library{};
  return dladdr(reinterpret_cast<void*>(&cudnnGetVersion), &library) != 0 ? library.dli_fname : "";
}
