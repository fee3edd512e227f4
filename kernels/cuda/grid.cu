#include <stdexcept>

#include "lanes.cuh"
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

/// Each tensor has a run of blocks, and one thread for each four of its columns.
template <class Kernel>
struct Tensors {
  Many<Kernel> many;
  // NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are not device functions.
  std::uint32_t columns[kMostTensors];
  std::uint32_t ends[kMostTensors];  ///< Of each one's blocks.
  // NOLINTEND(modernize-avoid-c-arrays)
};

template <class Kernel>
__global__ void visit_tensors(Tensors<Kernel> all) {
  constexpr Index kWidth = FourLanes::kWidth;
  int item = 0;
  for (Index block = blockIdx.x; block < all.ends[all.many.count - 1]; block += gridDim.x) {
    while (block >= all.ends[item]) ++item;
    const Kernel kernel = all.many.items[item];
    const Index columns = all.columns[item];
    const Index first = (block - (item > 0 ? all.ends[item - 1] : 0)) * kBlockThreads * kWidth;
    if (columns % kWidth == 0) {
      const Index column = first + threadIdx.x * kWidth;
      if (column < columns) kernel.template at<FourLanes>(0, column);
      continue;
    }
    const Index end = lesser(first + kBlockThreads * kWidth, columns);
    for (Index column = first + threadIdx.x; column < end; column += kBlockThreads)
      kernel.template at<Plain<OneLane>>(0, column);
  }
}

struct GridVisitor {
  cudaStream_t stream;

  template <class Kernel>
  void operator()(const Many<Kernel>& many) const {
    Tensors<Kernel> all{many, {}, {}};
    Index blocks = 0;
    for (Index i = 0; i < many.count; ++i) {
      const Index columns = many.items[i].grid().columns;
      if (columns > Index{UINT32_MAX})
        throw std::invalid_argument("a tensor has over 2^32 elements");
      blocks += ceil_div(columns, kBlockThreads * FourLanes::kWidth);
      all.columns[i] = static_cast<std::uint32_t>(columns);
      all.ends[i] = static_cast<std::uint32_t>(blocks);
    }
    launch(visit_tensors<Kernel>, blocks, kBlockThreads, stream, all);
  }

  template <class Kernel>
  void operator()(const Kernel& kernel) const {
    if constexpr (GridKernel<Kernel>) {
      const Grid grid = kernel.grid();
      with_lanes(kernel, grid.columns, grid.aligned,
                 [&]<class L>(L /*unused*/) { launch_cells<L>(kernel, grid, stream); });
    } else {
      throw std::logic_error("not a grid kernel");
    }
  }
};

}  // namespace

void run_grid(const Call& call, cudaStream_t stream) { std::visit(GridVisitor{stream}, call); }

}  // namespace overspill::kernels::cuda
