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
    case UnaryOp::round:
      return [](double x) { return std::nearbyint(x); };
    case UnaryOp::asin:
      return [](double x) { return std::asin(x); };
    case UnaryOp::acos:
      return [](double x) { return std::acos(x); };
    case UnaryOp::atan:
      return [](double x) { return std::atan(x); };
    case UnaryOp::expm1:
      return [](double x) { return std::expm1(x); };
    case UnaryOp::log1p:
      return [](double x) { return std::log1p(x); };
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

Chain chain_over(Index samples, Index rows, Index columns,
                 const std::vector<Chain::Input>& inputs) {
  Chain chain{samples, rows * columns, {{columns, Divisor(columns)}, {rows, Divisor(rows)}}};
  chain.axis_count = 2;
  for (const Chain::Input& input : inputs) chain.inputs[chain.input_count++] = input;
  return chain;
}

/// Of one step on two inputs.
float* run_alone(Rig& rig, Chain chain, Chain::Step step) {
  step.second = 1;
  step.y = rig.result(chain.elements);
  chain.steps[chain.step_count++] = step;
  rig.run(chain);
  return step.y.floats();
}

void check_pairs(Rig& rig) {
  const Index c = rig.columns;
  Floats x = random_floats(rig.cells, 1);
  Floats y = random_floats(rig.cells, 2);
  for (Floats* values : {&x, &y}) {
    for (float& value : *values) value = std::round(value);  // So that some are equal, or zero.
  }
  const auto width = static_cast<std::uint32_t>(c);
  for (const BinaryOp function : {BinaryOp::add, BinaryOp::subtract, BinaryOp::multiply,
                                  BinaryOp::greater, BinaryOp::equal, BinaryOp::keep}) {
    for (const auto& by : {std::array<std::uint32_t, 2>{width, 1}, {0, 1}, {1, 0}}) {
      const Chain chain =
          chain_over(1, kRows, c, {{rig.put(x)}, {rig.put(y), 0, false, {by[1], by[0]}}});
      rig.expect(run_alone(rig, chain, {Chain::Kind::binary, function}),
                 tabulate(rig.cells, [&](Index i) {
                   return paired(function, x[i], y[i / c * by[0] + i % c * by[1]]);
                 }));
    }
  }
  const Chain masked = chain_over(1, 1, c, {{rig.put(Floats(c, INFINITY))}, {rig.put(Floats(c))}});
  CHECK(rig.get(run_alone(rig, masked, {Chain::Kind::binary, BinaryOp::keep})) == Floats(c));
}

