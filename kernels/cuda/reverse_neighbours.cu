#include "launch.cuh"
#include "libraries.hpp"

namespace overspill::kernels::cuda {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are not device functions.

/// The reverse index is a counting sort. Integer atomics count exactly but fill each point's list
/// in any order, so a last pass puts every list in order.
struct Reversal {
  ReverseNeighbours call;
  std::int32_t* counts;    // [clouds, points]
  std::int32_t* unsorted;  // [clouds, cloud_edges]
};

struct Span {
  std::int32_t begin;
  std::int32_t end;

  [[nodiscard]] __device__ __forceinline__ std::int32_t size() const { return end - begin; }
};

__global__ void count_edges(Reversal r) {
  for (Index edge = first_item(); edge < r.call.clouds * r.call.cloud_edges;
       edge += item_stride()) {
    atomicAdd(
        r.counts + quotient(edge, r.call.cloud_edges) * r.call.points + r.call.neighbours[edge], 1);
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
    const Index cloud = quotient(edge, r.call.cloud_edges);
    const Index target = cloud * r.call.points + r.call.neighbours[edge];
    const Index place = r.call.starts[target + cloud] + atomicAdd(r.counts + target, -1) - 1;
    r.unsorted[cloud * r.call.cloud_edges + place] =
        static_cast<std::int32_t>(edge - cloud * r.call.cloud_edges);
  }
}

/// A bitonic sort, by a whole block. Every exchange puts the lesser first, so any count will do.
__device__ __forceinline__ void sort_list(const std::int32_t* unsorted, std::int32_t* list,
                                          Index count) {
  const auto exchange = [&](Index flipped_bits) {
    __syncthreads();
    for (Index i = threadIdx.x; i < count; i += kBlockThreads) {
      const Index other = i ^ flipped_bits;
      if (other < i || other >= count) continue;
      const std::int32_t first = list[i];
      const std::int32_t second = list[other];
      list[i] = first < second ? first : second;
      list[other] = first < second ? second : first;
    }
  };
  for (Index i = threadIdx.x; i < count; i += kBlockThreads) list[i] = unsorted[i];
  for (Index half = 1; half < count; half *= 2) {
    exchange(2 * half - 1);
    for (Index stride = half / 2; stride > 0; stride /= 2) exchange(stride);
  }
}

/// A block takes a run of places in the lists, a thread for each. In a list that is no longer than
/// a run, each edge counts the lesser ones. A longer one is sorted by the block that it starts in.
__global__ void order_lists(Reversal r) {
  const Index runs = ceil_div(r.call.cloud_edges, kBlockThreads);
  for (Index run = blockIdx.x; run < r.call.clouds * runs; run += gridDim.x) {
    const Index cloud = quotient(run, runs);
    const std::int32_t* unsorted = r.unsorted + cloud * r.call.cloud_edges;
    std::int32_t* edges = r.call.edges + cloud * r.call.cloud_edges;
    const auto list_of = [&](std::int32_t edge) {
      const std::int32_t* start = r.call.starts + cloud * (r.call.points + 1) +
                                  r.call.neighbours[cloud * r.call.cloud_edges + edge];
      return Span{start[0], start[1]};
    };
    const Index first = (run - cloud * runs) * kBlockThreads;
    const Index end = lesser(first + kBlockThreads, r.call.cloud_edges);
    if (first + threadIdx.x < end) {
      const std::int32_t own = unsorted[first + threadIdx.x];
      const Span list = list_of(own);
      if (list.size() <= kBlockThreads) {
        std::int32_t place = list.begin;
        for (std::int32_t i = list.begin; i < list.end; ++i) place += unsorted[i] < own ? 1 : 0;
        edges[place] = own;
      }
    }
    const Span last = list_of(unsorted[end - 1]);
    if (last.size() > kBlockThreads && last.begin >= first)
      sort_list(unsorted + last.begin, edges + last.begin, last.size());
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
  launch(order_lists, call.clouds * ceil_div(call.cloud_edges, kBlockThreads), kBlockThreads,
         stream, reversal);
}

}  // namespace overspill::kernels::cuda
