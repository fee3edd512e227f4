#include <dnnl.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "kernels/widened.hpp"
#include "libraries.hpp"
#include "row_team.hpp"
#include "threads.hpp"

namespace overspill::kernels::cpu {
namespace {

// Two blocks of scores fit into the second cache, and onto a thread's stack.
constexpr Index kQueries = 128;
constexpr Index kKeys = 512;
using Scores = std::array<float, kQueries * kKeys>;

template <class Number>
struct Matrix {
  Number* first;
  Index stride;
  char transposed = 'N';

  [[nodiscard]] Number* row(Index number) const { return first + number * stride; }
  [[nodiscard]] Matrix<const float> turned() const { return {first, stride, 'T'}; }
};

/// c[m, n] = scale a[m, k] b[k, n], plus what `c` holds if it `adds`.
template <class A, class B>
void multiply(Matrix<A> a, Matrix<B> b, Matrix<float> c, std::array<Index, 3> mnk, bool adds,
              float scale = 1) {
  if (dnnl_sgemm(a.transposed, b.transposed, mnk[0], mnk[1], mnk[2], scale, a.first, a.stride,
                 b.first, b.stride, adds ? 1 : 0, c.first, c.stride) != dnnl_success)
    throw std::runtime_error("oneDNN failed to multiply two matrices");
}

/// Some queries of one head, with some of its keys.
struct Block {
  const Attention& call;
  Index sample;
  Index head;
  Index first_query;
  Index first_key = 0;

  [[nodiscard]] Index queries() const {
    return lesser(kQueries, call.query_layout.rows - first_query);
  }
  [[nodiscard]] Index keys() const { return lesser(kKeys, call.key_layout.rows - first_key); }
  [[nodiscard]] Index number(Index query) const {
    return call.number(sample, head, first_query + query);
  }

  template <class Number>
  Matrix<Number> rows(BasicReals<Number> x, const HeadLayout& layout, Index first) const {
    return {x.floats() + layout.start(sample, head) + first * layout.row_stride(),
            layout.row_stride()};
  }
  [[nodiscard]] auto q() const { return rows(call.queries, call.query_layout, first_query); }
  [[nodiscard]] auto k() const { return rows(call.keys, call.key_layout, first_key); }
  [[nodiscard]] auto v() const { return rows(call.values, call.value_layout, first_key); }
  [[nodiscard]] auto y() const { return rows(call.y, call.y_layout, first_query); }

  Matrix<float> products(Scores& scores) const {
    const Matrix<float> result{scores.data(), keys()};
    multiply(q(), k().turned(), result, {queries(), keys(), call.key_layout.width}, false,
             call.scale);
    return result;
  }

  /// For a gradient, only the masks that keep matter.
  void mask(float* row, Index query, bool is_gradient) const {
    const RowTeam team{keys()};
    for (const ScoreMask& one : call.masks) {
      if (one.x == nullptr || (is_gradient && !one.keeps)) continue;
      const float* x = one.row(sample, head, first_query + query) + first_key * one.key_stride;
      const auto apply = [&](auto value) {
        if (one.keeps) return team.each([=](Index c) { row[c] = value(c) == 0 ? 0 : row[c]; });
        team.each([=](Index c) { row[c] += value(c); });
      };
      one.key_stride == 0 ? apply([own = *x](Index /*c*/) { return own; })
                          : apply([=](Index c) { return x[c]; });
    }
  }

