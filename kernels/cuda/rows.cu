#include <stdexcept>

#include "launch.cuh"
#include "libraries.hpp"

namespace overspill::kernels::cuda {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMostTeam = 512;

/// Threads that take a row's columns in turn, so that their accesses coalesce. A team of up to a
/// warp shares its block with others, and a larger one has a block to itself.
struct Team {
  Index columns;
  unsigned size;  ///< A power of two.
  float* by_warp;

  [[nodiscard]] __device__ __forceinline__ unsigned member() const {
    return threadIdx.x & (size - 1);
  }
  [[nodiscard]] __device__ __forceinline__ bool leads() const { return member() == 0; }

  template <class Visit>
  __device__ __forceinline__ void each(Visit visit) const {
    for (Index c = member(); c < columns; c += size) visit(c);
  }
  template <class Term>
  [[nodiscard]] __device__ __forceinline__ float sum(Term term) const {
    return reduce(term, 0, [](float a, float b) { return a + b; });
  }
  template <class Term>
  [[nodiscard]] __device__ __forceinline__ float max(Term term) const {
    return reduce(term, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
  }

  template <class Term, class Join>
  [[nodiscard]] __device__ __forceinline__ float reduce(Term term, float result, Join join) const {
#pragma unroll 4
    for (Index c = member(); c < columns; c += size) result = join(result, term(c));
    const unsigned lanes = size < kWarp ? size : kWarp;
    const unsigned mask = ~0U >> (kWarp - lanes) << (threadIdx.x % kWarp & ~(lanes - 1));
    for (unsigned half = lanes / 2; half > 0; half /= 2)
      result = join(result, __shfl_xor_sync(mask, result, half));
    if (size <= kWarp) return result;
    __syncthreads();
    if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = result;
    __syncthreads();
    result = by_warp[0];
    for (unsigned warp = 1; warp < size / kWarp; ++warp) result = join(result, by_warp[warp]);
    return result;
  }
};

template <class Kernel>
struct Teams {
  Kernel kernel;
  unsigned size;
};

template <class Kernel, Format kFormat>
__global__ void visit_rows(Teams<Kernel> teams) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array's members are not device functions.
  __shared__ float by_warp[kMostTeam / kWarp];
  const Grid shape = teams.kernel.shape();
  const Team team{shape.columns, teams.size, by_warp};
  const Index stride = quotient(item_stride(), teams.size);
  for (Index row = quotient(first_item(), teams.size); row < shape.rows; row += stride)
    teams.kernel.template on_row<kFormat>(team, row);
}

/// A warp, unless a row is shorter than that, or too long for the first cache to hold many.
template <class Kernel>
unsigned team_size(Index columns) {
  Index most_each = 32;
  if constexpr (requires { Kernel::kColumnsEach; }) most_each = Kernel::kColumnsEach;
  unsigned size = 1;
  while (size < kMostTeam && (size < kWarp ? size : size * most_each) < columns) size *= 2;
  return size;
}

struct RowVisitor {
  cudaStream_t stream;

  template <class Kernel>
  void operator()(const Kernel& kernel) const {
    if constexpr (RowKernel<Kernel>) {
      const Grid shape = kernel.shape();
      const unsigned size = team_size<Kernel>(shape.columns);
      const int threads = size > kWarp ? static_cast<int>(size) : kBlockThreads;
      with_format(kernel, [&](auto format) {
        launch(visit_rows<Kernel, decltype(format)::value>, ceil_div(shape.rows * size, threads),
               threads, stream, Teams<Kernel>{kernel, size});
      });
    } else {
      throw std::logic_error("not a row kernel");
    }
  }
};

}  // namespace

void run_rows(const Call& call, cudaStream_t stream) { std::visit(RowVisitor{stream}, call); }

}  // namespace overspill::kernels::cuda
