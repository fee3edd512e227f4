// The only file that knows cuDNN. Algorithms come from its heuristics, never from timing, so the
// same shape gets the same bits on every run.
#include <cudnn.h>
#include <dlfcn.h>

#include <array>
#include <map>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>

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

template <auto Destroy, class Handle>
Owned<Handle, Destroy> create(cudnnStatus_t (*make)(Handle*), const char* action) {
  Handle handle = nullptr;
  check(make(&handle), action);
  return Owned<Handle, Destroy>(handle);
}

constexpr const char* kDescribing = "describing a convolution";

int narrow(Index size) { return static_cast<int>(size); }

/// Sizes are given in N, C, H, W order whatever the layout.
auto describe_images(Index images, Index channels, Index height, Index width) {
  auto tensor = create<cudnnDestroyTensorDescriptor>(cudnnCreateTensorDescriptor, kDescribing);
  check(cudnnSetTensor4dDescriptor(tensor.get(), CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT,
                                   narrow(images), narrow(channels), narrow(height), narrow(width)),
        kDescribing);
  return tensor;
}

/// One pass over some number of images, described to cuDNN.
class Operation {
 public:
  Operation(cudnnHandle_t handle, ConvPass pass, const ConvShape& s, Index images)
      : handle_(handle),
        pass_(pass),
        x_(describe_images(images, s.inputs, s.down.input, s.across.input)),
        y_(describe_images(images, s.outputs, s.down.output, s.across.output)),
        w_(create<cudnnDestroyFilterDescriptor>(cudnnCreateFilterDescriptor, kDescribing)),
        conv_(create<cudnnDestroyConvolutionDescriptor>(cudnnCreateConvolutionDescriptor,
                                                        kDescribing)) {
    check(
        cudnnSetFilter4dDescriptor(w_.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC, narrow(s.outputs),
                                   narrow(s.inputs), narrow(s.down.size), narrow(s.across.size)),
        kDescribing);
    check(cudnnSetConvolution2dDescriptor(
              conv_.get(), narrow(s.down.padding), narrow(s.across.padding), narrow(s.down.stride),
              narrow(s.across.stride), 1, 1, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
          kDescribing);
  }

  /// Takes the best-ranked deterministic algorithm that fits. False if there is none.
  bool choose(Index workspace_bytes, bool allow_tf32) {
    // cuDNN's default math permits TF32; only FMA math is true fp32.
    check(
        cudnnSetConvolutionMathType(conv_.get(), allow_tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH),
        kDescribing);
    if (pass_ == ConvPass::forward) {
      return choose_among<cudnnConvolutionFwdAlgoPerf_t>(
          cudnnGetConvolutionForwardAlgorithm_v7, cudnnGetConvolutionForwardWorkspaceSize,
          workspace_bytes, x_.get(), w_.get(), conv_.get(), y_.get());
    }
    if (pass_ == ConvPass::input_gradient) {
      return choose_among<cudnnConvolutionBwdDataAlgoPerf_t>(
          cudnnGetConvolutionBackwardDataAlgorithm_v7, cudnnGetConvolutionBackwardDataWorkspaceSize,
          workspace_bytes, w_.get(), y_.get(), conv_.get(), x_.get());
    }
    return choose_among<cudnnConvolutionBwdFilterAlgoPerf_t>(
        cudnnGetConvolutionBackwardFilterAlgorithm_v7,
        cudnnGetConvolutionBackwardFilterWorkspaceSize, workspace_bytes, x_.get(), y_.get(),
        conv_.get(), w_.get());
  }

  [[nodiscard]] cudnnStatus_t run(const Convolve& call, Index first_image) const {
    const Index x_offset = first_image * call.shape.input_image();
    const Index y_offset = first_image * call.shape.output_image();
    void* workspace = call.workspace.data;
    const float alpha = 1;
    float beta = 0;
    if (pass_ == ConvPass::forward) {
      return cudnnConvolutionForward(handle_, &alpha, x_.get(), call.first + x_offset, w_.get(),
                                     call.second, conv_.get(),
                                     static_cast<cudnnConvolutionFwdAlgo_t>(algorithm_), workspace,
                                     workspace_bytes_, &beta, y_.get(), call.result + y_offset);
    }
    if (pass_ == ConvPass::input_gradient) {
      return cudnnConvolutionBackwardData(
          handle_, &alpha, w_.get(), call.second, y_.get(), call.first + y_offset, conv_.get(),
          static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm_), workspace, workspace_bytes_,
          &beta, x_.get(), call.result + x_offset);
    }
    beta = call.accumulate || first_image > 0 ? 1 : 0;
    return cudnnConvolutionBackwardFilter(
        handle_, &alpha, x_.get(), call.first + x_offset, y_.get(), call.second + y_offset,
        conv_.get(), static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm_), workspace,
        workspace_bytes_, &beta, w_.get(), call.result);
  }

 private:
  template <class Candidate, class Rank, class Size, class... Descriptors>
  bool choose_among(Rank rank, Size size_of, Index limit, Descriptors... descriptors) {
    constexpr int kMostCandidates = 32;  // An algorithm can be listed once for each math type.
    std::array<Candidate, kMostCandidates> ranked{};
    int count = 0;
    if (rank(handle_, descriptors..., kMostCandidates, &count, ranked.data()) !=
        CUDNN_STATUS_SUCCESS) {
      return false;
    }
    for (int i = 0; i < count; ++i) {
      const Candidate& candidate = ranked[i];
      // The listed size may be for another math type than the descriptor's, so ask again.
      if (candidate.status == CUDNN_STATUS_SUCCESS &&
          candidate.determinism == CUDNN_DETERMINISTIC &&
          size_of(handle_, descriptors..., candidate.algo, &workspace_bytes_) ==
              CUDNN_STATUS_SUCCESS &&
          workspace_bytes_ <= static_cast<std::size_t>(limit)) {
        algorithm_ = candidate.algo;
        return true;
      }
    }
    return false;
  }

  cudnnHandle_t handle_;
  ConvPass pass_;
  Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor> x_;
  Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor> y_;
  Owned<cudnnFilterDescriptor_t, cudnnDestroyFilterDescriptor> w_;
  Owned<cudnnConvolutionDescriptor_t, cudnnDestroyConvolutionDescriptor> conv_;
  int algorithm_ = 0;
  std::size_t workspace_bytes_ = 0;
};

