// A block owns 64 rows of one result, and walks over the other side 64 rows at a time. Each thread
// holds 4 x 4 of a tile in registers. Nothing is added atomically, so the gradient takes two
// kernels: one owns queries, and the other keys.
#include "launch.cuh"
#include "libraries.hpp"

namespace overspill::kernels::cuda {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are not device functions.

constexpr int kSide = 64;
constexpr int kDepth = 32;         // Of a product, held in shared memory at once.
constexpr int kPitch = kSide + 4;  // Spreads a column over the memory banks.
constexpr int kOwn = 4;
constexpr int kRowThreads = kSide / kOwn;
static_assert(kRowThreads * kRowThreads == kBlockThreads);

struct alignas(16) Staging {
  float left[kDepth][kPitch];
  float right[kDepth][kPitch];
  float weights[kSide][kPitch];  ///< A tile, transposed.
  // For the gradient, of the tile's queries.
  float statistics[2 * kSide];
  float mean_slopes[kSide];  ///< dy . y
};

struct Patch {
  float at[kOwn][kOwn];
};

/// A head's matrix from one row on.
template <class Number>
struct Rows {
  BasicReals<Number> first;
  Index stride;
  int count;  ///< At most kSide.
  Index width;

  [[nodiscard]] __device__ __forceinline__ float or_zero(int row, Index column) const {
    return row < count && column < width ? AnyNumber::load(first + row * stride + column) : 0.0F;
  }
};

__device__ __forceinline__ int own_row() { return threadIdx.x / kRowThreads * kOwn; }
__device__ __forceinline__ int own_column() { return threadIdx.x % kRowThreads * kOwn; }

template <class Visit>
__device__ __forceinline__ void for_own(const Visit& visit) {
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
#pragma unroll
    for (int j = 0; j < kOwn; ++j) visit(i, j);
  }
}

/// Over the threads that share a row.
template <class Join>
__device__ __forceinline__ float along_row(float value, Join join) {
  for (int half = kRowThreads / 2; half > 0; half /= 2)
    value = join(value, __shfl_xor_sync(~0U, value, half));
  return value;
}

__device__ __forceinline__ float row_sum(float value) {
  return along_row(value, [](float a, float b) { return a + b; });
}

__device__ __forceinline__ void add_outer_products(Patch& sum, const float (*left)[kPitch],
                                                   const float (*right)[kPitch], Index depth) {
  const auto steps = static_cast<int>(lesser(depth, kDepth));
#pragma unroll 4
  for (int d = 0; d < steps; ++d) {
    const auto a = *reinterpret_cast<const float4*>(&left[d][own_row()]);
    const auto b = *reinterpret_cast<const float4*>(&right[d][own_column()]);
    const float rows[]{a.x, a.y, a.z, a.w};
    const float columns[]{b.x, b.y, b.z, b.w};
    for_own([&](int i, int j) { sum.at[i][j] += rows[i] * columns[j]; });
  }
}

/// a times b transposed.
__device__ __forceinline__ Patch dot_products(Rows<const float> a, Rows<const float> b,
                                              Staging& staging) {
  Patch sum{};
  for (Index first = 0; first < a.width; first += kDepth) {
    __syncthreads();
    const int d = threadIdx.x % kDepth;
    for (int row = threadIdx.x / kDepth; row < kSide; row += kBlockThreads / kDepth) {
      staging.left[d][row] = a.or_zero(row, first + d);
      staging.right[d][row] = b.or_zero(row, first + d);
    }
    __syncthreads();
    add_outer_products(sum, staging.left, staging.right, a.width - first);
  }
  return sum;
}

/// Adds `weights` times the columns of `b` from `first_column` on.
__device__ __forceinline__ void add_weighted(Patch& sum, const Patch& weights, Rows<const float> b,
                                             Index first_column, Staging& staging) {
  __syncthreads();
  for_own(
      [&](int i, int j) { staging.weights[own_column() + j][own_row() + i] = weights.at[i][j]; });
  for (int first = 0; first < b.count; first += kDepth) {
    __syncthreads();
    const int column = threadIdx.x % kSide;
    for (int row = threadIdx.x / kSide; row < kDepth; row += kBlockThreads / kSide)
      staging.right[row][column] = b.or_zero(first + row, first_column + column);
    __syncthreads();
    add_outer_products(sum, staging.weights + first, staging.right, b.count - first);
  }
}

