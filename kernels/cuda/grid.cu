#include <stdexcept>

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
template <class Kernel>
__global__ void visit_cells(Cells<Kernel> cells) {
  for (Index cell = first_item(); cell < cells.count; cell += item_stride()) {
    cells.kernel.template at<OneLane>(cell / cells.columns, cell % cells.columns);
  }
}

struct GridVisitor {
  cudaStream_t stream;

  template <class Kernel>
  void operator()(const Kernel& kernel) const {
    if constexpr (GridKernel<Kernel>) {
      const Grid grid = kernel.grid();
      const Cells<Kernel> cells{kernel, grid.rows * grid.columns, grid.columns};
      launch(visit_cells<Kernel>, ceil_div(cells.count, kBlockThreads), kBlockThreads, stream,
             cells);
    } else {
      throw std::logic_error("not a grid kernel");
    }
  }
};

}  // namespace

void run_grid(const Call& call, cudaStream_t stream) { std::visit(GridVisitor{stream}, call); }

}  // namespace overspill::kernels::cuda
