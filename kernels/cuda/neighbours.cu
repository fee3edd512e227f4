#include "launch.cuh"
#include "libraries.hpp"

namespace overspill::kernels::cuda {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are not device functions.

constexpr int kQueries = 128;    // A block's threads, each with one query point.
constexpr int kCandidates = 32;  // Compared at once, with their distances in registers.
constexpr int kChannels = 32;    // Of those points, held in shared memory at once.
constexpr int kListed = 32;      // Neighbours that one pass over the cloud finds.

/// A running top k in registers, which only constant indices can reach. So a list of fewer than
/// kListed takes the last places, and a larger k takes several passes.
struct NearestList {
  float distances[kListed];
  std::int32_t indices[kListed];

  /// It starts with valid indices, for a query with too few finite distances.
  __device__ __forceinline__ void reset(int count) {
#pragma unroll
    for (int i = 0; i < kListed; ++i) {
      distances[i] = i < kListed - count ? -1.0F : INFINITY;
      indices[i] = i - (kListed - count);
    }
  }

  /// Candidates come in rising order of index.
  __device__ __forceinline__ void offer(float distance, std::int32_t index) {
#pragma unroll
    for (int i = kListed - 1; i >= 0; --i) {
      const int before = i > 0 ? i - 1 : 0;
      const bool shifts = i > 0 && distance < distances[before];
      if (distance < distances[i]) {
        distances[i] = shifts ? distances[before] : distance;
        indices[i] = shifts ? indices[before] : index;
      }
    }
  }

  __device__ __forceinline__ void write(std::int32_t* neighbours, int count) const {
#pragma unroll
    for (int i = 0; i < kListed; ++i) {
      if (i >= kListed - count) neighbours[i - (kListed - count)] = indices[i];
    }
  }
};

/// Extra columns spread a point's channels over the memory banks.
struct Tiles {
  alignas(16) float candidates[kChannels][kCandidates + 4];
  float queries[kChannels][kQueries + 1];
  float distances[kCandidates][kQueries];  ///< A thread uses its own column alone.
};

/// Copies channels of `kPoints` points, with neighbouring threads on neighbouring channels.
template <int kPoints, int kColumns>
__device__ __forceinline__ void load_tile(const NearestNeighbours& call, const float* channels,
                                          int width, Index first,
                                          float (&tile)[kChannels][kColumns]) {
  for (int i = static_cast<int>(threadIdx.x); i < kPoints * width; i += kQueries) {
    const Index point = first + i / width;
    tile[i % width][i / width] =
        point < call.points ? channels[point * call.stride + i % width] : INFINITY;
  }
}

/// From this thread's query to each candidate. All of a block must call it.
__device__ __forceinline__ void measure(const NearestNeighbours& call, const float* cloud,
                                        Index first_query, Index first, Tiles& tiles,
                                        float (&distances)[kCandidates]) {
  for (Index first_channel = 0; first_channel < call.channels; first_channel += kChannels) {
    const int width = static_cast<int>(lesser(kChannels, call.channels - first_channel));
    __syncthreads();
    load_tile<kCandidates>(call, cloud + first_channel, width, first, tiles.candidates);
    if (first == 0 || call.channels > kChannels) {
      load_tile<kQueries>(call, cloud + first_channel, width, first_query, tiles.queries);
    }
    __syncthreads();
    for (int c = 0; c < width; ++c) {
      const float own = tiles.queries[c][threadIdx.x];
#pragma unroll
      for (int j = 0; j < kCandidates; ++j) {
        const float difference = tiles.candidates[c][j] - own;
        distances[j] += difference * difference;
      }
    }
  }
}

__global__ void find_nearest(NearestNeighbours call) {
  __shared__ Tiles tiles;
  const Index groups = ceil_div(call.points, kQueries);
  for (Index group = blockIdx.x; group < call.clouds * groups; group += gridDim.x) {
    const Index cloud = quotient(group, groups);
    const Index first_query = (group - cloud * groups) * kQueries;
    const Index point = first_query + threadIdx.x;
    float found_distance = -1;  // With its index, the last neighbour of the pass before.
    std::int32_t found_index = 0;
    for (Index found = 0; found < call.k; found += kListed) {
      const int count = static_cast<int>(lesser(kListed, call.k - found));
      NearestList list;
      list.reset(count);
      for (Index first = 0; first < call.points; first += kCandidates) {
        float distances[kCandidates] = {};
        measure(call, call.x + cloud * call.points * call.stride, first_query, first, tiles,
                distances);
        // Each thread has a few hits, in different places. Listing them first lets a warp insert
        // everyone's first hit together, and then everyone's second.
        unsigned hits = 0;
#pragma unroll
        for (int j = 0; j < kCandidates; ++j) {
          if (distances[j] < list.distances[kListed - 1]) {
            hits |= 1U << j;
            tiles.distances[j][threadIdx.x] = distances[j];
          }
        }
        for (; hits != 0; hits &= hits - 1) {
          const int j = __ffs(static_cast<int>(hits)) - 1;
          const float distance = tiles.distances[j][threadIdx.x];
          const auto index = static_cast<std::int32_t>(first + j);
          if (distance > found_distance || (distance == found_distance && index > found_index))
            list.offer(distance, index);
        }
      }
      if (point < call.points)
        list.write(call.neighbours + (cloud * call.points + point) * call.k + found, count);
      found_distance = list.distances[kListed - 1];
      found_index = list.indices[kListed - 1];
    }
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace

void run(const NearestNeighbours& call, cudaStream_t stream) {
  launch(find_nearest, call.clouds * ceil_div(call.points, kQueries), kQueries, stream, call);
}

}  // namespace overspill::kernels::cuda
