#include <stdexcept>

#include "four_lanes.cuh"
#include "launch.cuh"
#include "libraries.hpp"

namespace overspill::kernels::cuda {
namespace {

template <class Kernel>
struct Cells {
  Kernel kernel;
  Index count;
  Index columns;
};

/// Neighbouring threads take neighbouring columns, so their accesses coalesce.
template <class Kernel, class L>
__global__ void visit_cells(Cells<Kernel> cells) {
  for (Index cell = first_item(); cell < cells.count; cell += item_stride()) {
    const Index row = quotient(cell, cells.columns);
    cells.kernel.template at<L>(row, (cell - row * cells.columns) * L::kWidth);
  }
}

template <class L, class Kernel>
void launch_cells(const Kernel& kernel, const Grid& grid, cudaStream_t stream) {
  const Cells<Kernel> cells{kernel, grid.rows * grid.columns / L::kWidth, grid.columns / L::kWidth};
  if (cells.count > Index{UINT32_MAX})
    throw std::invalid_argument("a tensor has over 2^32 elements");
  launch(visit_cells<Kernel, L>, ceil_div(cells.count, kBlockThreads), kBlockThreads, stream,
         cells);
}

struct GridVisitor {
  cudaStream_t stream;

  template <class Kernel>
  void operator()(const Kernel& kernel) const {
    if constexpr (GridKernel<Kernel>) {
      const Grid grid = kernel.grid();
      if constexpr (!OneLaneKernel<Kernel>) {
        if (grid.aligned && grid.columns % FourLanes::kWidth == 0)
          return launch_cells<FourLanes>(kernel, grid, stream);
      }
      launch_cells<OneLane>(kernel, grid, stream);
    } else {
      throw std::logic_error("not a grid kernel");
    }
  }
};

}  // namespace

void run_grid(const Call& call, cudaStream_t stream) { std::visit(GridVisitor{stream}, call); }

}  // namespace overspill::kernels::cuda
