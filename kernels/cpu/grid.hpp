#pragma once

#include <tbb/blocked_range.h>
#include <tbb/parallel_for.h>

#include "kernels/call.hpp"
#include "simd.hpp"

namespace overspill::kernels::cpu {

/// Each cell asks for as many lines of the next row's stripes as it uses of its own.
template <bool kIsMixed>
OVERSPILL_SHARED void fetch_ahead(const Stripes& stripes, Index next_cell) {
  for (const Reals matrix : stripes.matrices) {
    if (!matrix) continue;
    const Reals first = matrix + next_cell * stripes.rows;
    const bool is_narrow = kIsMixed && matrix.is_narrow();
    const auto* lines = static_cast<const float*>(is_narrow ? first.address() : first.floats());
    for (Index line = 0; line < (is_narrow ? (stripes.rows + 1) / 2 : stripes.rows); ++line)
      __builtin_prefetch(lines + line * CacheLine::kWidth);
  }
}

template <bool kIsMixed, class L>
using Reading = std::conditional_t<kIsMixed, Mixed<L>, Plain<L>>;

/// The kernel is a copy, so the compiler knows that stores leave its fields alone.
template <bool kIsMixed, GridKernel Kernel>
OVERSPILL_SHARED void run_cells(const Kernel kernel, Grid grid, Range rows, Range columns) {
  for (Index row = rows.begin; row < rows.end; ++row) {
    Index column = columns.begin;
    if constexpr (!OneLaneKernel<Kernel>) {
      for (; column + CacheLine::kWidth <= columns.end; column += CacheLine::kWidth) {
        if constexpr (requires { kernel.stripes(); }) {
          if (row + 1 < grid.rows)
            fetch_ahead<kIsMixed>(kernel.stripes(), (row + 1) * grid.columns + column);
        }
        kernel.template at<Reading<kIsMixed, CacheLine>>(row, column);
      }
      if (column + EightLanes::kWidth <= columns.end) {
        kernel.template at<Reading<kIsMixed, EightLanes>>(row, column);
        column += EightLanes::kWidth;
      }
    }
    for (; column < columns.end; ++column)
      kernel.template at<Reading<kIsMixed, OneLane>>(row, column);
  }
}

/// Unless it `kIsMixed`, all the kernel's Reals must be floats.
template <bool kIsMixed = false, GridKernel Kernel>
void run_grid(const Kernel& kernel) {
  constexpr Index kElementsPerUnit = 16384;  // Enough to hide the cost of handing out a unit.
  constexpr Index kLineFloats = 16;          // Units share no cache line and split no vector.
  const Grid grid = kernel.grid();
  const Index cells = ceil_div(kElementsPerUnit, grid.depth);
  constexpr Index kPageFloats =
      1024;  // A narrower unit would leave the prefetcher nothing to follow.
  const Index unit_columns =
      lesser(greater(ceil_div(cells, kLineFloats) * kLineFloats, grid.rows > 1 ? kPageFloats : 0),
             grid.columns);
  const Index unit_rows = greater(cells / unit_columns, 1);
  const Index units_across = ceil_div(grid.columns, unit_columns);
  const auto run_units = [&](const tbb::blocked_range<Index>& units) {
    run_vectorised([&] {
      for (Index unit = units.begin(); unit < units.end(); ++unit) {
        const Index row = unit / units_across * unit_rows;
        const Index column = unit % units_across * unit_columns;
        run_cells<kIsMixed>(kernel, grid, {row, lesser(row + unit_rows, grid.rows)},
                            {column, lesser(column + unit_columns, grid.columns)});
      }
    });
  };
  tbb::parallel_for(tbb::blocked_range<Index>(0, ceil_div(grid.rows, unit_rows) * units_across),
                    run_units);
}

}  // namespace overspill::kernels::cpu
