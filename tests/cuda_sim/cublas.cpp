// cuBLAS by its documented rules: column-major matrices with leading dimensions, alpha and beta.
#include <cublas_v2.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "cuda_sim/operands.hpp"
#include "cuda_sim/streams.hpp"

using namespace overspill::sim;

struct cublasContext {
  cudaStream_t stream = nullptr;
  std::optional<Buffer> workspace;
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
  const float* stored;
  bool transposed;
  std::size_t rows;
  std::size_t columns;
  std::size_t leading;

  [[nodiscard]] std::size_t stored_rows() const { return transposed ? columns : rows; }
  [[nodiscard]] std::size_t stored_columns() const { return transposed ? rows : columns; }

  /// `given` is what cuBLAS got: this matrix, or the first of its batch.
  void check(const float* given) const {
    require(leading >= stored_rows(), "a leading dimension is less than its matrix's rows");
    Buffer{stored, ((stored_columns() - 1) * leading + stored_rows()) * sizeof(float)}.check(
        sizeof(float), "a matrix is misaligned");
    Buffer{given}.check_as_operand();
  }
  void note(Use use) const {
    for (std::size_t column = 0; column < stored_columns(); ++column) {
      touch(stored + column * leading, stored_rows() * sizeof(float), use);
    }
  }
  /// Dense and column-major.
  [[nodiscard]] std::vector<float> read() const {
    note(Use::read);
    std::vector<float> values(rows * columns);
    for (std::size_t j = 0; j < columns; ++j) {
      for (std::size_t i = 0; i < rows; ++i) {
        values[i + j * rows] = transposed ? stored[j + i * leading] : stored[i + j * leading];
      }
    }
    return values;
  }
};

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
      blend(const_cast<float*>(c.stored)[i + j * c.leading], alpha, column[i], beta);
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
  return call([&] { *handle = {stream, std::nullopt}; });  // It always discards the workspace.
}

cublasStatus_t cublasSetMathMode(cublasHandle_t /*handle*/, cublasMath_t mode) {
  return call([&] { log().used_tf32 = log().used_tf32 || mode == CUBLAS_TF32_TENSOR_OP_MATH; });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* data, std::size_t bytes) {
  return call([&] {
    handle->workspace.emplace(Buffer{data, bytes}).check_as_workspace(kLeastWorkspace);
    log().largest_product_workspace = std::max(log().largest_product_workspace, bytes);
  });
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t op_a,
                                         cublasOperation_t op_b, int m, int n, int k,
                                         const float* alpha, const float* a, int lda,
                                         long long stride_a, const float* b, int ldb,
                                         long long stride_b, const float* beta, float* c, int ldc,
                                         long long stride_c, int count) {
  return call([&] {
    require(std::min({m, n, k, lda, ldb, ldc, count}) > 0,
            "a product has a size that is not positive");
    require(handle->workspace.has_value(), "cuBLAS has no workspace, so it would use its own pool");
    require(count == 1 || stride_c >= static_cast<long long>(ldc) * n,
            "the results of a batch overlap");
    for (int i = 0; i < count; ++i) {
      const auto matrix = [i](const float* first, long long stride, cublasOperation_t op,
                              std::size_t rows, std::size_t columns, std::size_t leading) {
        const Matrix result{first + i * stride, op != CUBLAS_OP_N, rows, columns, leading};
        result.check(first);
        return result;
      };
      enqueue(handle->stream, "product",
              [workspace = *handle->workspace, alpha = *alpha, beta = *beta,
               left = matrix(a, stride_a, op_a, m, k, lda),
               right = matrix(b, stride_b, op_b, k, n, ldb),
               result = matrix(c, stride_c, CUBLAS_OP_N, m, n, ldc)] {
                workspace.scribble();
                multiply(alpha, left, right, beta, result);
                workspace.scribble();
              });
    }
  });
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                           int m, int n, int k, const float* alpha, const float* a, int lda,
                           const float* b, int ldb, const float* beta, float* c, int ldc) {
  return cublasSgemmStridedBatched(handle, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta,
                                   c, ldc, 0, 1);
}
