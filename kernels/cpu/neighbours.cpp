#include <tbb/parallel_for.h>

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "libraries.hpp"
#include "simd.hpp"

namespace overspill::kernels::cpu {
namespace {

using Float = EightLanes::Float;
constexpr Index kBlock = NearestNeighbours::kBlock;
constexpr Index kVectors = kBlock / EightLanes::kWidth;
constexpr Index kQueries = 4;  // With two vectors each, eight sums stay in registers.

/// Stores one block of a cloud as [channels, kBlock]. Points past the end are infinitely far.
void interleave(const NearestNeighbours& call, const float* cloud, Index block, float* out) {
  for (Index i = 0; i < kBlock; ++i) {
    const Index point = block * kBlock + i;
    for (Index c = 0; c < call.channels; ++c) {
      out[c * kBlock + i] = point < call.points ? cloud[point * call.stride + c]
                                                : std::numeric_limits<float>::infinity();
    }
  }
}

OVERSPILL_SHARED void search(const NearestNeighbours& call, const float* cloud, const float* blocks,
                             Index first_query, std::int32_t* neighbours) {
  std::array<NearestList, kQueries> lists;
  std::array<const float*, kQueries> queries{};
  for (Index q = 0; q < kQueries; ++q) {
    lists[q].reset(call.k);
    queries[q] = cloud + lesser(first_query + q, call.points - 1) * call.stride;
  }
  for (Index first = 0; first < call.points; first += kBlock) {
    std::array<Float, kQueries * kVectors> distances{};
    const float* block = blocks + first * call.channels;
    for (Index c = 0; c < call.channels; ++c) {
      for (Index i = 0; i < kQueries * kVectors; ++i) {
        const Float difference =
            EightLanes::load(block + c * kBlock + i % kVectors * EightLanes::kWidth) -
            queries[i / kVectors][c];
        distances[i] += difference * difference;
      }
    }
#pragma GCC unroll 8
    for (Index i = 0; i < kQueries * kVectors; ++i) {
      NearestList& list = lists[i / kVectors];
      const Float candidates = distances[i];
      if (!EightLanes::any(candidates < list.worst())) continue;
      for (Index lane = 0; lane < EightLanes::kWidth; ++lane) {
        list.offer(candidates[lane], first + i % kVectors * EightLanes::kWidth + lane);
      }
    }
  }
  for (Index q = 0; q < lesser(kQueries, call.points - first_query); ++q) {
    lists[q].write(neighbours + (first_query + q) * call.k);
  }
}

}  // namespace

void run(const NearestNeighbours& call) {
  const Index blocks = ceil_div(call.points, kBlock);
  const Index block_floats = kBlock * call.channels;
  const Index cloud_floats = call.points * call.stride;
  auto* interleaved = static_cast<float*>(call.workspace.data);
  tbb::parallel_for(Index{0}, call.clouds * blocks, [&](Index i) {
    interleave(call, call.x + i / blocks * cloud_floats, i % blocks,
               interleaved + i * block_floats);
  });
  const Index groups = ceil_div(call.points, kQueries);
  tbb::parallel_for(Index{0}, call.clouds * groups, [&](Index i) {
    const Index cloud = i / groups;
    run_vectorised([&] {
      search(call, call.x + cloud * cloud_floats, interleaved + cloud * blocks * block_floats,
             i % groups * kQueries, call.neighbours + cloud * call.points * call.k);
    });
  });
}

/// A counting sort, which is stable and so leaves each point's edges in rising order.
void run(const ReverseNeighbours& call) {
  const Index edge_count = call.points * call.k;
  tbb::parallel_for(Index{0}, call.clouds, [&](Index cloud) {
    const std::int32_t* targets = call.neighbours + cloud * edge_count;
    std::int32_t* starts = call.starts + cloud * (call.points + 1);
    std::int32_t* cursors = static_cast<std::int32_t*>(call.workspace.data) + cloud * call.points;
    std::fill_n(starts, call.points + 1, 0);
    for (Index edge = 0; edge < edge_count; ++edge) ++starts[targets[edge] + 1];
    std::partial_sum(starts, starts + call.points + 1, starts);
    std::copy_n(starts, call.points, cursors);
    for (std::int32_t edge = 0; edge < edge_count; ++edge) {
      call.edges[cloud * edge_count + cursors[targets[edge]]++] = edge;
    }
  });
}

}  // namespace overspill::kernels::cpu
