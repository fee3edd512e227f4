#include <cublas_v2.h>

#include <stdexcept>
#include <string>

#include "kernels/owned.hpp"
#include "libraries.hpp"

namespace overspill::kernels::cuda {
namespace {

void check(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(std::string("cuBLAS failed while ") + action + ": " +
                           cublasGetStatusString(status));
}

cublasOperation_t operation(bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }

cudaDataType data_type(Format format) {
  return format == Format::f32 ? CUDA_R_32F : format == Format::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

}  // namespace

struct Products::State {
  Owned<cublasHandle_t, cublasDestroy> handle;
  bool allow_tf32;
};

Products::Products(cudaStream_t stream, bool allow_tf32) : state_(std::make_unique<State>()) {
  cublasHandle_t handle = nullptr;
  check(cublasCreate(&handle), "starting");
  state_->handle.reset(handle);
  check(cublasSetStream(handle, stream), "taking its stream");
  state_->allow_tf32 = allow_tf32;
  // Otherwise the partial sums of a long product may be rounded to its result's 16 bits.
  check(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
        "setting its precision");
}

Products::~Products() = default;

void Products::run(const MatMul& call) {
  cublasHandle_t handle = state_->handle.get();
  check(cublasSetWorkspace(handle, call.workspace.data, call.workspace.bytes),
        "taking its workspace");
  // cuBLAS is column-major, and so sees each of our matrices transposed: it computes c' = b' a'.
  // The sizes fit an int, since no tile's tensor reaches 2^31 elements.
  const auto m = static_cast<int>(call.m);
  const auto n = static_cast<int>(call.n);
  const auto k = static_cast<int>(call.k);
  const float alpha = 1;
  const float beta = call.accumulate ? 1 : 0;
  const cudaDataType operands = data_type(call.a.format());
  const cudaDataType result = data_type(call.c.format());
  const cublasComputeType_t sums =
      state_->allow_tf32 && !call.a.is_narrow() ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  if (call.batch > 1) {
    return check(
        cublasGemmStridedBatchedEx(
            handle, operation(call.transpose_b), operation(call.transpose_a), n, m, k, &alpha,
            call.b.address(), operands, call.transpose_b ? k : n, call.k * call.n, call.a.address(),
            operands, call.transpose_a ? m : k, call.m * call.k, &beta, call.c.address(), result, n,
            call.m * call.n, static_cast<int>(call.batch), sums, CUBLAS_GEMM_DEFAULT),
        "multiplying a batch of matrices");
  }
  check(cublasGemmEx(handle, operation(call.transpose_b), operation(call.transpose_a), n, m, k,
                     &alpha, call.b.address(), operands, call.transpose_b ? k : n, call.a.address(),
                     operands, call.transpose_a ? m : k, &beta, call.c.address(), result, n, sums,
                     CUBLAS_GEMM_DEFAULT),
        "multiplying two matrices");
}

}  // namespace overspill::kernels::cuda
