#include "launch.cuh"
#include "libraries.hpp"

namespace overspill::kernels::cuda {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are not device functions.

/// The reverse index is a counting sort. Integer atomics count exactly but fill each point's list
/// in any order, so a last pass ranks every edge within its list.
struct Reversal {
  ReverseNeighbours call;
  std::int32_t* counts;    // [clouds, points]
  std::int32_t* unsorted;  // [clouds, cloud_edges]
};

__global__ void count_edges(Reversal r) {
  for (Index edge = first_item(); edge < r.call.clouds * r.call.cloud_edges;
       edge += item_stride()) {
    atomicAdd(r.counts + edge / r.call.cloud_edges * r.call.points + r.call.neighbours[edge], 1);
  }
}

/// A block a cloud: each thread sums a run of counts, then writes that run's starts.
__global__ void sum_counts(Reversal r) {
  __shared__ std::int32_t run_totals[kBlockThreads];
  const Index points = r.call.points;
  const Index run = ceil_div(points, kBlockThreads);
  const Index begin = lesser(threadIdx.x * run, points);
  const Index end = lesser(begin + run, points);
  for (Index cloud = blockIdx.x; cloud < r.call.clouds; cloud += gridDim.x) {
    const std::int32_t* counts = r.counts + cloud * points;
    std::int32_t* starts = r.call.starts + cloud * (points + 1);
    std::int32_t total = 0;
    for (Index p = begin; p < end; ++p) total += counts[p];
    __syncthreads();
    run_totals[threadIdx.x] = total;
    __syncthreads();
    std::int32_t before = 0;
    for (unsigned other = 0; other < threadIdx.x; ++other) before += run_totals[other];
    for (Index p = begin; p < end; ++p) {
      starts[p] = before;
      before += counts[p];
    }
    if (threadIdx.x == kBlockThreads - 1) starts[points] = before;
  }
}

__global__ void fill_lists(Reversal r) {
  for (Index edge = first_item(); edge < r.call.clouds * r.call.cloud_edges;
       edge += item_stride()) {
    const Index cloud = edge / r.call.cloud_edges;
    const Index target = cloud * r.call.points + r.call.neighbours[edge];
    const Index place = r.call.starts[target + cloud] + atomicAdd(r.counts + target, -1) - 1;
    r.unsorted[cloud * r.call.cloud_edges + place] =
        static_cast<std::int32_t>(edge % r.call.cloud_edges);
  }
}

__global__ void rank_edges(Reversal r) {
  for (Index edge = first_item(); edge < r.call.clouds * r.call.cloud_edges;
       edge += item_stride()) {
    const Index cloud = edge / r.call.cloud_edges;
    const auto own = static_cast<std::int32_t>(edge % r.call.cloud_edges);
    const std::int32_t* list =
        r.call.starts + cloud * (r.call.points + 1) + r.call.neighbours[edge];
    const std::int32_t* unsorted = r.unsorted + cloud * r.call.cloud_edges;
    Index place = list[0];
    for (Index i = list[0]; i < list[1]; ++i) place += unsorted[i] < own ? 1 : 0;
    r.call.edges[cloud * r.call.cloud_edges + place] = own;
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace

void run(const ReverseNeighbours& call, cudaStream_t stream) {
  auto* counts = static_cast<std::int32_t*>(call.workspace.data);
  const Index points = call.clouds * call.points;
  const Reversal reversal{call, counts, counts + points};
  check_cuda(cudaMemsetAsync(counts, 0, points * sizeof *counts, stream), "clearing edge counts");
  const Index edge_blocks = ceil_div(call.clouds * call.cloud_edges, kBlockThreads);
  launch(count_edges, edge_blocks, kBlockThreads, stream, reversal);
  launch(sum_counts, call.clouds, kBlockThreads, stream, reversal);
  launch(fill_lists, edge_blocks, kBlockThreads, stream, reversal);
  launch(rank_edges, edge_blocks, kBlockThreads, stream, reversal);
}

}  // namespace overspill::kernels::cuda