/// A call as equal runs of images and perhaps a shorter one, since fewer images need less
/// workspace.
struct ConvPlan {
  Index run_images;
  Operation full_run;
  std::optional<Operation> last_run;
};

std::optional<ConvPlan> make_plan(cudnnHandle_t handle, const Convolve& call, bool allow_tf32) {
  const ConvShape& shape = call.shape;
  // Every run must start on a 16-byte boundary.
  const Index unit = 4 / std::gcd(std::gcd(shape.input_image(), shape.output_image()), Index{4});
  for (Index images = shape.images;; images = ceil_div(images, 2 * unit) * unit) {
    ConvPlan plan{images, Operation(handle, call.pass, shape, images), std::nullopt};
    if (shape.images % images != 0) {
      plan.last_run.emplace(handle, call.pass, shape, shape.images % images);
    }
    if (plan.full_run.choose(call.workspace.bytes, allow_tf32) &&
        (!plan.last_run || plan.last_run->choose(call.workspace.bytes, allow_tf32))) {
      return plan;
    }
    if (images <= unit) return std::nullopt;
  }
}

}  // namespace

struct Convolutions::State {
  Owned<cudnnHandle_t, cudnnDestroy> handle = create<cudnnDestroy>(cudnnCreate, "starting");
  bool allow_tf32 = false;
  std::map<ConvKey, std::optional<ConvPlan>> plans;
};

Convolutions::Convolutions(cudaStream_t stream, bool allow_tf32)
    : state_(std::make_unique<State>()) {
  state_->allow_tf32 = allow_tf32;
  check(cudnnSetStream(state_->handle.get(), stream), "taking its stream");
}

Convolutions::~Convolutions() = default;

bool Convolutions::try_run(const Convolve& call) {
  const auto [entry, is_new] = state_->plans.try_emplace(call.key());
  if (is_new) entry->second = make_plan(state_->handle.get(), call, state_->allow_tf32);
  std::optional<ConvPlan>& plan = entry->second;
  if (!plan) return false;
  for (Index first = 0; first < call.shape.images; first += plan->run_images) {
    const bool full = first + plan->run_images <= call.shape.images;
    const cudnnStatus_t status = (full ? plan->full_run : *plan->last_run).run(call, first);
    // The heuristics can offer what the library then declines.
    if (is_new && first == 0 && CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) {
      plan.reset();
      return false;
    }
    check(status, "convolving");
  }
  return true;
}

}  // namespace overspill::kernels::cuda

int overspill::kernels::cudnn_version() { return static_cast<int>(cudnnGetVersion()); }

std::string overspill::kernels::cudnn_path() {
  Dl_info library{};
  return dladdr(reinterpret_cast<void*>(&cudnnGetVersion), &library) != 0 ? library.dli_fname : "";
}
