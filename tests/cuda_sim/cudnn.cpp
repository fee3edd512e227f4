// The cuDNN calls that take a handle. Descriptors are the real library's, which checks them without
// a card; their sizes and strides are read back from it.
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <vector>

#include "cuda_sim/operands.hpp"
#include "cuda_sim/streams.hpp"

using namespace overspill::sim;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

template <class Body>
cudnnStatus_t call(const Body& body) {
  return api_call(CUDNN_STATUS_EXECUTION_FAILED, [&] {
    body();
    return CUDNN_STATUS_SUCCESS;
  });
}

void accepted(cudnnStatus_t status) {
  require(status == CUDNN_STATUS_SUCCESS, "cuDNN refuses a descriptor");
}

/// A tensor or a filter: sizes and strides in N, C, H, W order.
struct Array {
  std::array<int, 4> size{};
  std::array<int, 4> stride{};

  explicit Array(cudnnTensorDescriptor_t tensor) {
    cudnnDataType_t type{};
    int rank = 0;
    accepted(cudnnGetTensorNdDescriptor(tensor, 4, &type, &rank, size.data(), stride.data()));
    require(type == CUDNN_DATA_FLOAT && rank == 4, "a tensor is not four axes of floats");
  }
  explicit Array(cudnnFilterDescriptor_t filter) {
    cudnnDataType_t type{};
    cudnnTensorFormat_t format{};
    int rank = 0;
    accepted(cudnnGetFilterNdDescriptor(filter, 4, &type, &format, &rank, size.data()));
    require(type == CUDNN_DATA_FLOAT && rank == 4, "a filter is not four axes of floats");
    const auto [k, c, r, s] = size;
    stride = format == CUDNN_TENSOR_NHWC ? std::array{r * s * c, 1, s * c, c}
                                         : std::array{c * r * s, r * s, s, 1};
  }

  [[nodiscard]] std::size_t at(std::size_t n, std::size_t c, std::size_t h, std::size_t w) const {
    return n * stride[0] + c * stride[1] + h * stride[2] + w * stride[3];
  }
  [[nodiscard]] std::size_t span() const {
    return at(size[0] - 1, size[1] - 1, size[2] - 1, size[3] - 1) + 1;
  }
  [[nodiscard]] Buffer buffer(const void* data) const { return {data, span() * sizeof(float)}; }
};

/// Which of the three arrays a call computes from the other two.
enum class Result : std::uint8_t { y, x, w };

struct Problem {
  Array x, w, y;
  std::array<int, 2> padding{}, stride{}, dilation{};
  cudnnConvolutionMode_t mode{};
  cudnnMathType_t math{};

  Problem(cudnnTensorDescriptor_t x_tensor, cudnnFilterDescriptor_t filter,
          cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y_tensor)
      : x(x_tensor), w(filter), y(y_tensor) {
    int rank = 0;
    cudnnDataType_t type{};
    accepted(cudnnGetConvolutionNdDescriptor(convolution, 2, &rank, padding.data(), stride.data(),
                                             dilation.data(), &mode, &type));
    accepted(cudnnGetConvolutionMathType(convolution, &math));
    std::array<int, 4> expected{};
    accepted(
        cudnnGetConvolutionNdForwardOutputDim(convolution, x_tensor, filter, 4, expected.data()));
    require(expected == y.size,
            "a convolution's output does not have the size that cuDNN gives it");
  }

  /// Calls `visit` with the offsets into x, w and y of each product, for input channel 0.
  template <class Visit>
  void for_each_tap(const Visit& visit) const {
    const bool flipped = mode == CUDNN_CONVOLUTION;
    for (int pixel = 0; pixel < y.size[0] * y.size[2] * y.size[3]; ++pixel) {
      const int n = pixel / (y.size[2] * y.size[3]);
      const int p = pixel / y.size[3] % y.size[2];
      const int q = pixel % y.size[3];
      for (int tap = 0; tap < w.size[2] * w.size[3]; ++tap) {
        const int r = tap / w.size[3];
        const int s = tap % w.size[3];
        const int row =
            p * stride[0] - padding[0] + (flipped ? w.size[2] - 1 - r : r) * dilation[0];
        const int column =
            q * stride[1] - padding[1] + (flipped ? w.size[3] - 1 - s : s) * dilation[1];
        if (row < 0 || row >= x.size[2] || column < 0 || column >= x.size[3]) continue;
        for (int k = 0; k < w.size[0]; ++k)
          visit(x.at(n, 0, row, column), w.at(k, 0, r, s), y.at(n, k, p, q));
      }
    }
  }

  [[nodiscard]] std::vector<double> solve(Result result, const float* xs, const float* ws,
                                          const float* ys) const {
    std::vector<double> sums((result == Result::y ? y : result == Result::x ? x : w).span());
    const std::size_t channels = x.size[1];
    const std::size_t x_step = x.stride[1];
    const std::size_t w_step = w.stride[1];
    for_each_tap([&](std::size_t i, std::size_t f, std::size_t o) {
      if (result == Result::y) {
        double sum = 0;
        for (std::size_t c = 0; c < channels; ++c)
          sum += double{xs[i + c * x_step]} * ws[f + c * w_step];
        sums[o] += sum;
      } else if (result == Result::x) {
        for (std::size_t c = 0; c < channels; ++c)
          sums[i + c * x_step] += double{ys[o]} * ws[f + c * w_step];
      } else {
        for (std::size_t c = 0; c < channels; ++c)
          sums[f + c * w_step] += double{ys[o]} * xs[i + c * x_step];
      }
    });
    return sums;
  }
};

// The algorithms that are ranked, best first. Only the last may be used.
constexpr int kFailed = 2;
constexpr int kUnrepeatable = 0;
constexpr int kSound = 1;

