// Highway compiles the search once for each instruction set, by including this file again.
#include <tbb/parallel_for.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>

#include "libraries.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/neighbours.cpp"
#include <hwy/foreach_target.h>
// This must come after it.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace overspill::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, NearestNeighbours::kBlock / 2>;
using Ints = hn::RebindToSigned<Floats>;

constexpr float kFar = std::numeric_limits<float>::infinity();
constexpr Index kWidest = NearestNeighbours::kBlock / 2;
constexpr Index kTogether = 4;  // Queries that share each load. Their eight sums stay in registers.
constexpr Index kQueries = 32;  // Queries that share each chunk while it is in the cache.
constexpr Index kChunk = 1024;  // Candidates whose distances are held at once.
constexpr Index kWord = 64;     // Candidates that are sifted at once.
constexpr Index kMostListed = 2 * kMostNeighbours + kWord;

HWY_INLINE Index lanes() { return static_cast<Index>(hn::Lanes(Floats())); }

/// The number of `values` that come before each, with ties in their given order. Counting has no
/// branch to mispredict, and so beats sorting at these sizes. Both arrays are padded to a vector.
void rank(const float* values, Index count, std::int32_t* ranks) {
  const Floats floats;
  const Ints ints;
  for (Index first = 0; first < count; first += lanes()) {
    const auto own = hn::LoadU(floats, values + first);
    const auto places = hn::Iota(ints, first);
    auto ahead = hn::Zero(ints);
    const auto add = [&](auto mask) HWY_ATTR {
      ahead = hn::Sub(ahead, hn::VecFromMask(ints, hn::RebindMask(ints, mask)));
    };
    Index i = 0;
    for (; i < first; ++i) add(hn::Le(hn::Set(floats, values[i]), own));
    for (; i < std::min(first + lanes(), count); ++i) {
      const auto other = hn::Set(floats, values[i]);
      const auto earlier = hn::RebindMask(floats, hn::Lt(hn::Set(ints, i), places));
      add(hn::Or(hn::Lt(other, own), hn::And(hn::Eq(other, own), earlier)));
    }
    for (; i < count; ++i) add(hn::Lt(hn::Set(floats, values[i]), own));
    hn::StoreU(ahead, ints, ranks + first);
  }
}

/// The candidates that may still be among one query's nearest. Equal distances stay in rising order
/// of index.
class Shortlist {
 public:
  /// Takes a chunk's distances, which are padded to whole words.
  void sift(const float* distances, Index count, Index first, Index k) {
    const Floats floats;
    if (first == 0) guess_limit(distances, count, k);
    for (Index start = 0; start < count; start += kWord) {
      const auto limit = hn::Set(floats, limit_);
      std::uint64_t word = 0;
      for (Index i = 0; i < kWord; i += lanes()) {
        std::array<std::uint8_t, 8> bits{};
        hn::StoreMaskBits(floats, hn::Lt(hn::Load(floats, distances + start + i), limit),
                          bits.data());
        word |= (bits[0] | std::uint64_t{bits[1]} << 8U) << i;
      }
      for (; word != 0; word &= word - 1, ++size_) {
        const Index place = start + std::countr_zero(word);
        distances_[size_] = distances[place];
        indices_[size_] = static_cast<std::int32_t>(first + place);
      }
      if (size_ >= 2 * k) prune(k);
    }
  }

  void write(std::int32_t* neighbours, Index k) {
    prune(k);
    std::iota(neighbours, neighbours + k, 0);  // For a query with too few finite distances.
    std::copy_n(indices_.begin(), size_, neighbours);
  }

 private:
  /// The k-th least minimum of some disjoint groups is a distance that k candidates do not exceed.
  void guess_limit(const float* distances, Index count, Index k) {
    const Floats floats;
    const Index groups = ceil_div(2 * k, kWidest) * kWidest;
    if (count < 2 * groups) return;
    for (Index group = 0; group < groups; group += lanes()) {
      auto least = hn::Set(floats, kFar);
      for (Index i = group; i < count; i += groups) {
        const auto next = hn::Load(floats, distances + i);
        least = hn::IfThenElse(hn::Lt(next, least), next, least);  // Min may pass a NaN on.
      }
      hn::StoreU(least, floats, distances_.data() + group);
    }
    rank(distances_.data(), groups, indices_.data());
    limit_ = std::nextafter(
        distances_[std::find(indices_.begin(), indices_.end(), k - 1) - indices_.begin()], kFar);
  }

  /// Keeps the k nearest, in order.
  void prune(Index k) {
    std::array<std::int32_t, kMostListed + kWidest> ranks;
    std::array<float, kMostListed> distances;
    std::array<std::int32_t, kMostListed> indices;
    std::fill_n(distances_.begin() + size_, kWidest, kFar);
    rank(distances_.data(), size_, ranks.data());
    for (Index i = 0; i < size_; ++i) {
      distances[ranks[i]] = distances_[i];
      indices[ranks[i]] = indices_[i];
    }
    size_ = std::min(size_, k);
    std::copy_n(distances.begin(), size_, distances_.begin());
    std::copy_n(indices.begin(), size_, indices_.begin());
    if (size_ == k) limit_ = distances_[k - 1];
  }

