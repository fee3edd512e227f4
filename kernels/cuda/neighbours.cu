// A block owns 32 queries, and walks over their cloud 64 candidates at a time. All of its threads
// measure distances, 4 x 4 each, and then one thread for each query keeps the nearest.
#include "launch.cuh"
#include "libraries.hpp"

namespace overspill::kernels::cuda {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are not device functions.

constexpr int kQueries = 32;
constexpr int kCandidates = 64;
constexpr int kChannels = kQueries;  // Held at once. Distances then take the candidates' place.
constexpr int kEach = 4;
constexpr int kSearchThreads = kQueries * kCandidates / (kEach * kEach);
constexpr int kFewNeighbours = 32;  // Shorter heaps leave shared memory for more blocks.

/// A distance's bits above its index. No distance is negative, so keys rise as distances do, with
/// ties going to the lower index and NaN last.
using Key = std::uint64_t;

__device__ __forceinline__ Key key_of(std::uint32_t distance, Index index) {
  return Key{distance} << 32U | static_cast<std::uint32_t>(index);
}

/// One query's nearest so far, with the farthest on top. It has a column of shared memory.
struct Heap {
  Key (*slots)[kQueries];
  int query;

  [[nodiscard]] __device__ __forceinline__ Key& at(int slot) const { return slots[slot][query]; }
  [[nodiscard]] __device__ __forceinline__ std::uint32_t farthest() const {
    return static_cast<std::uint32_t>(at(0) >> 32U);
  }

  __device__ __forceinline__ void replace_top(Key key, int size) const {
    int slot = 0;
    for (int child = 1; child < size; child = 2 * slot + 1) {
      const int sibling = child + 1 < size ? child + 1 : child;
      const Key left = at(child);
      const Key right = at(sibling);
      const Key larger = right > left ? right : left;
      if (larger <= key) break;
      at(slot) = larger;
      slot = right > left ? sibling : child;
    }
    at(slot) = key;
  }

  /// Offers the first `count` of a row of distances, to the points from `first` on.
  __device__ __forceinline__ void offer(const float* distances, Index first, int count,
                                        int size) const {
    // Each thread has a few hits, in different places. Listing them first lets a warp insert
    // everyone's first hit together, and then everyone's second.
    const std::uint32_t limit = farthest();
    std::uint64_t hits = 0;
#pragma unroll
    for (int j = 0; j < kCandidates; ++j)
      hits |= __float_as_uint(distances[j]) < limit ? std::uint64_t{1} << j : 0;
    for (hits &= ~std::uint64_t{0} >> (kCandidates - count); hits != 0; hits &= hits - 1) {
      const int j = __ffsll(static_cast<long long>(hits)) - 1;
      const std::uint32_t distance = __float_as_uint(distances[j]);
      if (distance < farthest()) replace_top(key_of(distance, first + j), size);
    }
  }