std::size_t workspace_of(const Problem& problem, int algorithm) {
  if (algorithm != kSound) return 0;
  const std::size_t bytes = (problem.x.span() + problem.y.span()) * sizeof(float);
  return card().algorithms == Algorithms::greedy ? 2 * bytes : bytes;
}

template <class Entry>
cudnnStatus_t rank(int wanted, int* count, Entry* entries) {
  return call([&] {
    *count = 0;
    for (const int algorithm : {kFailed, kUnrepeatable, kSound}) {
      if (*count == wanted) return;
      const bool works = algorithm == kUnrepeatable ||
                         (algorithm == kSound && card().algorithms != Algorithms::none);
      // The size in a listing may be for another math type, so it is never the true one here.
      entries[(*count)++] = {.algo = static_cast<decltype(Entry::algo)>(algorithm),
                             .status = works ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED,
                             .determinism = algorithm == kUnrepeatable ? CUDNN_NON_DETERMINISTIC
                                                                       : CUDNN_DETERMINISTIC};
    }
  });
}

struct Pointers {
  const void* x;
  const void* w;
  const void* y;
};

void queue_convolution(cudnnHandle_t handle, const Problem& problem, Result result, int algorithm,
                       const Pointers& data, const Buffer& workspace, const void* alpha,
                       const void* beta) {
  require(algorithm == kSound && card().algorithms != Algorithms::none,
          "a convolution's algorithm failed in the ranking, or is not deterministic");
  workspace.check_as_workspace(workspace_of(problem, algorithm));
  const std::array buffers{problem.y.buffer(data.y), problem.x.buffer(data.x),
                           problem.w.buffer(data.w)};
  for (const Buffer& buffer : buffers) buffer.check_as_operand();
  ++log().convolutions;
  log().used_tf32 = log().used_tf32 || problem.math != CUDNN_FMA_MATH;
  const auto floats = [](const void* address) { return static_cast<const float*>(address); };
  enqueue(handle->stream, "convolution", [=, scale = *floats(alpha), keep = *floats(beta)] {
    workspace.scribble();
    for (const Buffer& buffer : buffers) touch(buffer.data, buffer.bytes, Use::read);
    const Buffer& target = buffers[static_cast<int>(result)];
    touch(target.data, target.bytes, Use::write);
    const std::vector<double> sums =
        problem.solve(result, floats(data.x), floats(data.w), floats(data.y));
    for (std::size_t i = 0; i < sums.size(); ++i)
      blend(const_cast<float*>(floats(target.data))[i], scale, sums[i], keep);
    workspace.scribble();
  });
}

template <class Queue>
cudnnStatus_t convolve(const Queue& queue) {
  return card().algorithms == Algorithms::declined ? CUDNN_STATUS_NOT_SUPPORTED_SHAPE : call(queue);
}

}  // namespace

using Tensor = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Convolution = cudnnConvolutionDescriptor_t;

/// Adds the rule that was broken to the real library's words.
void cudnnGetLastErrorString(char* message, std::size_t size) {
  std::snprintf(message, size, "%s", log().fault.c_str());
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return call([&] { *handle = new cudnnContext; });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return call([&] { handle->stream = stream; });
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, Tensor, Filter, Convolution,
                                                     Tensor, int wanted, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* entries) {
  return rank(wanted, count, entries);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t, Filter, Tensor, Convolution, Tensor, int wanted, int* count,
    cudnnConvolutionBwdDataAlgoPerf_t* entries) {
  return rank(wanted, count, entries);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t, Tensor, Tensor, Convolution, Filter, int wanted, int* count,
    cudnnConvolutionBwdFilterAlgoPerf_t* entries) {
  return rank(wanted, count, entries);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, Tensor x, Filter w,
                                                      Convolution conv, Tensor y,
                                                      cudnnConvolutionFwdAlgo_t algorithm,
                                                      std::size_t* bytes) {
  return call([&] { *bytes = workspace_of({x, w, conv, y}, algorithm); });
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t, Filter w, Tensor y,
                                                           Convolution conv, Tensor x,
                                                           cudnnConvolutionBwdDataAlgo_t algorithm,
                                                           std::size_t* bytes) {
  return call([&] { *bytes = workspace_of({x, w, conv, y}, algorithm); });
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t, Tensor x, Tensor y, Convolution conv, Filter w,
    cudnnConvolutionBwdFilterAlgo_t algorithm, std::size_t* bytes) {
  return call([&] { *bytes = workspace_of({x, w, conv, y}, algorithm); });
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, Tensor x,
                                      const void* xs, Filter w, const void* ws, Convolution conv,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      std::size_t bytes, const void* beta, Tensor y, void* ys) {
  return convolve([&] {
    queue_convolution(handle, {x, w, conv, y}, Result::y, algorithm, {xs, ws, ys},
                      {workspace, bytes}, alpha, beta);
  });
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha, Filter w,
                                           const void* ws, Tensor y, const void* ys,
                                           Convolution conv,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           std::size_t bytes, const void* beta, Tensor x,
                                           void* xs) {
  return convolve([&] {
    queue_convolution(handle, {x, w, conv, y}, Result::x, algorithm, {xs, ws, ys},
                      {workspace, bytes}, alpha, beta);
  });
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha, Tensor x,
                                             const void* xs, Tensor y, const void* ys,
                                             Convolution conv,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                             void* workspace, std::size_t bytes, const void* beta,
                                             Filter w, void* ws) {
  return convolve([&] {
    queue_convolution(handle, {x, w, conv, y}, Result::w, algorithm, {xs, ws, ys},
                      {workspace, bytes}, alpha, beta);
  });
}