void check_functions(Rig& rig) {
  const Index count = 7 * rig.columns;
  const auto apply = [&](Chain::Kind kind, Function function, const Floats& x, const Floats& dy) {
    return run_alone(rig, chain_over(1, 1, std::ssize(x), {{rig.put(x)}, {rig.put(dy)}}),
                     {.kind = kind, .function = function});
  };
  std::vector<Function> functions;
  for (int op = 0; op <= static_cast<int>(UnaryOp::log1p); ++op)
    functions.push_back({static_cast<UnaryOp>(op), -0.7F, 0.4F});
  for (const float exponent : {0.0F, 1.0F, 2.0F, -1.0F, 0.5F})
    functions.push_back({UnaryOp::power, exponent});
  const Floats dy = random_floats(count, 2);
  for (const Function& function : functions) {
    INFO("op ", static_cast<int>(function.op), " with ", function.a);
    Floats x = random_floats(count, 1);
    const bool positive = function.op == UnaryOp::power || function.op == UnaryOp::log;
    const bool bounded = function.op == UnaryOp::asin || function.op == UnaryOp::acos ||
                         function.op == UnaryOp::log1p;
    for (float& value : x)
      value = positive ? std::exp(value) : bounded ? 0.9F * std::tanh(value) : 2 * value;
    const RealFunction f = definition_of(function);
    rig.expect(apply(Chain::Kind::function, function, x, dy),
               tabulate(count, [&](Index i) { return f(x[i]); }));
    rig.expect(apply(Chain::Kind::gradient, function, x, dy), tabulate(count, [&](Index i) {
                 return dy[i] * (f(x[i] + 1e-6) - f(x[i] - 1e-6)) / 2e-6;
               }));
  }
  for (const UnaryOp op : {UnaryOp::clamp, UnaryOp::clip}) {
    CHECK(rig.get(apply(Chain::Kind::gradient, {op, 0, 6}, {0, 6}, {1, 1})) ==
          Floats(2, op == UnaryOp::clamp ? 1 : 0));
  }
  const Floats ends{-INFINITY, -200, 89, INFINITY, -80, 88.7F, NAN};
  const Floats powers = rig.get(apply(Chain::Kind::function, {UnaryOp::exp}, ends, ends));
  CHECK(Floats(powers.begin(), powers.begin() + 4) == Floats{0, 0, INFINITY, INFINITY});
  for (const int i : {4, 5})
    CHECK(powers[i] / std::exp(double{ends[i]}) == doctest::Approx(1).epsilon(3e-7));
  CHECK(std::isnan(powers[6]));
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
  const Floats wide = random_floats(2 * rig.cells, 2);  // A transpose of several tiles each way.
  float* turned = rig.result(2 * rig.cells);
  rig.run(Rearrange{rig.put(wide), turned,
                    Walk({{2, rig.cells, rig.cells}, {c, 1, kRows}, {kRows, c, 1}})});
  rig.expect(turned, tabulate(2 * rig.cells, [&](Index i) {
               return wide[i / rig.cells * rig.cells + i % kRows * c + i / kRows % c];
             }));
  float* padded = rig.put(Floats(5 * (c + 4), 7));
  rig.run(Rearrange{rig.put(x), padded + 2, Walk({{5, c, c + 4}, {c, 1, 1}})});
  rig.expect(padded, tabulate(5 * (c + 4), [&](Index i) {
               const Index column = i % (c + 4) - 2;
               return column >= 0 && column < c ? x[i / (c + 4) * c + column] : 7;
             }));
}

template <>
void conform<Fill>(Rig& rig) {
  float* y = rig.result(rig.cells);
  rig.run(Fill{y, rig.cells, -INFINITY});
  CHECK(rig.get(y) == Floats(rig.cells, -INFINITY));
}

template <>
void conform<Chain>(Rig& rig) {
  check_functions(rig);
  check_pairs(rig);
  // dropout(silu(x + bias)) - x, of which two steps are stored.
  const Index c = rig.columns;
  const Floats x = random_floats(2 * rig.cells, 1);
  const Floats bias = random_floats(c, 2);
  const DropoutMask mask{3, 9, 0.5F};
  Chain chain =
      chain_over(2, kRows, c, {{rig.put(x), rig.cells}, {rig.put(bias), 0, false, {1, 0}}});
  chain.steps[0] = {
      .kind = Chain::Kind::binary, .second = 1, .result = 1, .y = rig.result(2 * rig.cells)};
  chain.steps[1] = {.first = 1, .result = 7, .function = {UnaryOp::silu}};
  chain.steps[2] = {.kind = Chain::Kind::dropout, .first = 7, .result = 7, .mask = mask};
  chain.steps[3] = {.kind = Chain::Kind::binary,
                    .binary = BinaryOp::subtract,
                    .first = 7,
                    .y = rig.result(2 * rig.cells)};
  chain.step_count = 4;
  rig.run(chain);
  float* kept = rig.result(2 * rig.cells);
  rig.run(Dropout{rig.put(Floats(x.size(), 1)), kept, 2, rig.cells, 1, 1, mask});
  const Floats factors = rig.get(kept);
  const Doubles sum = tabulate(2 * rig.cells, [&](Index i) { return x[i] + bias[i % c]; });
  rig.expect(chain.steps[0].y, sum);
  rig.expect(chain.steps[3].y, tabulate(2 * rig.cells, [&](Index i) {
               return factors[i] * sum[i] / (1 + std::exp(-sum[i])) - x[i];
             }));
}

