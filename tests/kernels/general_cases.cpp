// Strides, functions and lookups, from which imported models are built.
#include <functional>
#include <numbers>
#include <numeric>

#include "kernels/neighbourhood.hpp"

namespace overspill::test {

using namespace kernels;

namespace {

using RealFunction = std::function<double(double)>;

RealFunction definition_of(const Function& f) {
  const double a = f.a;
  const double b = f.b;
  const double steepness = std::sqrt(2 / std::numbers::pi);
  switch (f.op) {
    case UnaryOp::affine:
      return [=](double x) { return a * x + b; };
    case UnaryOp::clamp:
    case UnaryOp::clip:
      return [=](double x) { return std::clamp(x, a, b); };
    case UnaryOp::power:
      return [=](double x) { return std::pow(x, a); };
    case UnaryOp::exp:
      return [](double x) { return std::exp(x); };
    case UnaryOp::log:
      return [](double x) { return std::log(x); };
    case UnaryOp::tanh:
      return [](double x) { return std::tanh(x); };
    case UnaryOp::sigmoid:
      return [](double x) { return 1 / (1 + std::exp(-x)); };
    case UnaryOp::softplus:
      return [](double x) { return std::log(1 + std::exp(x)); };
    case UnaryOp::silu:
      return [](double x) { return x / (1 + std::exp(-x)); };
    case UnaryOp::gelu:
      return [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; };
    case UnaryOp::gelu_tanh:
      return
          [=](double x) { return x * (1 + std::tanh(steepness * (x + 0.044715 * x * x * x))) / 2; };
    case UnaryOp::erf:
      return [](double x) { return std::erf(x); };
    case UnaryOp::abs:
      return [](double x) { return std::abs(x); };
    case UnaryOp::sin:
      return [](double x) { return std::sin(x); };
    case UnaryOp::cos:
      return [](double x) { return std::cos(x); };
    case UnaryOp::floor:
      break;
  }
  return [](double x) { return std::floor(x); };
}

double paired(BinaryOp function, double a, double b) {
  switch (function) {
    case BinaryOp::add:
      return a + b;
    case BinaryOp::subtract:
      return a - b;
    case BinaryOp::multiply:
      return a * b;
    case BinaryOp::greater:
      return a > b ? 1 : 0;
    case BinaryOp::equal:
      return a == b ? 1 : 0;
    case BinaryOp::keep:
      break;
  }
  return b == 0 ? 0 : a;
}

constexpr std::array kRowNorms{RowNorm::softmax, RowNorm::log_softmax, RowNorm::standardize};
constexpr float kRowEpsilon = 0.01F;

Doubles normalized_row(RowNorm kind, Doubles row) {
  const auto count = static_cast<double>(row.size());
  double mean = 0;
  double variance = 0;
  double total = 0;
  for (const double x : row) mean += x / count;
  for (const double x : row) variance += (x - mean) * (x - mean) / count;
  for (const double x : row) total += std::exp(x - mean);
  for (double& x : row) {
    const double share = std::exp(x - mean) / total;
    if (kind == RowNorm::standardize) {
      x = (x - mean) / std::sqrt(variance + kRowEpsilon);
    } else {
      x = kind == RowNorm::softmax ? share : std::log(share);
    }
  }
  return row;
}

/// So far from zero that an exponential which is not shifted overflows.
Floats distant_rows(const Rig& rig) {
  Floats x = random_floats(rig.cells, 1);
  for (float& value : x) value = 100 + 3 * value;
  return x;
}

Doubles row_of(const Floats& x, Index row, Index columns) {
  return {x.begin() + row * columns, x.begin() + (row + 1) * columns};
}

}  // namespace

template <>
void conform<Rearrange>(Rig& rig) {
  const Index c = rig.columns;
  const Floats x = random_floats(3 * 5 * c + 1, 1);
  // Outer axes change places; columns come from a transpose; and one number fills each row.
  for (const auto& strides : {std::array<Index, 3>{c, 3 * c, 1}, {5 * c, 1, 5}, {0, 2, 0}}) {
    for (const Index offset : {0, 1}) {
      float* y = rig.result(3 * 5 * c);
      const Walk walk({{3, strides[0], 5 * c}, {5, strides[1], c}, {c, strides[2], 1}});
      rig.run(Rearrange{rig.put(x) + offset, y, walk});
      rig.expect(y, tabulate(3 * 5 * c, [&](Index i) {
                   return x[offset + i / (5 * c) * strides[0] + i / c % 5 * strides[1] +
                            i % c * strides[2]];
                 }));
    }
  }
  float* padded = rig.put(Floats(5 * (c + 4), 7));
  rig.run(Rearrange{rig.put(x), padded + 2, Walk({{5, c, c + 4}, {c, 1, 1}})});
  rig.expect(padded, tabulate(5 * (c + 4), [&](Index i) {
               const Index column = i % (c + 4) - 2;
               return column >= 0 && column < c ? x[i / (c + 4) * c + column] : 7;
             }));
}

template <>
void conform<Combine>(Rig& rig) {
  const Index c = rig.columns;
  Floats x = random_floats(rig.cells, 1);
  Floats y = random_floats(rig.cells, 2);
  for (Floats* values : {&x, &y}) {
    for (float& value : *values) value = std::round(value);  // So that some are equal, or zero.
  }
  for (const BinaryOp function : {BinaryOp::add, BinaryOp::subtract, BinaryOp::multiply,
                                  BinaryOp::greater, BinaryOp::equal, BinaryOp::keep}) {
    for (const auto& by : {std::array<Index, 2>{c, 1}, {0, 1}, {1, 0}}) {
      float* z = rig.result(rig.cells);
      rig.run(
          Combine{function, rig.put(x), rig.put(y), z, Walk({{kRows, c, by[0]}, {c, 1, by[1]}})});
      rig.expect(z, tabulate(rig.cells, [&](Index i) {
                   return paired(function, x[i], y[i / c * by[0] + i % c * by[1]]);
                 }));
    }
  }
  float* kept = rig.result(c);
  rig.run(Combine{BinaryOp::keep, rig.put(Floats(c, INFINITY)), rig.put(Floats(c)), kept,
                  Walk({{c, 1, 1}})});
  CHECK(rig.get(kept) == Floats(c));
}

template <>
void conform<Fill>(Rig& rig) {
  float* y = rig.result(rig.cells);
  rig.run(Fill{y, rig.cells, -INFINITY});
  CHECK(rig.get(y) == Floats(rig.cells, -INFINITY));
}

template <>
void conform<Apply>(Rig& rig) {
  const Index count = 7 * rig.columns;
  std::vector<Function> functions;
  for (int op = 0; op <= static_cast<int>(UnaryOp::floor); ++op)
    functions.push_back({static_cast<UnaryOp>(op), -0.7F, 0.4F});
  for (const float exponent : {0.0F, 1.0F, 2.0F, -1.0F, 0.5F})
    functions.push_back({UnaryOp::power, exponent});
  const Floats dy = random_floats(count, 2);
  for (const Function& function : functions) {
    INFO("op ", static_cast<int>(function.op), " with ", function.a);
    Floats x = random_floats(count, 1);
    const bool positive = function.op == UnaryOp::power || function.op == UnaryOp::log;
    for (float& value : x) value = positive ? std::exp(value) : 2 * value;
    float* y = rig.result(count);
    float* dx = rig.result(count);
    rig.run(Apply{function, rig.put(x), nullptr, y, count});
    rig.run(Apply{function, rig.put(x), rig.put(dy), dx, count});
    const RealFunction f = definition_of(function);
    rig.expect(y, tabulate(count, [&](Index i) { return f(x[i]); }));
    rig.expect(dx, tabulate(count, [&](Index i) {
                 return dy[i] * (f(x[i] + 1e-6) - f(x[i] - 1e-6)) / 2e-6;
               }));
  }
  for (const UnaryOp op : {UnaryOp::clamp, UnaryOp::clip}) {
    float* dx = rig.result(2);
    rig.run(Apply{{op, 0, 6}, rig.put(Floats{0, 6}), rig.put(Floats{1, 1}), dx, 2});
    CHECK(rig.get(dx) == Floats(2, op == UnaryOp::clamp ? 1 : 0));
  }
}

template <>
void conform<NormalizeRows>(Rig& rig) {
  const Floats x = distant_rows(rig);
  for (const RowNorm kind : kRowNorms) {
    float* y = rig.result(rig.cells);
    rig.run(NormalizeRows{kind, rig.put(x), y, rig.result(kRows), kRows, rig.columns, kRowEpsilon});
    rig.expect(y, tabulate(rig.cells, [&](Index i) {
                 return normalized_row(kind,
                                       row_of(x, i / rig.columns, rig.columns))[i % rig.columns];
               }));
  }
  float* masked = rig.result(4);
  rig.run(NormalizeRows{RowNorm::softmax, rig.put(Floats{-INFINITY, -INFINITY, -INFINITY, 3}),
                        masked, nullptr, 2, 2, 0});
  CHECK(rig.get(masked) == Floats{0, 0, 0, 1});
}

template <>
void conform<NormalizeRowsGradient>(Rig& rig) {
  const Index rows = 9;
  const Floats x = distant_rows(rig);
  const Floats dy = random_floats(rows * rig.columns, 2);
  for (const RowNorm kind : kRowNorms) {
    float* y = rig.result(rows * rig.columns);
    float* scales = rig.result(rows);
    float* dx = rig.result(rows * rig.columns);
    rig.run(NormalizeRows{kind, rig.put(x), y, scales, rows, rig.columns, kRowEpsilon});
    rig.run(NormalizeRowsGradient{kind, y, scales, rig.put(dy), dx, rows, rig.columns});
    rig.expect(dx,
               numeric_gradient(
                   row_of(x, 0, rows * rig.columns),
                   [&](const Doubles& all) {
                     double sum = 0;
                     for (Index first = 0; first < rows * rig.columns; first += rig.columns) {
                       const Doubles row = normalized_row(
                           kind, {all.begin() + first, all.begin() + first + rig.columns});
                       sum = std::inner_product(row.begin(), row.end(), dy.begin() + first, sum);
                     }
                     return sum;
                   }),
               5e-6);
  }
}

using Longs = std::vector<Index>;

template <>
void conform<Convert>(Rig& rig) {
  float* y = rig.result(3);
  rig.run(Convert{{rig.put(Ints{-100, 0, (1 << 24) - 1}), Number::int32}, y, Number::float32, 3});
  CHECK(rig.get(y) == Floats{-100, 0, 16777215});
  auto* whole = rig.result<Index>(3);
  rig.run(
      Convert{{rig.put(Ints{INT32_MIN, 0, INT32_MAX}), Number::int32}, whole, Number::int64, 3});
  CHECK(rig.get(whole) == Longs{INT32_MIN, 0, INT32_MAX});
  rig.run(
      Convert{{rig.put(Floats{-2.7F, 0x1p40F, NAN}), Number::float32}, whole, Number::int64, 3});
  CHECK(rig.get(whole) == Longs{-2, Index{1} << 40U, INT64_MIN});
}

template <>
void conform<CombineIntegers>(Rig& rig) {
  const Index* rows = rig.put(Longs{INT64_MAX, 3});
  const Index* columns = rig.put(Longs{INT64_MAX - 1, 0});
  const Walk table({{2, 1, 0}, {2, 0, 1}});
  for (const auto& [function, expected] : std::vector<std::pair<BinaryOp, Longs>>{
           {BinaryOp::add, {-3, INT64_MAX, INT64_MIN + 1, 3}},
           {BinaryOp::subtract, {1, INT64_MAX, 4 - INT64_MAX, 3}},
           {BinaryOp::multiply, {INT64_MIN + 2, 0, INT64_MAX - 5, 0}},
           {BinaryOp::keep, {INT64_MAX, 0, 3, 0}}}) {
    auto* y = rig.result<Index>(4);
    rig.run(CombineIntegers{function, rows, columns, y, table});
    CHECK(rig.get(y) == expected);
  }
  float* truths = rig.result(4);
  rig.run(CombineIntegers{BinaryOp::greater, rows, columns, truths, table});
  CHECK(rig.get(truths) == Floats{1, 1, 0, 1});
  rig.run(CombineIntegers{BinaryOp::equal, rows, rows, truths, table});
  CHECK(rig.get(truths) == Floats{1, 0, 0, 1});
}

template <>
void conform<ReduceIntegers>(Rig& rig) {
  constexpr Index kLarge = Index{1} << 60U;
  const Index* x = rig.put(Longs{kLarge, -5, kLarge + 1, -7, 1, 2, 3, 4});
  auto* y = rig.result<Index>(4);
  rig.run(ReduceIntegers{x, y, 2, 2, 2, false});
  CHECK(rig.get(y) == Longs{2 * kLarge + 1, -12, 4, 6});
  rig.run(ReduceIntegers{x, y, 2, 2, 2, true});
  CHECK(rig.get(y) == Longs{kLarge + 1, -5, 3, 4});
}

template <>
void conform<ToIndices>(Rig& rig) {
  auto* y = rig.result<std::int32_t>(7);
  rig.run(ToIndices{
      {rig.put(Floats{9, 10, 14, 15, -3, NAN, INFINITY}), Number::float32}, y, 7, 10, 5, -1});
  CHECK(rig.get(y) == Ints{-1, 0, 4, -1, -1, -1, -1});
  constexpr Index kFirst = (1 << 30) + 1;
  const Longs numbers{kFirst - 1, kFirst,   kFirst + 4, kFirst + 5, kFirst + (Index{1} << 32U),
                      INT64_MIN,  INT64_MAX};
  rig.run(ToIndices{{rig.put(numbers), Number::int64}, y, 7, kFirst, 5, -1});
  CHECK(rig.get(y) == Ints{-1, 0, 4, -1, -1, -1, -1});
}

template <>
void conform<Lookup>(Rig& rig) {
  using N = Neighbourhood;
  const N graph;
  const Index c = rig.columns;
  const Index rows = N::kPoints - 2;  // So the last index that occurs lies beyond the table.
  const Floats table = random_floats(2 * rows * c, 1);
  float* y = rig.result(2 * N::kEdges * c);
  rig.run(Lookup{rig.put(table), rig.put(graph.neighbours), y, {2, rows, N::kEdges, c}});
  REQUIRE(std::ranges::count(graph.neighbours, rows) > 0);
  rig.expect(y, tabulate(2 * N::kEdges * c, [&](Index i) {
               const Index index = graph.neighbours[i / c];
               return index == rows ? 0 : table[(i / c / N::kEdges * rows + index) * c + i % c];
             }));
}

template <>
void conform<LookupGradient>(Rig& rig) {
  using N = Neighbourhood;
  const N graph;
  const Index c = rig.columns;
  const Index rows = N::kPoints - 1;
  const Floats dy = random_floats(2 * N::kEdges * c, 1);
  for (const bool accumulate : {false, true}) {
    const Index skipped = accumulate ? 0 : -1;
    Doubles expected(2 * rows * c, accumulate ? 5 : 0);
    for (Index i = 0; i < std::ssize(dy); ++i) {
      const Index index = graph.neighbours[i / c];
      if (index != skipped) expected[(i / c / N::kEdges * rows + index) * c + i % c] += dy[i];
    }
    float* d_table = accumulate ? rig.put(Floats(2 * rows * c, 5)) : rig.result(2 * rows * c);
    rig.run(LookupGradient{rig.put(dy),
                           rig.put(graph.starts),
                           rig.put(graph.edges),
                           d_table,
                           {2, rows, N::kEdges, c},
                           skipped,
                           accumulate});
    rig.expect(d_table, expected);
  }
}

template <>
void conform<MixRows>(Rig& rig) {
  const Index c = rig.columns;
  const Floats x = random_floats(kRows * 2 * c, 1);
  const Floats terms{0, 1, -1, 9, 0, 0.25F, 1, 0.75F, -1, 0, 2, 9};
  float* y = rig.result(kRows * 3 * c);
  rig.run(MixRows{rig.put(x), rig.put(terms), y, kRows, 2, 3, 2, c});
  rig.expect(
      y, tabulate(kRows * 3 * c, [&](Index i) {
        const Index first = i / (3 * c) * 2 * c + i % c;
        return std::array<double, 3>{x[first], 0.25 * x[first] + 0.75 * x[first + c], 0}[i / c % 3];
      }));
}

}  // namespace overspill::test
