// A copy whose columns are apart in its source goes through shared memory, so that both its reads
// and its writes coalesce.
#include <algorithm>

#include "launch.cuh"
#include "libraries.hpp"

namespace overspill::kernels::cuda {
namespace {

constexpr int kTileElements = 1024;
constexpr int kTileSide = 32;

struct Transposition {
  Reals from;
  MutableReals to;
  Walk tiles;  ///< Over the other axes.
  Index matrices;
  Stride down;    ///< Adjacent in the source.
  Stride across;  ///< Adjacent in the result.
  int height;
  int width;
};

__global__ void transpose_tiles(Transposition t) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array's members are not device functions.
  __shared__ float tile[2 * kTileElements];
  const int pitch = t.height | 1;  // Odd, so that a column's elements lie in different banks.
  const Index tiles_across = quotient(t.across.size + t.width - 1, t.width);
  const Index per_matrix = tiles_across * quotient(t.down.size + t.height - 1, t.height);
  for (Index item = blockIdx.x; item < t.matrices * per_matrix; item += gridDim.x) {
    const Index matrix = quotient(item, per_matrix);
    const Index tile_row = quotient(item - matrix * per_matrix, tiles_across);
    const Index top = tile_row * t.height;
    const Index left = (item - matrix * per_matrix - tile_row * tiles_across) * t.width;
    const auto height = static_cast<int>(lesser(t.height, t.down.size - top));
    const auto width = static_cast<int>(lesser(t.width, t.across.size - left));
    const Walk::Place start = t.tiles.place(matrix, 0);
    for (auto i = static_cast<int>(threadIdx.x); i < height * width; i += kBlockThreads) {
      tile[i / height * pitch + i % height] = AnyNumber::load(
          t.from + start.first + top + i % height + (left + i / height) * t.across.first);
    }
    __syncthreads();
    for (auto i = static_cast<int>(threadIdx.x); i < height * width; i += kBlockThreads) {
      AnyNumber::store(t.to + start.second + (top + i / width) * t.down.second + left + i % width,
                       tile[i % width * pitch + i / width]);
    }
    __syncthreads();
  }
}

}  // namespace

void run(const Rearrange& call, cudaStream_t stream) {
  std::vector<Stride> axes = call.walk.axes();
  const Stride across = axes.back();
  const auto found = std::find_if(axes.begin(), axes.end() - 1,
                                  [](const Stride& one) { return one.first == 1 && one.size > 1; });
  if (across.first <= 1 || found == axes.end() - 1) return run_grid(call, stream);
  const Stride down = *found;
  axes.erase(found);
  axes.back() = {};
  const Walk others(axes);
  const Index matrices = others.grid(nullptr, nullptr).rows;
  // A side that is short leaves the other more of the tile.
  const Index width = lesser(across.size, kTileElements / lesser(down.size, kTileSide));
  const Index height = lesser(down.size, kTileElements / width);
  launch(transpose_tiles, matrices * ceil_div(down.size, height) * ceil_div(across.size, width),
         kBlockThreads, stream,
         Transposition{call.from, call.to, others, matrices, down, across, static_cast<int>(height),
                       static_cast<int>(width)});
}

}  // namespace overspill::kernels::cuda