/// Goes through shared memory, so that a warp writes adjacent floats.
__device__ __forceinline__ void write_tile(const Patch& patch, Rows<float> to, Index first_column,
                                           Staging& staging) {
  __syncthreads();
  for_own([&](int i, int j) { staging.weights[own_row() + i][own_column() + j] = patch.at[i][j]; });
  __syncthreads();
  const int column = threadIdx.x % kSide;
  if (first_column + column >= to.width) return;
  for (int row = threadIdx.x / kSide; row < to.count; row += kBlockThreads / kSide)
    AnyNumber::store(to.first + row * to.stride + first_column + column,
                     staging.weights[row][column]);
}

/// How a result of `rows` x `width` for each head is dealt out to blocks.
struct Shares {
  Index heads;
  Index row_tiles;
  Index column_tiles;
  Index count;

  Shares(const Attention& call, Index rows, Index width)
      : heads(call.query_layout.heads),
        row_tiles(ceil_div(rows, kSide)),
        column_tiles(ceil_div(width, kSide)),
        count(call.samples * heads * row_tiles * column_tiles) {}
};

struct Share {
  Index sample;
  Index head;
  Index first_row;
  Index first_column;

  __device__ __forceinline__ Share(const Shares& all, Index item) {
    const auto take = [&](Index size) {
      const Index before = item;
      item = quotient(item, size);
      return before - item * size;
    };
    first_column = take(all.column_tiles) * kSide;
    first_row = take(all.row_tiles) * kSide;
    head = take(all.heads);
    sample = item;
  }

  template <class Number>
  [[nodiscard]] __device__ __forceinline__ Rows<Number> rows(BasicReals<Number> x,
                                                             const HeadLayout& layout,
                                                             Index first) const {
    return {x + layout.start(sample, head) + first * layout.row_stride(), layout.row_stride(),
            static_cast<int>(lesser(kSide, layout.rows - first)), layout.width};
  }
};

/// A query's, for kOwn adjacent keys.
struct Scores {
  float values[kOwn];
  float slopes[kOwn];  ///< By the dot product.
};

/// A row of a mask from `key` on, in one access if it can be. Past `last`, that key's repeats.
__device__ __forceinline__ float4 read_mask(const float* row, Index stride, Index key, Index last) {
  if (stride == 1 && key + kOwn - 1 <= last &&
      reinterpret_cast<std::uintptr_t>(row + key) % sizeof(float4) == 0) {
    return *reinterpret_cast<const float4*>(row + key);
  }
  const auto at = [&](int j) { return row[lesser(key + j, last) * stride]; };
  return {at(0), at(1), at(2), at(3)};
}

/// Minus infinity outside the matrix.
__device__ __forceinline__ Scores scores_of(const Attention& call, const Share& share, Index query,
                                            Index key, const float (&dots)[kOwn]) {
  const Index last = call.key_layout.rows - 1;
  const bool has_query = query < call.query_layout.rows;
  Scores scores{};
#pragma unroll
  for (int j = 0; j < kOwn; ++j) {
    scores.values[j] = dots[j] * call.scale;
    scores.slopes[j] = call.scale;
  }
#pragma unroll
  for (const ScoreMask& mask : call.masks) {
    if (mask.x == nullptr || !has_query) break;
    const float4 four =
        read_mask(mask.row(share.sample, share.head, query), mask.key_stride, key, last);
    const float values[]{four.x, four.y, four.z, four.w};
#pragma unroll
    for (int j = 0; j < kOwn; ++j) {
      if (!mask.keeps) scores.values[j] += values[j];
      if (mask.keeps && values[j] == 0) scores.values[j] = scores.slopes[j] = 0;
    }
  }
#pragma unroll
  for (int j = 0; j < kOwn; ++j) {
    if (has_query && key + j <= last) continue;
    scores.values[j] = -INFINITY;
    scores.slopes[j] = 0;
  }
  return scores;
}

