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
  switch (f.curve) {
    case Curve::affine:
      return [=](double x) { return a * x + b; };
    case Curve::clamp:
    case Curve::clip:
      return [=](double x) { return std::clamp(x, a, b); };
    case Curve::power:
      return [=](double x) { return std::pow(x, a); };
    case Curve::exp:
      return [](double x) { return std::exp(x); };
    case Curve::log:
      return [](double x) { return std::log(x); };
    case Curve::tanh:
      return [](double x) { return std::tanh(x); };
    case Curve::sigmoid:
      return [](double x) { return 1 / (1 + std::exp(-x)); };
    case Curve::softplus:
      return [](double x) { return std::log(1 + std::exp(x)); };
    case Curve::silu:
      return [](double x) { return x / (1 + std::exp(-x)); };
    case Curve::gelu:
      return [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; };
    case Curve::gelu_tanh:
      return
          [=](double x) { return x * (1 + std::tanh(steepness * (x + 0.044715 * x * x * x))) / 2; };
    case Curve::erf:
      return [](double x) { return std::erf(x); };
    case Curve::abs:
      return [](double x) { return std::abs(x); };
    case Curve::sin:
      return [](double x) { return std::sin(x); };
    case Curve::cos:
      return [](double x) { return std::cos(x); };
    case Curve::floor:
      break;
  }
  return [](double x) { return std::floor(x); };
}

double paired(Pairing function, double a, double b) {
  switch (function) {
    case Pairing::add:
      return a + b;
    case Pairing::subtract:
      return a - b;
    case Pairing::multiply:
      return a * b;
    case Pairing::greater:
      return a > b ? 1 : 0;
    case Pairing::equal:
      return a == b ? 1 : 0;
    case Pairing::keep:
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
  for (const Pairing function : {Pairing::add, Pairing::subtract, Pairing::multiply,
                                 Pairing::greater, Pairing::equal, Pairing::keep}) {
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
  rig.run(Combine{Pairing::keep, rig.put(Floats(c, INFINITY)), rig.put(Floats(c)), kept,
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
  for (int curve = 0; curve <= static_cast<int>(Curve::floor); ++curve)
    functions.push_back({static_cast<Curve>(curve), -0.7F, 0.4F});
  for (const float exponent : {0.0F, 1.0F, 2.0F, -1.0F, 0.5F})
    functions.push_back({Curve::power, exponent});
  const Floats dy = random_floats(count, 2);
  for (const Function& function : functions) {
    INFO("curve ", static_cast<int>(function.curve), " with ", function.a);
    Floats x = random_floats(count, 1);
    const bool positive = function.curve == Curve::power || function.curve == Curve::log;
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
  for (const Curve curve : {Curve::clamp, Curve::clip}) {
    float* dx = rig.result(2);
    rig.run(Apply{{curve, 0, 6}, rig.put(Floats{0, 6}), rig.put(Floats{1, 1}), dx, 2});
    CHECK(rig.get(dx) == Floats(2, curve == Curve::clamp ? 1 : 0));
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

template <>
void conform<ToFloats>(Rig& rig) {
  float* y = rig.result(3);
  rig.run(ToFloats{rig.put(Ints{-100, 0, (1 << 24) - 1}), y, 3});
  CHECK(rig.get(y) == Floats{-100, 0, 16777215});
}

template <>
void conform<ToIndices>(Rig& rig) {
  auto* y = rig.result<std::int32_t>(7);
  rig.run(ToIndices{rig.put(Floats{9, 10, 14, 15, -3, NAN, INFINITY}), y, 7, 10, 5, -1});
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