  /// Leaves the nearest first.
  __device__ __forceinline__ void sort(int size) const {
    for (int last = size - 1; last > 0; --last) {
      const Key key = at(last);
      at(last) = at(0);
      replace_top(key, last);
    }
  }
};

/// Extra columns spread the rows over the memory banks.
struct alignas(16) Tiles {
  float queries[kChannels][kQueries + 4];
  float candidates[kChannels][kCandidates + 4];
};

/// Copies `width` channels of `kPoints` points. Past the cloud's end, the last point repeats.
template <int kPoints>
__device__ __forceinline__ void load_tile(const NearestNeighbours& call, const float* channels,
                                          Index count, int width, Index first,
                                          float (&tile)[kChannels][kPoints + 4]) {
  constexpr int kSector = 8;  // Floats, which as many neighbouring threads read.
  const auto thread = static_cast<int>(threadIdx.x);
#pragma unroll
  for (int pass = 0; pass < kPoints * kSector / kSearchThreads; ++pass) {
    const int point = (pass * kSearchThreads + thread) / kSector;
    const float* own = channels + lesser(first + point, count - 1) * call.stride;
#pragma unroll
    for (int sector = 0; sector < kChannels / kSector; ++sector) {
      const int c = sector * kSector + thread % kSector;
      if (c < width) tile[c][point] = own[c];
    }
  }
}

/// Leaves a row of distances for each query in `tiles.candidates`. All of a block must call it.
__device__ __forceinline__ void measure(const NearestNeighbours& call, Index cloud,
                                        Index first_query, Index first, Tiles& tiles) {
  const unsigned query = threadIdx.x / (kCandidates / kEach) * kEach;
  const unsigned candidate = threadIdx.x % (kCandidates / kEach) * kEach;
  const float* points = call.x + cloud * call.points * call.stride;
  const float* queries = call.queries + cloud * call.query_count * call.stride;
  float4 sums[kEach]{};
  for (Index first_channel = 0; first_channel < call.channels; first_channel += kChannels) {
    const int width = static_cast<int>(lesser(kChannels, call.channels - first_channel));
    __syncthreads();
    load_tile<kCandidates>(call, points + first_channel, call.points, width, first,
                           tiles.candidates);
    if (first == 0 || call.channels > kChannels)
      load_tile<kQueries>(call, queries + first_channel, call.query_count, width, first_query,
                          tiles.queries);
    __syncthreads();
#pragma unroll 4
    for (int c = 0; c < width; ++c) {
      const auto four = *reinterpret_cast<const float4*>(&tiles.queries[c][query]);
      const auto others = *reinterpret_cast<const float4*>(&tiles.candidates[c][candidate]);
      const float own[]{four.x, four.y, four.z, four.w};
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        sums[i].x += (others.x - own[i]) * (others.x - own[i]);
        sums[i].y += (others.y - own[i]) * (others.y - own[i]);
        sums[i].z += (others.z - own[i]) * (others.z - own[i]);
        sums[i].w += (others.w - own[i]) * (others.w - own[i]);
      }
    }
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kEach; ++i)
    *reinterpret_cast<float4*>(&tiles.candidates[query + i][candidate]) = sums[i];
  __syncthreads();
}

template <int kMost>
__global__ void find_nearest(NearestNeighbours call) {
  __shared__ Tiles tiles;
  __shared__ Key slots[kMost][kQueries];
  const auto k = static_cast<int>(call.k);
  const Heap heap{slots, static_cast<int>(threadIdx.x)};
  const bool has_query = threadIdx.x < kQueries;
  const Index groups = ceil_div(call.query_count, kQueries);
  for (Index group = blockIdx.x; group < call.clouds * groups; group += gridDim.x) {
    const Index cloud = quotient(group, groups);
    const Index first_query = (group - cloud * groups) * kQueries;
    // Valid indices, in case too few distances displace them.
    for (int slot = 0; has_query && slot < k; ++slot) heap.at(slot) = key_of(~0U, k - 1 - slot);
    for (Index first = 0; first < call.points; first += kCandidates) {
      measure(call, cloud, first_query, first, tiles);
      const auto count = static_cast<int>(lesser(kCandidates, call.points - first));
      if (has_query) heap.offer(tiles.candidates[threadIdx.x], first, count, k);
    }
    if (has_query) heap.sort(k);
    __syncthreads();
    std::int32_t* neighbours = call.neighbours + (cloud * call.query_count + first_query) * k;
    const auto count = static_cast<int>(lesser(kQueries, call.query_count - first_query)) * k;
    for (auto i = static_cast<int>(threadIdx.x); i < count; i += kSearchThreads)
      neighbours[i] = static_cast<std::int32_t>(slots[i % k][i / k]);
    __syncthreads();
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace

void run(const NearestNeighbours& call, cudaStream_t stream) {
  launch(call.k <= kFewNeighbours ? find_nearest<kFewNeighbours> : find_nearest<kMostNeighbours>,
         call.clouds * ceil_div(call.query_count, kQueries), kSearchThreads, stream, call);
}

}  // namespace overspill::kernels::cuda