template <class Call>
struct Dealt {
  Call call;
  Shares shares;
};

__global__ void attend(Dealt<Attention> dealt) {
  __shared__ Staging staging;
  const Attention& call = dealt.call;
  for (Index item = blockIdx.x; item < dealt.shares.count; item += gridDim.x) {
    const Share share(dealt.shares, item);
    const auto queries = share.rows(call.queries, call.query_layout, share.first_row);
    const SampleDropout dropout = call.dropout.of(share.sample);
    const Index query = share.first_row + own_row();
    float tops[kOwn]{kLeastScore, kLeastScore, kLeastScore, kLeastScore};
    float sums[kOwn]{};  // Of this thread's keys alone.
    Patch y{};
    for (Index first = 0; first < call.key_layout.rows; first += kSide) {
      const Index key = first + own_column();
      Patch weights = dot_products(queries, share.rows(call.keys, call.key_layout, first), staging);
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        const Scores scores = scores_of(call, share, query + i, key, weights.at[i]);
        float top = tops[i];
#pragma unroll
        for (const float score : scores.values) top = fmaxf(top, score);
        top = along_row(top, [](float a, float b) { return fmaxf(a, b); });
        const float shrink = exponential(tops[i] - top);
        tops[i] = top;
        sums[i] *= shrink;
#pragma unroll
        for (int j = 0; j < kOwn; ++j) {
          const float weight = exponential(scores.values[j] - top);
          sums[i] += weight;
          weights.at[i][j] = dropout(weight, call.weight_index(share.head, query + i, key + j));
          y.at[i][j] *= shrink;
        }
      }
      add_weighted(y, weights, share.rows(call.values, call.value_layout, first),
                   share.first_column, staging);
    }
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const float sum = row_sum(sums[i]);
      sums[i] = sum == 0 ? 0 : 1 / sum;
      if (own_column() + share.first_column > 0 || own_row() + i >= queries.count) continue;
      float* statistics = call.statistics + 2 * call.number(share.sample, share.head, query + i);
      statistics[0] = tops[i];
      statistics[1] = sums[i];
    }
    for_own([&](int i, int j) { y.at[i][j] *= sums[i]; });
    write_tile(y, share.rows(call.y, call.y_layout, share.first_row), share.first_column, staging);
  }
}

/// Copies `each` floats for each query of a tile, with zeros past the last query.
__device__ __forceinline__ void stage_queries(const Attention& call, const Share& share,
                                              Index first_query, const float* all, int each,
                                              float* staged) {
  const auto i = static_cast<int>(threadIdx.x);
  if (i >= each * kSide) return;
  const bool exists = first_query + i / each < call.query_layout.rows;
  staged[i] = exists ? all[each * call.number(share.sample, share.head, first_query) + i] : 0;
}

/// Turns a tile's dot products into their weights, and those weights' gradients into the dot
/// products'. The tile's queries must be staged.
template <bool kRowsAreKeys>
__device__ __forceinline__ void go_back(const Attention& call, const Share& share,
                                        Index first_query, Index first_key, const Staging& staging,
                                        Patch& weights, Patch& slopes) {
  const SampleDropout dropout = call.dropout.of(share.sample);
  const Index key = first_key + (kRowsAreKeys ? own_row() : own_column());
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    const auto at = [i](Patch& patch, int j) -> float& {
      return kRowsAreKeys ? patch.at[j][i] : patch.at[i][j];
    };
    const int own = (kRowsAreKeys ? own_column() : own_row()) + i;
    const float dots[]{at(weights, 0), at(weights, 1), at(weights, 2), at(weights, 3)};
    const Scores scores = scores_of(call, share, first_query + own, key, dots);
    const float* statistics = staging.statistics + 2 * own;
#pragma unroll
    for (int j = 0; j < kOwn; ++j) {
      const float plain = exponential(scores.values[j] - statistics[0]) * statistics[1];
      const float kept = dropout(1.0F, call.weight_index(share.head, first_query + own, key + j));
      at(weights, j) = plain * kept;
      at(slopes, j) = plain * (at(slopes, j) * kept - staging.mean_slopes[own]) * scores.slopes[j];
    }
  }
}

