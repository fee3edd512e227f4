// Element-wise kernels, movement, reductions, the loss and the optimisers.
#include "kernels/rig.hpp"
#include "kernels/trees.hpp"

namespace overspill::test {

using namespace kernels;

namespace {
struct Operands {
  Floats a = random_floats(kCells, 1);
  Floats b = random_floats(kCells, 2);
  Floats c = random_floats(kCells, 3);
};
}  // namespace

template <>
void conform<Rectify>(Rig& rig) {
  constexpr Index kCount = 70001;  // Several of the CPU's units of work.
  const Floats x = random_floats(kCount, 1);
  float* y = rig.result(kCount);
  rig.run(Rectify{rig.put(x), y, kCount, 0.2F});
  rig.expect(y, tabulate(kCount, [&](Index i) { return std::max<double>(x[i], 0.2 * x[i]); }));
}

template <>
void conform<RectifyGradient>(Rig& rig) {
  Operands in;
  in.a[0] = 0;
  float* dx = rig.result(kCells);
  rig.run(RectifyGradient{rig.put(in.a), rig.put(in.b), dx, kCells, 0.2F});
  rig.expect(dx, tabulate(kCells, [&](Index i) { return in.b[i] * (in.a[i] > 0 ? 1 : 0.2); }));
}

template <>
void conform<Add>(Rig& rig) {
  const Operands in;
  float* sum = rig.result(kCells);
  rig.run(Add{rig.put(in.a), rig.put(in.b), sum, kCells});
  rig.expect(sum, tabulate(kCells, [&](Index i) { return in.a[i] + in.b[i]; }));
}

template <>
void conform<AddBias>(Rig& rig) {
  const Operands in;
  float* y = rig.put(in.a);
  rig.run(AddBias{rig.put(in.b), y, kRows, kColumns});
  rig.expect(y, tabulate(kCells, [&](Index i) { return in.a[i] + in.b[i % kColumns]; }));
}

template <>
void conform<Dropout>(Rig& rig) {
  const float* ones = rig.put(Floats(4 * kCells, 1));
  const auto draw = [&](Index samples, Index first, bool channels_last, std::uint64_t key) {
    float* y = rig.result(samples * kCells);
    rig.run(channels_last
                ? Dropout{ones, y, samples * kRows, kColumns, kRows, kRows, first, key, 0.75F}
                : Dropout{ones, y, samples, kCells, 1, 1, first, key, 0.75F});
    return rig.get(y);
  };
  const Floats whole = draw(4, 0, false, 1);
  const auto kept = std::count(whole.begin(), whole.end(), 4.0F);
  CHECK(kept + std::count(whole.begin(), whole.end(), 0.0F) == 4 * kCells);
  CHECK(std::abs(kept - kCells) < 4 * std::sqrt(0.75 * kCells));
  CHECK(draw(4, 0, false, 2) != whole);
  CHECK(draw(1, 3, false, 1) == Floats(whole.end() - kCells, whole.end()));
  CHECK(draw(1, 0, false, 1) != draw(1, 1, false, 1));
  const Doubles moved =
      tabulate(kCells, [&](Index i) { return whole[i % kColumns * kRows + i / kColumns]; });
  CHECK(relative_error(draw(1, 0, true, 1), moved) == 0);
}

template <>
void conform<CopyColumns>(Rig& rig) {
  const Operands in;
  float* to = rig.put(in.b);
  rig.run(CopyColumns{rig.put(in.a) + 1, 13, to + 3, kColumns, kRows, 11});
  rig.expect(to, tabulate(kCells, [&](Index i) {
               const Index column = i % kColumns - 3;
               return column >= 0 && column < 11 ? in.a[i / kColumns * 13 + 1 + column] : in.b[i];
             }));
}

template <>
void conform<RepeatRows>(Rig& rig) {
  const Operands in;
  float* y = rig.result(3 * kCells);
  rig.run(RepeatRows{rig.put(in.a), y, 3 * kRows, 3, kColumns, 0.5F});
  rig.expect(y, tabulate(3 * kCells, [&](Index i) {
               return 0.5 * in.a[i / (3 * kColumns) * kColumns + i % kColumns];
             }));
}

template <>
void conform<Transpose>(Rig& rig) {
  const Floats x = random_floats(2 * kCells, 1);
  float* y = rig.result(2 * kCells);
  rig.run(Transpose{rig.put(x), y, 2, kRows, kColumns});
  rig.expect(y, tabulate(2 * kCells, [&](Index i) {
               return x[i / kCells * kCells + i % kRows * kColumns + i % kCells / kRows];
             }));
}

template <>
void conform<SumRows>(Rig& rig) {
  for (const Index rows : {1, 64, 65, 4097}) {
    const Floats x = random_floats(rows * kColumns, 1);
    Doubles expected(kColumns);
    for (Index i = 0; i < rows * kColumns; ++i) expected[i % kColumns] += 1.5 * x[i];
    float* y = rig.result(kColumns);
    float* scratch = rig.result(tree_floats(rows, kColumns));
    sum_all_rows(rig.launcher(), {rig.put(x), y, rows, rows, kColumns, 1.0F, false}, scratch);
    sum_all_rows(rig.launcher(), {rig.put(x), y, rows, rows, kColumns, 0.5F, true}, scratch);
    rig.expect(y, expected);
  }
}

template <>
void conform<MaxRows>(Rig& rig) {
  Floats x = random_floats(3 * kCells, 1);
  for (float& value : x) value = std::round(value) - 9;  // Ties, and nothing above zero.
  float* y = rig.result(kCells);
  auto* winner = rig.result<std::int32_t>(kCells);
  rig.run(MaxRows{rig.put(x), y, winner, kRows, 3, kColumns});
  const auto value = [&](Index i, Index r) {
    return x[(i / kColumns * 3 + r) * kColumns + i % kColumns];
  };
  const Doubles best = tabulate(kCells, [&](Index i) {
    return std::max({value(i, 0), value(i, 1), value(i, 2)});
  });
  rig.expect(y, best);
  const Doubles first = tabulate(kCells, [&](Index i) {
    Index r = 0;
    while (value(i, r) != best[i]) ++r;
    return static_cast<double>(r);
  });
  CHECK(relative_error(rig.get(winner), first) == 0);
}

template <>
void conform<MaxRowsGradient>(Rig& rig) {
  const Operands in;
  std::vector<std::int32_t> winner(kCells);
  for (Index i = 0; i < kCells; ++i) winner[i] = static_cast<std::int32_t>(i * i % 5 % 3);
  float* dx = rig.result(3 * kCells);
  rig.run(MaxRowsGradient{rig.put(in.a), rig.put(winner), dx, kRows, 3, kColumns});
  Doubles expected(3 * kCells);
  for (Index i = 0; i < kCells; ++i)
    expected[(i / kColumns * 3 + winner[i]) * kColumns + i % kColumns] = in.a[i];
  rig.expect(dx, expected);
}

template <>
void conform<CrossEntropy>(Rig& rig) {
  Operands in;
  for (float& logit : in.a) logit += 200;  // A plain exponential would overflow a float.
  std::vector<std::int32_t> labels(kRows);
  Doubles losses(kRows);
  Doubles gradient(kCells);
  for (Index row = 0; row < kRows; ++row) {
    labels[row] = static_cast<std::int32_t>(row % kColumns);
    double total = 0;
    for (Index c = 0; c < kColumns; ++c) total += std::exp(double{in.a[row * kColumns + c]});
    for (Index c = 0; c < kColumns; ++c) {
      const double chance = std::exp(double{in.a[row * kColumns + c]}) / total;
      const double target = 0.1 / kColumns + (c == labels[row] ? 0.9 : 0);
      losses[row] -= 0.5 * target * std::log(chance);
      gradient[row * kColumns + c] = 0.5 * (chance - target);
    }
  }
  float* loss = rig.result(kRows);
  float* d_logits = rig.result(kCells);
  rig.run(
      CrossEntropy{rig.put(in.a), rig.put(labels), loss, d_logits, kRows, kColumns, 0.1F, 0.5F});
  rig.expect(loss, losses);
  rig.expect(d_logits, gradient);
}

template <>
void conform<SgdUpdate>(Rig& rig) {
  const Operands in;
  for (const float momentum : {0.0F, 0.9F}) {
    float* weight = rig.put(in.b);
    float* velocity = momentum > 0 ? rig.put(in.c) : nullptr;
    rig.run(SgdUpdate{rig.put(in.a), weight, velocity, kCells, 0.1F, momentum, 0.01F});
    const Doubles step =
        tabulate(kCells, [&](Index i) { return in.a[i] + 0.01 * in.b[i] + momentum * in.c[i]; });
    rig.expect(weight, tabulate(kCells, [&](Index i) { return in.b[i] - 0.1 * step[i]; }));
    if (velocity != nullptr) rig.expect(velocity, step);
  }
}

template <>
void conform<AdamUpdate>(Rig& rig) {
  const Operands in;
  float* weight = rig.put(in.b);
  float* first = rig.put(in.c);
  float* second = rig.put(Floats(kCells, 2));
  rig.run(AdamUpdate{rig.put(in.a), weight, first, second, kCells, 0.3F, 0.5F, 0.1F, 0.2F, 0.01F,
                     0.05F, 0.9F});
  const Doubles g = tabulate(kCells, [&](Index i) { return in.a[i] + 0.05 * in.b[i]; });
  const Doubles m = tabulate(kCells, [&](Index i) { return 0.9 * in.c[i] + 0.1 * g[i]; });
  const Doubles v = tabulate(kCells, [&](Index i) { return 0.8 * 2 + 0.2 * g[i] * g[i]; });
  rig.expect(first, m);
  rig.expect(second, v);
  rig.expect(weight, tabulate(kCells, [&](Index i) {
               return 0.9 * in.b[i] - 0.3 * m[i] / (std::sqrt(v[i]) / 0.5 + 0.01);
             }));
}

}  // namespace overspill::test