template <>
void conform<RowTotals>(Rig& rig) {
  for (const Index columns : {Index{1}, Index{3}, 60 * rig.columns}) {  // From a thread to a block.
    const Floats x = random_floats(5 * columns, 1);
    Doubles expected(5);
    for (Index i = 0; i < std::ssize(x); ++i) expected[i / columns] += 0.5 * x[i];
    float* y = rig.result(5);
    rig.run(RowTotals{rig.put(x), y, 5, columns, 0.5F});
    rig.expect(y, expected);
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
void conform<JoinRows>(Rig& rig) {
  using N = Neighbourhood;
  const N graph;
  const Index c = rig.columns;
  const Index rows = N::kPoints - 1;
  const Floats x = random_floats(2 * N::kEdges * c, 1);
  for (const bool greatest : {false, true}) {
    Doubles expected(2 * rows * c);
    for (Index i = 0; i < std::ssize(x); ++i) {
      double& cell = expected[(i / c / N::kEdges * rows + graph.neighbours[i / c]) * c + i % c];
      if (!greatest || cell == 0 || x[i] > cell) cell = x[i];
    }
    float* table = rig.result(2 * rows * c);
    rig.run(JoinRows{rig.put(x),
                     rig.put(graph.starts),
                     rig.put(graph.edges),
                     table,
                     {2, rows, N::kEdges, c},
                     greatest});
    rig.expect(table, expected);
  }
}

template <>
void conform<Uniform>(Rig& rig) {
  float* all = rig.result(3 * rig.cells);
  float* last = rig.result(rig.cells);
  rig.run(Uniform{all, 3, rig.cells, 0, 7});
  rig.run(Uniform{last, 1, rig.cells, 2, 7});
  const Floats numbers = rig.get(all);
  CHECK(rig.get(last) == Floats(numbers.end() - rig.cells, numbers.end()));
  std::array<double, 4> quarters{};
  for (const float number : numbers)
    ++quarters.at(static_cast<std::size_t>(std::floor(4 * number)));
  for (const double count : quarters)
    CHECK(count == doctest::Approx(0.75 * rig.cells).epsilon(0.1));
}

template <>
void conform<Assign>(Rig& rig) {
  const Floats values = random_floats(rig.columns, 1);
  float* state = rig.put(Floats(rig.columns, 5));
  rig.run(Assign{rig.put(values), state, rig.columns, rig.put(Floats{NAN})});
  CHECK(rig.get(state) == Floats(rig.columns, 5));
  rig.run(Assign{rig.put(values), state, rig.columns, rig.put(Floats{1})});
  CHECK(rig.get(state) == values);
}

template <>
void conform<GroupCoefficients>(Rig& rig) {
  // Two rows of an image: its channels hold 0 and 2, and 3 and 7. The second image is twice that.
  const float* moments = rig.put(Floats{1, 5, 2, 8, 2, 10, 8, 32});
  float* coefficients = rig.result(16);
  rig.run(GroupCoefficients{moments, rig.put(Floats{3, 4}), rig.put(Floats{5, 6}), coefficients, 2,
                            2, 1, 2, 0});
  rig.expect(coefficients, {1, 5, 1, 0.5, 3, 2, 5, 6, 2, 10, 0.5, 0.25, 1.5, 1, 5, 6});
  rig.run(GroupCoefficients{moments, nullptr, nullptr, coefficients, 2, 2, 2, 2, 0.5});
  const double a = 1 / std::sqrt(7.0);
  const double b = 1 / std::sqrt(26.5);
  rig.expect(coefficients, {3, 3, a, a, a, a, 0, 0, 6, 6, b, b, b, b, 0, 0});
}

template <>
void conform<JoinRanks>(Rig& rig) {
  // One channel, whose rows are 0 and 2 on one rank and 7 on another. The rank between is idle.
  const float* parts = rig.put(Floats{1, 2, 2, 2, 2, 2, NAN, NAN, 0, 0, 0, 0, 7, 0, 1, 1, 1, 1});
  float* joined = rig.result(2);
  float* unbiased = rig.result(2);
  rig.run(JoinRanks{parts, joined, 3, 1, 6, true, unbiased});
  rig.expect(joined, {3, 52});
  rig.expect(unbiased, {3, 13});
  rig.run(JoinRanks{parts, joined, 3, 1, 6, false});
  rig.expect(joined, {16, 4});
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
