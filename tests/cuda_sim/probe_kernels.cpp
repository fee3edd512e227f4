#include "cuda_sim/probe_kernels.hpp"

#include "cuda_sim/dialect.hpp"
#include "kernels/cuda/lanes.cuh"

namespace overspill::sim {
namespace {

constexpr unsigned kAllLanes = 0xffffffffU;

struct Arguments {
  Probe probe;
  int* values;
};

__global__ void sum(Arguments in) {
  __shared__ int warp_sums[32];  // NOLINT(modernize-avoid-c-arrays)
  if (in.probe == Probe::sum_with_early_return && threadIdx.x >= 40) return;
  int total = in.values[threadIdx.x];
  for (unsigned delta = 16; delta > 1; delta /= 2)
    total += __shfl_down_sync(kAllLanes, total, delta);
  total += __shfl_xor_sync(kAllLanes, total, 1);
  total = __shfl_up_sync(kAllLanes, total, 3);
  if (threadIdx.x % 32 == 3) warp_sums[threadIdx.x / 32] = total;
  if (in.probe != Probe::sum_without_barrier) __syncthreads();
  if (threadIdx.x != 0) return;
  in.values[0] = 0;
  for (unsigned warp = 0; warp < blockDim.x / 32; ++warp) in.values[0] += warp_sums[warp];
}

__global__ void misbehave(Arguments in) {
  if (in.probe == Probe::divergent_barrier && threadIdx.x % 2 == 0) __syncthreads();
  if (in.probe == Probe::last_writer)
    in.values[0] = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (in.probe == Probe::misaligned) *reinterpret_cast<long*>(in.values + 1) = 0;
  using kernels::cuda::FourLanes;
  if (in.probe == Probe::four_lanes)
    FourLanes::store(in.values + 8, FourLanes::load(in.values + 4));
  if (in.probe == Probe::misaligned_load)
    FourLanes::store(in.values + 8, FourLanes::load(in.values + 2));
  if (in.probe == Probe::misaligned_store)
    FourLanes::store(in.values + 9, FourLanes::load(in.values + 4));
  const std::size_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  for (std::size_t i = 0; i < 4; ++i) {
    if (in.probe == Probe::adjacent_threads) ++in.values[i * gridDim.x * blockDim.x + thread];
    if (in.probe == Probe::thread_a_row) ++in.values[thread * 64 + i];
  }
  if (in.probe == Probe::thread_a_vector)
    FourLanes::store(in.values + thread * 4, FourLanes::load(in.values + thread * 4) + 1);
}

}  // namespace

cudaError_t launch_probe(Probe probe, int* values, dim3 grid, dim3 block, cudaStream_t stream) {
  Arguments arguments{probe, values};
  void* pointer = &arguments;
  return cudaLaunchKernel(probe < Probe::divergent_barrier ? sum : misbehave, grid, block, &pointer,
                          0, stream);
}

}  // namespace overspill::sim
