// cuBLAS by its documented rules: column-major matrices with leading dimensions, alpha and beta.
#include <cublas_v2.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "cuda_sim/operands.hpp"
#include "cuda_sim/streams.hpp"

using namespace overspill::sim;
using overspill::kernels::AnyNumber;
using overspill::kernels::Format;
using overspill::kernels::MutableReals;

struct cublasContext {
  cudaStream_t stream = nullptr;
  std::optional<Buffer> workspace;
  bool may_round_sums = true;
};

namespace {

constexpr std::size_t kLeastWorkspace = 16384;

template <class Body>
cublasStatus_t call(const Body& body) {
  return api_call(CUBLAS_STATUS_EXECUTION_FAILED, [&] {
    body();
    return CUBLAS_STATUS_SUCCESS;
  });
}

/// op(stored), which has `rows` and `columns`.
struct Matrix {
  MutableReals stored;
  bool transposed;
  std::size_t rows;
  std::size_t columns;
  std::size_t leading;

  [[nodiscard]] std::size_t stored_rows() const { return transposed ? columns : rows; }
  [[nodiscard]] std::size_t stored_columns() const { return transposed ? rows : columns; }

  [[nodiscard]] std::size_t number_bytes() const { return bytes_of(stored.format()); }
  [[nodiscard]] MutableReals at(std::size_t row, std::size_t column) const {
    return stored + static_cast<std::int64_t>(row + column * leading);
  }

  /// `given` is what cuBLAS got: this matrix, or the first of its batch.
  void check(const void* given) const {
    require(leading >= stored_rows(), "a leading dimension is less than its matrix's rows");
    Buffer{stored.address(), ((stored_columns() - 1) * leading + stored_rows()) * number_bytes()}
        .check(number_bytes(), "a matrix is misaligned");
    Buffer{given}.check_as_operand();
  }
  void note(Use use) const {
    for (std::size_t column = 0; column < stored_columns(); ++column) {
      touch(at(0, column).address(), stored_rows() * number_bytes(), use);
    }
  }
  /// Dense and column-major.
  [[nodiscard]] std::vector<float> read() const {
    note(Use::read);
    std::vector<float> values(rows * columns);
    for (std::size_t j = 0; j < columns; ++j) {
      for (std::size_t i = 0; i < rows; ++i) {
        values[i + j * rows] = AnyNumber::load(transposed ? at(j, i) : at(i, j));
      }
    }
    return values;
  }
};

Format format_of(cudaDataType type) {
  require(type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF,
          "a matrix is not of real numbers");
  return type == CUDA_R_32F ? Format::f32 : type == CUDA_R_16F ? Format::f16 : Format::bf16;
}

void multiply(float alpha, const Matrix& a, const Matrix& b, float beta, const Matrix& c) {
  const std::vector<float> left = a.read();
  const std::vector<float> right = b.read();
  c.note(Use::write);
  for (std::size_t j = 0; j < c.columns; ++j) {
    std::vector<double> column(c.rows);
    for (std::size_t p = 0; p < a.columns; ++p) {
      const double factor = right[p + j * b.rows];
      for (std::size_t i = 0; i < c.rows; ++i) column[i] += left[i + p * a.rows] * factor;
    }
    for (std::size_t i = 0; i < c.rows; ++i) {
      blend(c.at(i, j), alpha, column[i], beta);
    }
  }
}

}  // namespace

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return log().fault.c_str(); }

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return call([&] { *handle = new cublasContext; });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return call([&] {
    *handle = {stream, std::nullopt, handle->may_round_sums};
  });  // It always discards the workspace.
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return call([&] {
    handle->may_round_sums = (mode & CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) == 0;
    log().used_tf32 =
        log().used_tf32 || (mode & CUBLAS_TF32_TENSOR_OP_MATH) == CUBLAS_TF32_TENSOR_OP_MATH;
  });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* data, std::size_t bytes) {
  return call([&] {
    handle->workspace.emplace(Buffer{data, bytes}).check_as_workspace(kLeastWorkspace);
    log().largest_product_workspace = std::max(log().largest_product_workspace, bytes);
  });
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a,
                                          cublasOperation_t op_b, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType a_type,
                                          int lda, long long stride_a, const void* b,
                                          cudaDataType b_type, int ldb, long long stride_b,
                                          const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long stride_c, int count, cublasComputeType_t sums,
                                          cublasGemmAlgo_t /*algorithm*/) {
  return call([&] {
    require(a_type == b_type && (c_type == a_type || c_type == CUDA_R_32F),
            "cuBLAS has no product of those types");
    const bool is_tf32 = sums == CUBLAS_COMPUTE_32F_FAST_TF32 && a_type == CUDA_R_32F;
    require((sums == CUBLAS_COMPUTE_32F || is_tf32) &&
                (c_type == CUDA_R_32F || !handle->may_round_sums),
            "a product's sums may have fewer than 32 bits");
    log().used_tf32 = log().used_tf32 || is_tf32;
    note_format(format_of(a_type));
    require(std::min({m, n, k, lda, ldb, ldc, count}) > 0,
            "a product has a size that is not positive");
    require(handle->workspace.has_value(), "cuBLAS has no workspace, so it would use its own pool");
    require(count == 1 || stride_c >= static_cast<long long>(ldc) * n,
            "the results of a batch overlap");
    for (int i = 0; i < count; ++i) {
      const auto matrix = [i](const void* first, cudaDataType type, long long stride,
                              cublasOperation_t op, std::size_t rows, std::size_t columns,
                              std::size_t leading) {
        const Matrix result{{const_cast<void*>(first), format_of(type), i * stride},
                            op != CUBLAS_OP_N,
                            rows,
                            columns,
                            leading};
        result.check(first);
        return result;
      };
      enqueue(handle->stream, "product",
              [workspace = *handle->workspace, alpha = *static_cast<const float*>(alpha),
               beta = *static_cast<const float*>(beta),
               left = matrix(a, a_type, stride_a, op_a, m, k, lda),
               right = matrix(b, b_type, stride_b, op_b, k, n, ldb),
               result = matrix(c, c_type, stride_c, CUBLAS_OP_N, m, n, ldc)] {
                workspace.scribble();
                multiply(alpha, left, right, beta, result);
                workspace.scribble();
              });
    }
  });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                            int m, int n, int k, const void* alpha, const void* a,
                            cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                            int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t sums, cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b,
                                    b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, sums, algorithm);
}
