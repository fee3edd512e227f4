#pragma once

#include <tbb/blocked_range.h>
#include <tbb/parallel_for.h>

#include "kernels/row_norms.hpp"
#include "simd.hpp"

namespace overspill::kernels::cpu {

/// One thread, whose loops the compiler turns into vector instructions.
struct RowTeam {
  Index columns;

  [[nodiscard]] static bool leads() { return true; }

  template <class Visit>
  OVERSPILL_SHARED void each(Visit visit) const {
    const Index end = columns;
#pragma omp simd
    for (Index c = 0; c < end; ++c) visit(c);
  }

  /// Runs of columns are added in doubles, since a row can be a whole image.
  template <class Term>
  [[nodiscard]] OVERSPILL_SHARED float sum(Term term) const {
    constexpr Index kRun = 1024;
    double total = 0;
    for (Index begin = 0; begin < columns; begin += kRun) {
      const Index end = lesser(begin + kRun, columns);
      float run = 0;
#pragma omp simd reduction(+ : run)
      for (Index c = begin; c < end; ++c) run += term(c);
      total += run;
    }
    return static_cast<float>(total);
  }

  template <class Term>
  [[nodiscard]] OVERSPILL_SHARED float max(Term term) const {
    const Index end = columns;
    float top = -INFINITY;
#pragma omp simd reduction(max : top)
    for (Index c = 0; c < end; ++c) {
      const float value = term(c);
      top = value > top ? value : top;
    }
    return top;
  }
};

template <RowKernel Kernel>
void run_rows(const Kernel& kernel) {
  constexpr Index kElementsPerUnit = 4096;
  const Grid shape = kernel.shape();
  const tbb::blocked_range<Index> all(0, shape.rows, ceil_div(kElementsPerUnit, shape.columns));
  tbb::parallel_for(all, [&](const tbb::blocked_range<Index>& rows) {
    with_format(kernel, [&](auto format) {
      run_vectorised([&] {
        for (Index row = rows.begin(); row < rows.end(); ++row)
          kernel.template on_row<format()>(RowTeam{shape.columns}, row);
      });
    });
  });
}

}  // namespace overspill::kernels::cpu
