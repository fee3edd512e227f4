#include <dnnl.h>

#include <stdexcept>

#include "grid.hpp"
#include "libraries.hpp"
#include "threads.hpp"

namespace overspill::kernels::cpu {
namespace {

/// Multiplies the given rows of a by the given columns of b over `depth`, into `c`.
void multiply_block(const MatMul& call, Range rows, Range columns, Range depth, float* c,
                    bool accumulate) {
  const Index lda = call.transpose_a ? call.m : call.k;
  const Index ldb = call.transpose_b ? call.k : call.n;
  const float* a = call.a.floats() + (call.transpose_a ? depth.begin * lda + rows.begin
                                                       : rows.begin * lda + depth.begin);
  const float* b = call.b.floats() + (call.transpose_b ? columns.begin * ldb + depth.begin
                                                       : depth.begin * ldb + columns.begin);
  const dnnl_status_t status =
      dnnl_sgemm(call.transpose_a ? 'T' : 'N', call.transpose_b ? 'T' : 'N', rows.end - rows.begin,
                 columns.end - columns.begin, depth.end - depth.begin, 1.0F, a, lda, b, ldb,
                 accumulate ? 1.0F : 0.0F, c + rows.begin * call.n + columns.begin, call.n);
  if (status != dnnl_success) throw std::runtime_error("oneDNN failed to multiply two matrices");
}

}  // namespace

void run(const MatMul& call) {
  if (call.batch > 1) {
    return for_each_piece(call.batch, [&](Index i) {
      MatMul one = call;
      one.a = call.a + i * call.m * call.k;
      one.b = call.b + i * call.k * call.n;
      multiply_block(one, {0, call.m}, {0, call.n}, {0, call.k},
                     call.c.floats() + i * call.m * call.n, call.accumulate);
    });
  }
  constexpr Index kLeastPieceWork = Index{1} << 18U;
  const Index longest = greater(call.m, call.n);
  const Index threads = lesser(thread_count(), ceil_div(call.m * call.n * call.k, kLeastPieceWork));
  const auto share = [](Index length, Index pieces, Index piece) {
    return Range{length * piece / pieces, length * (piece + 1) / pieces};
  };
  const Range rows{0, call.m};
  const Range columns{0, call.n};
  const Range depth{0, call.k};

  // A weight gradient is small and very deep, so each thread sums part of the depth.
  const Index size = call.m * call.n;
  if (threads > 1 && call.k > threads * longest &&
      threads * size * kFloatBytes <= call.workspace.bytes) {
    auto* parts = static_cast<float*>(call.workspace.data);
    const Index pieces = lesser(piece_count(threads, call.k, 8 * longest),
                                call.workspace.bytes / (threads * size * kFloatBytes) * threads);
    for_each_piece(pieces, [&](Index piece) {
      multiply_block(call, rows, columns, share(call.k, pieces, piece), parts + piece * size,
                     false);
    });
    run_grid(SumRows{parts, call.c, pieces, pieces, size, 1.0F, call.accumulate});
    return;
  }
  constexpr Index kLeastRows = 768;  // Each piece packs the other operand again.
  const Index pieces = lesser(piece_count(threads, longest, kLeastRows), longest);
  for_each_piece(pieces, [&](Index piece) {
    const Range part = share(longest, pieces, piece);
    const bool by_rows = call.m == longest;
    multiply_block(call, by_rows ? part : rows, by_rows ? columns : part, depth, call.c.floats(),
                   call.accumulate);
  });
}

}  // namespace overspill::kernels::cpu
