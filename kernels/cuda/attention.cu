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
};

struct Patch {
  float at[kOwn][kOwn];
};

/// A head's matrix from one row on.
template <class Number>
struct Rows {
  Number* first;
  Index stride;
  int count;  ///< At most kSide.
  Index width;

  [[nodiscard]] __device__ __forceinline__ float or_zero(int row, Index column) const {
    return row < count && column < width ? first[row * stride + column] : 0.0F;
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
    to.first[row * to.stride + first_column + column] = staging.weights[row][column];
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
  [[nodiscard]] __device__ __forceinline__ Rows<Number> rows(Number* x, const HeadLayout& layout,
                                                             Index first) const {
    return {x + layout.start(sample, head) + first * layout.row_stride(), layout.row_stride(),
            static_cast<int>(lesser(kSide, layout.rows - first)), layout.width};
  }
};

struct Score {
  float value;
  float slope;  ///< By the dot product.
};

/// Minus infinity outside the matrix.
__device__ __forceinline__ Score score_of(const Attention& call, const Share& share, Index query,
                                          Index key, float dot) {
  if (query >= call.query_layout.rows || key >= call.key_layout.rows) return {-INFINITY, 0};
  Score score{dot * call.scale, call.scale};
#pragma unroll
  for (int i = 0; i < Attention::kMostMasks; ++i) {
    const ScoreMask& mask = call.masks[i];
    if (mask.x == nullptr) break;
    const float value = mask.row(share.sample, share.head, query)[key * mask.key_stride];
    if (!mask.keeps) score.value += value;
    if (mask.keeps && value == 0) score = {0, 0};
  }
  return score;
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
        float top = tops[i];
#pragma unroll
        for (int j = 0; j < kOwn; ++j) {
          weights.at[i][j] = score_of(call, share, query + i, key + j, weights.at[i][j]).value;
          top = fmaxf(top, weights.at[i][j]);
        }
        top = along_row(top, [](float a, float b) { return fmaxf(a, b); });
        const float shrink = exponential(tops[i] - top);
        tops[i] = top;
        sums[i] *= shrink;
#pragma unroll
        for (int j = 0; j < kOwn; ++j) {
          const float weight = exponential(weights.at[i][j] - top);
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

/// Turns a dot product into its weight, and that weight's gradient into the dot product's.
/// `mean_slope` is the query's dy . y.
__device__ __forceinline__ void go_back(const Attention& call, const Share& share,
                                        const SampleDropout& dropout, Index query, Index key,
                                        float mean_slope, float& weight, float& slope) {
  const Index last = call.query_layout.rows - 1;
  const float* statistics =
      call.statistics + 2 * call.number(share.sample, share.head, lesser(query, last));
  const Score score = score_of(call, share, query, key, weight);
  const float plain = exponential(score.value - statistics[0]) * statistics[1];
  const float kept = dropout(1.0F, call.weight_index(share.head, query, key));
  weight = plain * kept;
  slope = plain * (slope * kept - mean_slope) * score.slope;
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
    const SampleDropout dropout = call.dropout.of(share.sample);
    const Index query = share.first_row + own_row();
    float mean_slopes[kOwn]{};
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      for (Index c = threadIdx.x % kRowThreads; c < y.width; c += kRowThreads)
        mean_slopes[i] += dy.or_zero(own_row() + i, c) * y.or_zero(own_row() + i, c);
      mean_slopes[i] = row_sum(mean_slopes[i]);
      if (own_column() + share.first_column == 0 && own_row() + i < queries.count)
        dealt.call.scratch[call.number(share.sample, share.head, query + i)] = mean_slopes[i];
    }
    Patch sum{};
    for (Index first = 0; first < call.key_layout.rows; first += kSide) {
      const auto keys = share.rows(call.keys, call.key_layout, first);
      Patch weights = dot_products(queries, keys, staging);
      Patch slopes = dot_products(dy, share.rows(call.values, call.value_layout, first), staging);
      for_own([&](int i, int j) {
        go_back(call, share, dropout, query + i, first + own_column() + j, mean_slopes[i],
                weights.at[i][j], slopes.at[i][j]);
      });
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
    const SampleDropout dropout = call.dropout.of(share.sample);
    const float* mean_slopes = dealt.call.scratch + call.number(share.sample, share.head, 0);
    Patch d_keys{};
    Patch d_values{};
    for (Index first = 0; first < call.query_layout.rows; first += kSide) {
      const auto queries = share.rows(call.queries, call.query_layout, first);
      const auto dy = share.rows(dealt.call.dy, call.y_layout, first);
      Patch weights = dot_products(keys, queries, staging);
      Patch slopes = dot_products(values, dy, staging);
      for_own([&](int i, int j) {
        const Index query = first + own_column() + j;
        go_back(call, share, dropout, query, share.first_row + own_row() + i,
                mean_slopes[lesser(query, call.query_layout.rows - 1)], weights.at[i][j],
                slopes.at[i][j]);
      });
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