  std::array<float, kMostListed + kWidest> distances_;
  std::array<std::int32_t, kMostListed + kWidest> indices_;
  Index size_ = 0;
  float limit_ = kFar;  ///< Only nearer candidates are listed.
};

/// Stores kBlock points as blocks of [channels, two vectors]. Those past the end are infinitely
/// far.
void interleave(const NearestNeighbours& call, const float* cloud, Index first, float* blocks) {
  const Index width = 2 * lanes();
  for (Index point = first; point < first + NearestNeighbours::kBlock; ++point) {
    float* out = blocks + point / width * width * call.channels + point % width;
    for (Index c = 0; c < call.channels; ++c) {
      out[c * width] = point < call.points ? cloud[point * call.stride + c] : kFar;
    }
  }
}

/// Writes rows of kChunk distances, from each query to `count` interleaved candidates.
void measure(const std::array<const float*, kTogether>& queries, const float* blocks, Index count,
             Index channels, float* distances) {
  const Floats floats;
  using Vector = hn::Vec<Floats>;
  for (Index first = 0; first < count; first += 2 * lanes()) {
    // Vectors cannot be kept in an array on every target.
    Vector a0 = hn::Zero(floats), a1 = a0, b0 = a0, b1 = a0, c0 = a0, c1 = a0, d0 = a0, d1 = a0;
    for (Index c = 0; c < channels; ++c, blocks += 2 * lanes()) {
      const Vector low = hn::Load(floats, blocks);
      const Vector high = hn::Load(floats, blocks + lanes());
      const auto add = [&](Index q, Vector& to_low, Vector& to_high) HWY_ATTR {
        const Vector own = hn::Set(floats, queries[q][c]);
        to_low = hn::MulAdd(hn::Sub(low, own), hn::Sub(low, own), to_low);
        to_high = hn::MulAdd(hn::Sub(high, own), hn::Sub(high, own), to_high);
      };
      add(0, a0, a1);
      add(1, b0, b1);
      add(2, c0, c1);
      add(3, d0, d1);
    }
    const auto store = [&](Index q, Vector low, Vector high) HWY_ATTR {
      hn::Store(low, floats, distances + q * kChunk + first);
      hn::Store(high, floats, distances + q * kChunk + first + lanes());
    };
    store(0, a0, a1);
    store(1, b0, b1);
    store(2, c0, c1);
    store(3, d0, d1);
  }
}

void search(const NearestNeighbours& call, const float* all_queries, const float* blocks,
            Index first_query, std::int32_t* neighbours) {
  const Index count = std::min(kQueries, call.query_count - first_query);
  const Index padded = ceil_div(call.points, NearestNeighbours::kBlock) * NearestNeighbours::kBlock;
  std::array<Shortlist, kQueries> lists;
  alignas(kWidest * sizeof(float)) std::array<float, kTogether * kChunk> distances;
  for (Index first = 0; first < padded; first += kChunk) {
    const Index candidates = std::min(kChunk, padded - first);
    const Index whole = ceil_div(candidates, kWord) * kWord;
    for (Index group = 0; group < count; group += kTogether) {
      std::array<const float*, kTogether> queries{};
      for (Index q = 0; q < kTogether; ++q) {
        queries[q] = all_queries + (first_query + std::min(group + q, count - 1)) * call.stride;
      }
      measure(queries, blocks + first * call.channels, candidates, call.channels, distances.data());
      for (Index q = 0; q < kTogether; ++q) {
        float* row = distances.data() + q * kChunk;
        std::fill(row + candidates, row + whole, kFar);
        lists[group + q].sift(row, whole, first, call.k);
      }
    }
  }
  for (Index q = 0; q < count; ++q) lists[q].write(neighbours + (first_query + q) * call.k, call.k);
}

}  // namespace overspill::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace overspill::kernels::cpu {

HWY_EXPORT(interleave);
HWY_EXPORT(search);

void run(const NearestNeighbours& call) {
  constexpr Index kBlock = NearestNeighbours::kBlock;
  constexpr Index kQueries = HWY_NAMESPACE::kQueries;
  const Index blocks = ceil_div(call.points, kBlock);
  const auto interleaved = [&](Index cloud) {
    return static_cast<float*>(call.workspace.data) + cloud * blocks * kBlock * call.channels;
  };
  tbb::parallel_for(Index{0}, call.clouds * blocks, [&](Index i) {
    const float* points = call.x + i / blocks * call.points * call.stride;
    HWY_DYNAMIC_DISPATCH(interleave)(call, points, i % blocks * kBlock, interleaved(i / blocks));
  });
  const Index groups = ceil_div(call.query_count, kQueries);
  tbb::parallel_for(Index{0}, call.clouds * groups, [&](Index i) {
    const Index earlier = i / groups * call.query_count;
    HWY_DYNAMIC_DISPATCH(search)
    (call, call.queries + earlier * call.stride, interleaved(i / groups), i % groups * kQueries,
     call.neighbours + earlier * call.k);
  });
}

}  // namespace overspill::kernels::cpu
#endif