  void drop(float* row, Index query) const {
    if (call.dropout.probability == 0) return;
    const SampleDropout dropout = call.dropout.of(sample);
    const std::uint32_t first = call.weight_index(head, first_query + query, first_key);
    RowTeam{keys()}.each(
        [=](Index c) { row[c] = dropout(row[c], first + static_cast<std::uint32_t>(c)); });
  }
};

/// Keeps a running maximum and sum over the blocks of keys, and rescales what it has so far.
void attend(Block block) {
  const Attention& call = block.call;
  Scores scores;
  const Matrix<float> y = block.y();
  const RowTeam along_values{call.value_layout.width};
  float* statistics = call.statistics + 2 * block.number(0);
  for (; block.keys() > 0; block.first_key += kKeys) {
    const bool goes_on = block.first_key > 0;
    const Matrix<float> weights = block.products(scores);
    run_vectorised([&] {
      const RowTeam team{block.keys()};
      for (Index query = 0; query < block.queries(); ++query) {
        float* row = weights.row(query);
        block.mask(row, query, false);
        const float before = goes_on ? statistics[2 * query] : kLeastScore;
        const float top = std::max(before, team.max([=](Index c) { return row[c]; }));
        float sum = team.sum([=](Index c) { return row[c] = exponential(row[c] - top); });
        if (goes_on) {
          const float shrink = exponential(before - top);
          sum += shrink * statistics[2 * query + 1];
          along_values.each([=, out = y.row(query)](Index c) { out[c] *= shrink; });
        }
        statistics[2 * query] = top;
        statistics[2 * query + 1] = sum;
        block.drop(row, query);
      }
    });
    multiply(weights, block.v(), y, {block.queries(), along_values.columns, block.keys()}, goes_on);
  }
  for (Index query = 0; query < block.queries(); ++query) {
    float& sum = statistics[2 * query + 1];
    sum = sum == 0 ? 0 : 1 / sum;
    along_values.each([share = sum, out = y.row(query)](Index c) { out[c] *= share; });
  }
}

/// Adds one block's terms to the three gradients. The first to reach a row overwrites it.
void go_back(const AttentionGradient& call, const Block& block) {
  const Attention& forward = call.forward;
  const Index width = forward.key_layout.width;
  const Index value_width = forward.value_layout.width;
  Scores scores;
  Scores gradients;
  const Matrix<float> weights = block.products(scores);
  const Matrix<float> slopes{gradients.data(), block.keys()};
  const auto dy = block.rows(call.dy, forward.y_layout, block.first_query);
  multiply(dy, block.v().turned(), slopes, {block.queries(), block.keys(), value_width}, false);
  run_vectorised([&] {
    for (Index query = 0; query < block.queries(); ++query) {
      float* weight = weights.row(query);
      float* slope = slopes.row(query);
      const float top = forward.statistics[2 * block.number(query)];
      const float share = forward.statistics[2 * block.number(query) + 1];
      const float mean_slope = RowTeam{value_width}.sum(
          [a = dy.row(query), b = block.y().row(query)](Index c) { return a[c] * b[c]; });
      block.mask(weight, query, false);
      block.drop(slope, query);
      RowTeam{block.keys()}.each([=](Index c) {
        weight[c] = exponential(weight[c] - top) * share;
        slope[c] = weight[c] * (slope[c] - mean_slope);
      });
      block.mask(slope, query, true);
      block.drop(weight, query);
    }
  });
  multiply(weights.turned(), dy, block.rows(call.d_values, forward.value_layout, block.first_key),
           {block.keys(), value_width, block.queries()}, block.first_query > 0);
  multiply(slopes.turned(), block.q(), block.rows(call.d_keys, forward.key_layout, block.first_key),
           {block.keys(), width, block.queries()}, block.first_query > 0, forward.scale);
  multiply(slopes, block.k(), block.rows(call.d_queries, forward.query_layout, block.first_query),
           {block.queries(), width, block.keys()}, block.first_key > 0, forward.scale);
}

/// Hands out room for a call's tensors as floats, and copies them there and back.
struct Widener {
  Launcher& launcher;
  Index samples;
  float* unused;

  MutableReals room(const HeadLayout& layout) {
    return std::exchange(unused, unused + samples * layout.sample_elements());
  }
  MutableReals widen(Reals x, const HeadLayout& layout) {
    const MutableReals floats = room(layout);
    copy(x, floats, layout);
    return floats;
  }
  void copy(Reals from, MutableReals to, const HeadLayout& layout) const {
    launcher.launch(dense_copy(from, to, samples * layout.sample_elements()));
  }
  void widen_inputs(Attention& call) {
    call.queries = widen(call.queries, call.query_layout);
    call.keys = widen(call.keys, call.key_layout);
    call.values = widen(call.values, call.value_layout);
  }
};

}  // namespace

void run_widened(Launcher& launcher, const Attention& call) {
  Widener widener{launcher, call.samples, call.widened};
  Attention wide = call;
  widener.widen_inputs(wide);
  wide.y = widener.room(call.y_layout);
  run(wide);
  widener.copy(wide.y, call.y, call.y_layout);
}

void run_widened(Launcher& launcher, const AttentionGradient& call) {
  Attention forward = call.forward;
  Widener widener{launcher, forward.samples, forward.widened};
  widener.widen_inputs(forward);
  forward.y = widener.widen(forward.y, forward.y_layout);
  const AttentionGradient wide{forward,
                               widener.widen(call.dy, forward.y_layout),
                               widener.room(forward.query_layout),
                               widener.room(forward.key_layout),
                               widener.room(forward.value_layout),
                               call.scratch};
  run(wide);
  widener.copy(wide.d_queries, call.d_queries, forward.query_layout);
  widener.copy(wide.d_keys, call.d_keys, forward.key_layout);
  widener.copy(wide.d_values, call.d_values, forward.value_layout);
}

void run(const Attention& call) {
  const Index heads = call.query_layout.heads;
  const Index blocks = ceil_div(call.query_layout.rows, kQueries);
  for_each_piece(call.samples * heads * blocks, [&](Index piece) {
    attend({call, piece / blocks / heads, piece / blocks % heads, piece % blocks * kQueries});
  });
}

void run(const AttentionGradient& call) {
  const Index heads = call.forward.query_layout.heads;
  for_each_piece(call.forward.samples * heads, [&](Index piece) {
    Block block{call.forward, piece / heads, piece % heads, 0};
    for (; block.queries() > 0; block.first_query += kQueries) {
      for (block.first_key = 0; block.keys() > 0; block.first_key += kKeys) go_back(call, block);
    }
  });
}

}  // namespace overspill::kernels::cpu