/// It leaves each query's dy . y in the scratch space.
__global__ void find_query_gradients(Dealt<AttentionGradient> dealt) {
  __shared__ Staging staging;
  const Attention& call = dealt.call.forward;
  for (Index item = blockIdx.x; item < dealt.shares.count; item += gridDim.x) {
    const Share share(dealt.shares, item);
    const auto queries = share.rows(call.queries, call.query_layout, share.first_row);
    const auto dy = share.rows(dealt.call.dy, call.y_layout, share.first_row);
    const auto y = share.rows(call.y, call.y_layout, share.first_row);
    stage_queries(call, share, share.first_row, call.statistics, 2, staging.statistics);
    for (int row = own_row(); row < own_row() + kOwn; ++row) {
      float sum = 0;
      for (Index c = threadIdx.x % kRowThreads; c < y.width; c += kRowThreads)
        sum += dy.or_zero(row, c) * y.or_zero(row, c);
      sum = row_sum(sum);
      if (own_column() == 0) staging.mean_slopes[row] = sum;
      if (own_column() + share.first_column == 0 && row < queries.count)
        dealt.call.scratch[call.number(share.sample, share.head, share.first_row + row)] = sum;
    }
    Patch sum{};
    for (Index first = 0; first < call.key_layout.rows; first += kSide) {
      const auto keys = share.rows(call.keys, call.key_layout, first);
      Patch weights = dot_products(queries, keys, staging);
      Patch slopes = dot_products(dy, share.rows(call.values, call.value_layout, first), staging);
      go_back<false>(call, share, share.first_row, first, staging, weights, slopes);
      add_weighted(sum, slopes, keys, share.first_column, staging);
    }
    write_tile(sum, share.rows(dealt.call.d_queries, call.query_layout, share.first_row),
               share.first_column, staging);
  }
}

/// Its tiles are transposed: a row is a key.
__global__ void find_key_gradients(Dealt<AttentionGradient> dealt) {
  __shared__ Staging staging;
  const Attention& call = dealt.call.forward;
  for (Index item = blockIdx.x; item < dealt.shares.count; item += gridDim.x) {
    const Share share(dealt.shares, item);
    const auto keys = share.rows(call.keys, call.key_layout, share.first_row);
    const auto values = share.rows(call.values, call.value_layout, share.first_row);
    Patch d_keys{};
    Patch d_values{};
    for (Index first = 0; first < call.query_layout.rows; first += kSide) {
      const auto queries = share.rows(call.queries, call.query_layout, first);
      const auto dy = share.rows(dealt.call.dy, call.y_layout, first);
      stage_queries(call, share, first, call.statistics, 2, staging.statistics);
      stage_queries(call, share, first, dealt.call.scratch, 1, staging.mean_slopes);
      Patch weights = dot_products(keys, queries, staging);
      Patch slopes = dot_products(values, dy, staging);
      go_back<true>(call, share, first, share.first_row, staging, weights, slopes);
      add_weighted(d_values, weights, dy, share.first_column, staging);
      add_weighted(d_keys, slopes, queries, share.first_column, staging);
    }
    write_tile(d_keys, share.rows(dealt.call.d_keys, call.key_layout, share.first_row),
               share.first_column, staging);
    write_tile(d_values, share.rows(dealt.call.d_values, call.value_layout, share.first_row),
               share.first_column, staging);
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

template <class Call>
void deal(void (*kernel)(Dealt<Call>), const Call& call, Shares shares, cudaStream_t stream) {
  launch(kernel, shares.count, kBlockThreads, stream, Dealt<Call>{call, shares});
}

}  // namespace

void run(const Attention& call, cudaStream_t stream) {
  deal(attend, call, {call, call.y_layout.rows, call.y_layout.width}, stream);
}

void run(const AttentionGradient& call, cudaStream_t stream) {
  const Attention& forward = call.forward;
  const HeadLayout& keys = forward.key_layout;
  deal(find_query_gradients, call, {forward, forward.query_layout.rows, keys.width}, stream);
  deal(find_key_gradients, call,
       {forward, keys.rows, greater(keys.width, forward.value_layout.width)}, stream);
}

}  // namespace overspill::kernels::cuda
