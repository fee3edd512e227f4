// A tree has at most two levels here, since a block merges many parts.
#include <stdexcept>

#include "lanes.cuh"
#include "launch.cuh"
#include "libraries.hpp"

namespace overspill::kernels::cuda {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are not device functions.

template <class Kernel>
struct Bands {
  TreeLevel<Kernel> level;
  TreeBlocks blocks;
};

template <class Kernel, class L>
__global__ void reduce_bands(Bands<Kernel> bands) {
  __shared__ Partial<L> partials[kBlockThreads];
  __shared__ std::int32_t counts[kBlockThreads];
  const TreeBlocks blocks = bands.blocks;
  const Tree inputs = bands.level.inputs;
  const Index down = quotient(blockDim.x, blocks.across);
  const Index lane = quotient(threadIdx.x, blocks.across);
  for (Index block = blockIdx.x; block < blocks.strips * blocks.bands; block += gridDim.x) {
    const Index band = quotient(block, blocks.strips);
    const Index column =
        ((block - band * blocks.strips - lane) * blocks.across + threadIdx.x) * L::kWidth;
    const bool is_inside = column < inputs.columns;
    const Index end = is_inside ? lesser((band + 1) * blocks.band_parts, blocks.parts) : 0;
    Partial<L> own{};
    Index seen = 0;
    for (Index part = band * blocks.band_parts + lane; part < end; part += down) {
      const Partial<L> input = bands.level.from != nullptr
                                   ? bands.level.template stored<L>(part, column)
                                   : bands.level.kernel.template leaf<L>(part, column);
      own = Kernel::Merging::merge(own, seen, input, inputs.rows_of(part));
      seen += inputs.rows_of(part);
    }
    for (Index half = down / 2; half > 0; half /= 2) {
      if (lane >= half && lane < 2 * half) {
        partials[threadIdx.x] = own;
        counts[threadIdx.x] = static_cast<std::int32_t>(seen);
      }
      __syncthreads();
      const Index other = threadIdx.x + half * blocks.across;
      if (lane < half && counts[other] > 0) {
        own = Kernel::Merging::merge(own, seen, partials[other], counts[other]);
        seen += counts[other];
      }
    }
    if (lane == 0 && is_inside) bands.level.output(band, column, own);
    __syncthreads();
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

template <class L, class Kernel>
void launch_levels(const Kernel& kernel, cudaStream_t stream) {
  TreeLevel<Kernel> level{kernel, kernel.tree, nullptr, kernel.tree.scratch};
  TreeBlocks blocks = TreeBlocks::of(kernel.tree, is_narrow(kernel), true);
  const auto run_level = [&] {
    int threads = kBlockThreads;
    while (threads / 2 >= blocks.across * blocks.parts) threads /= 2;
    launch(reduce_bands<Kernel, L>, blocks.strips * blocks.bands, threads, stream,
           Bands<Kernel>{level, blocks});
  };
  if (blocks.bands > 1) {
    run_level();
    level = level.above(blocks.band_parts);
    blocks = TreeBlocks::of(level.inputs, is_narrow(kernel), false);
  }
  level.to = nullptr;
  run_level();
}

struct TreeVisitor {
  cudaStream_t stream;

  template <class Kernel>
  void operator()(const Kernel& kernel) const {
    if constexpr (ColumnKernel<Kernel>) {
      static_assert(TreeBlocks::kThreads == kBlockThreads);
      with_lanes(kernel, kernel.tree.columns, true,
                 [&]<class L>(L /*unused*/) { launch_levels<L>(kernel, stream); });
    } else {
      throw std::logic_error("not a column kernel");
    }
  }
};

}  // namespace

void run_tree(const Call& call, cudaStream_t stream) { std::visit(TreeVisitor{stream}, call); }

}  // namespace overspill::kernels::cuda
