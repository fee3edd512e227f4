// Element-wise kernels, movement, reductions, the loss and the optimisers.
#include "kernels/references.hpp"
#include "kernels/trees.hpp"

namespace overspill::test {

using namespace kernels;

namespace {
struct Operands {
  const Rig& rig;
  Floats a = random_floats(rig.cells, 1);
  Floats b = random_floats(rig.cells, 2);
  Floats c = random_floats(rig.cells, 3);
};
}  // namespace

template <>
void conform<Rectify>(Rig& rig) {
  constexpr Index kMany = 1003;  // Several of the CPU's units of work.
  const Floats x = random_floats(kMany * rig.columns, 1);
  const Floats bias = random_floats(rig.columns, 2);
  float* y = rig.result(kMany * rig.columns);
  rig.run(Rectify{rig.put(x), nullptr, y, nullptr, kMany, rig.columns, 0.2F});
  rig.expect(y, tabulate(kMany * rig.columns, [&](Index i) { return leaky(x[i]); }));

  const Doubles sums =
      tabulate(kMany * rig.columns, [&](Index i) { return x[i] + bias[i % rig.columns]; });
  float* in_place = rig.put(x);
  auto* mask = rig.result<std::uint8_t>(ceil_div(kMany, 8) * rig.columns);
  rig.run(Rectify{in_place, rig.put(bias), in_place, mask, kMany, rig.columns, 0});
  rig.expect(in_place,
             tabulate(kMany * rig.columns, [&](Index i) { return std::max(sums[i], 0.0); }));
  CHECK(rig.get(mask) == mask_of(sums, rig.columns));
}

template <>
void conform<RectifyGradient>(Rig& rig) {
  const Operands in{rig};
  float* dx = rig.result(rig.cells);
  rig.run(RectifyGradient{rig.put(mask_of({in.a.begin(), in.a.end()}, rig.columns)), rig.put(in.b),
                          dx, kRows, rig.columns, 0.2F});
  rig.expect(dx, tabulate(rig.cells, [&](Index i) { return in.b[i] * (in.a[i] > 0 ? 1 : 0.2); }));
}

template <>
void conform<Add>(Rig& rig) {
  const Operands in{rig};
  float* sum = rig.result(rig.cells);
  rig.run(Add{rig.put(in.a), rig.put(in.b), sum, rig.cells});
  rig.expect(sum, tabulate(rig.cells, [&](Index i) { return in.a[i] + in.b[i]; }));
}

template <>
void conform<AddBias>(Rig& rig) {
  const Operands in{rig};
  float* y = rig.put(in.a);
  rig.run(AddBias{rig.put(in.b), y, kRows, 50, rig.columns});
  rig.expect(y, tabulate(rig.cells, [&](Index i) {
               return in.a[i] + in.b[i / (50 * rig.columns) * rig.columns + i % rig.columns];
             }));
}

template <>
void conform<Dropout>(Rig& rig) {
  const float* ones = rig.put(Floats(4 * rig.cells, 1));
  const auto draw = [&](Index samples, Index first, bool channels_last, std::uint64_t key) {
    float* y = rig.result(samples * rig.cells);
    rig.run(channels_last
                ? Dropout{ones, y, samples * kRows, rig.columns, kRows, kRows, {first, key, 0.75F}}
                : Dropout{ones, y, samples, rig.cells, 1, 1, {first, key, 0.75F}});
    return rig.get(y);
  };
  const Floats whole = draw(4, 0, false, 1);
  const auto kept = std::count(whole.begin(), whole.end(), 4.0F);
  CHECK(kept + std::count(whole.begin(), whole.end(), 0.0F) == 4 * rig.cells);
  CHECK(std::abs(kept - rig.cells) < 4 * std::sqrt(0.75 * rig.cells));
  CHECK(draw(4, 0, false, 2) != whole);
  CHECK(draw(1, 3, false, 1) == Floats(whole.end() - rig.cells, whole.end()));
  CHECK(draw(1, 0, false, 1) != draw(1, 1, false, 1));
  const Doubles moved = tabulate(
      rig.cells, [&](Index i) { return whole[i % rig.columns * kRows + i / rig.columns]; });
  CHECK(relative_error(draw(1, 0, true, 1), moved) == 0);
}

template <>
void conform<CopyColumns>(Rig& rig) {
  const Operands in{rig};
  for (const Index start : {8, 3}) {  // Only the first can be aligned.
    float* to = rig.put(in.b);
    rig.run(CopyColumns{rig.put(in.a) + 8, 16, to + start, rig.columns, kRows, 8});
    rig.expect(to, tabulate(rig.cells, [&](Index i) {
                 const Index column = i % rig.columns - start;
                 return column >= 0 && column < 8 ? in.a[i / rig.columns * 16 + 8 + column]
                                                  : in.b[i];
               }));
  }
}

template <>
void conform<CopyBytes>(Rig& rig) {
  std::vector<std::uint8_t> from(rig.cells);
  for (std::size_t i = 0; i < from.size(); ++i) from[i] = static_cast<std::uint8_t>(i * 7);
  std::vector<std::uint8_t> expected(kRows * 9, 1);
  std::uint8_t* to = rig.put(expected);
  rig.run(CopyBytes{rig.put(from) + 2, rig.columns, to + 3, 9, kRows, 5});
  for (Index row = 0; row < kRows; ++row)
    std::copy_n(&from[row * rig.columns + 2], 5, &expected[row * 9 + 3]);
  CHECK(rig.get(to) == expected);
}

template <>
void conform<RepeatRows>(Rig& rig) {
  const Operands in{rig};
  float* y = rig.result(3 * rig.cells);
  rig.run(RepeatRows{rig.put(in.a), y, 3 * kRows, 3, rig.columns, 0.5F});
  rig.expect(y, tabulate(3 * rig.cells, [&](Index i) {
               return 0.5 * in.a[i / (3 * rig.columns) * rig.columns + i % rig.columns];
             }));
}

template <>
void conform<SumRows>(Rig& rig) {
  for (const Index group : {7, 257, 330}) {
    const Floats x = random_floats(2 * group * rig.columns, 1);
    Doubles expected(2 * rig.columns);
    for (Index i = 0; i < std::ssize(x); ++i)
      expected[i / (group * rig.columns) * rig.columns + i % rig.columns] += 0.5 * x[i];
    float* y = rig.result(2 * rig.columns);
    auto* scratch =
        static_cast<float*>(rig.workspace(groups_workspace_bytes(std::ssize(x), group)).data);
    sum_groups(rig.launcher(), {rig.put(x), y, 2 * group, group, rig.columns, 0.5F, false},
               scratch);
    rig.expect(y, expected);
  }
}

template <>
void conform<MaxRows<DenseRows>>(Rig& rig) {
  const Floats scales = mixed_scales(rig.columns);
  for (const Index group : {3, 256, 257, 330}) {
    Floats x = random_floats(3 * group * rig.columns, 1);
    for (float& value : x) value = std::round(value) - 9;  // Ties, and nothing above zero.
    for (const bool scaled : {false, true}) {
      const Extremes expected({x.begin(), x.end()}, group,
                              scaled ? scales : Floats(rig.columns, 1));
      float* y = rig.result(3 * rig.columns);
      const Winners winners = room_for_winners(rig, 3 * rig.columns, group);
      auto* scratch =
          static_cast<float*>(rig.workspace(groups_workspace_bytes(std::ssize(x), group)).data);
      max_groups(
          rig.launcher(),
          {{rig.put(x)}, scaled ? rig.put(scales) : nullptr, y, winners, 3, group, rig.columns},
          scratch);
      expected.check(rig, y, winners);
      // In one pass, which the rig also runs in 16 bits.
      rig.run(MaxRows<DenseRows>{
          {rig.put(x)}, scaled ? rig.put(scales) : nullptr, y, winners, 3, group, rig.columns});
      expected.check(rig, y, winners);
    }
  }
}

template <>
void conform<MaxRowsGradient>(Rig& rig) {
  const Operands in{rig};
  for (const Index group : {3, 300}) {
    const Floats x = random_floats(5 * group * rig.columns, 1);
    const Extremes maxima({x.begin(), x.end()}, group, Floats(rig.columns, 1));
    float* dx = rig.result(std::ssize(x));
    rig.run(MaxRowsGradient{rig.put(in.a), maxima.put_winners(rig), dx, 5, group, rig.columns});
    rig.expect(dx, maxima.scatter(in.a));
  }
}

template <>
void conform<CrossEntropy>(Rig& rig) {
  Operands in{rig};
  for (float& logit : in.a) logit += 200;  // A plain exponential would overflow a float.
  for (const bool weighted : {false, true}) {
    Floats weights(rig.columns, 1);
    for (Index c = 0; weighted && c < rig.columns; ++c)
      weights[c] = 0.5F * static_cast<float>(c % 4);
    std::vector<std::int32_t> labels(kRows);
    Doubles losses(kRows);
    Doubles gradient(rig.cells);
    for (Index row = 0; row < kRows; ++row) {
      labels[row] = row % 7 == 3 ? -1 : static_cast<std::int32_t>(row % rig.columns);
      const float* logits = &in.a[row * rig.columns];
      double total = 0;
      for (Index c = 0; c < rig.columns; ++c) total += std::exp(double{logits[c]});
      for (Index c = 0; labels[row] >= 0 && c < rig.columns; ++c) {
        const double target = 0.5 * weights[c] * (0.1 / rig.columns + (c == labels[row] ? 0.9 : 0));
        losses[row] -= target * (logits[c] - std::log(total));
        for (Index other = 0; other < rig.columns; ++other)
          gradient[row * rig.columns + other] +=
              target * (std::exp(double{logits[other]}) / total - (other == c ? 1 : 0));
      }
    }
    float* loss = rig.result(kRows);
    float* d_logits = rig.result(rig.cells);
    rig.run(CrossEntropy{rig.put(in.a), rig.put(labels), loss, d_logits, kRows, rig.columns, 0.1F,
                         0.5F, weighted ? rig.put(weights) : nullptr});
    rig.expect(loss, losses);
    rig.expect(d_logits, gradient);
  }
}

template <>
void conform<SumColumns>(Rig& rig) {
  for (const Index rows : {1, 16, 17, 1025, 4097}) {
    const Floats x = random_floats(rows * rig.columns, 1);
    Doubles expected(rig.columns);
    for (Index i = 0; i < rows * rig.columns; ++i) expected[i % rig.columns] += x[i] + x[i] * x[i];
    float* y = rig.result(rig.columns);
    rig.run(SumColumns{rig.put(x), y, rig.tree(rows, 1), false});
    rig.run(SumColumns{rig.put(x), y, rig.tree(rows, 1), true, true});
    rig.expect(y, expected);
  }
}

template <>
void conform<Many<SumRows>>(Rig& rig) {
  const Operands in{rig};
  const float* x = rig.put(in.a);
  Many<SumRows> copies;
  for (Index i = 0; i < kMostTensors; ++i) {  // Of several blocks too, and with every remainder.
    const Index count = i % 8 == 0 ? rig.cells - i / 8 : i;
    copies.add({x, rig.result(count), 1, 1, count, static_cast<float>(i + 1), false});
  }
  rig.run(copies);
  for (const SumRows& one : copies.items)
    rig.expect(one.y, tabulate(one.columns, [&](Index i) { return in.a[i] * one.scale; }));
}

template <>
void conform<ClipFactor>(Rig& rig) {
  for (const float limit : {2.0F, 9.0F}) {
    float* factor = rig.result(1);
    rig.run(ClipFactor{rig.put(Floats{64}), factor, limit});
    rig.expect(factor, {std::min(limit / 8.0, 1.0)});
  }
  for (const float squares : {64.0F * 16, INFINITY, NAN}) {
    float* factor = rig.result(1);
    float* verdict = rig.result(1);
    rig.run(ClipFactor{rig.put(Floats{squares}), factor, 2, 4, verdict, rig.put(Floats{3})});
    CHECK(rig.get(verdict) == Floats{std::isfinite(squares) ? 3 : INFINITY});
    if (std::isfinite(squares)) rig.expect(factor, {2 / 8.0 / 4});
  }
}

template <>
void conform<Many<SgdUpdate>>(Rig& rig) {
  const Operands in{rig};
  for (const float momentum : {0.0F, 0.9F}) {
    float* weight = rig.put(in.b);
    float* velocity = momentum > 0 ? rig.put(in.c) : nullptr;
    rig.run(Many<SgdUpdate>{{{rig.put(in.a), weight, velocity, rig.cells, 0.1F, momentum, 0.01F,
                              momentum > 0 ? rig.put(Floats{0.5F}) : nullptr}},
                            1});
    const Doubles step = tabulate(rig.cells, [&](Index i) {
      return in.a[i] * (momentum > 0 ? 0.5 : 1) + 0.01 * in.b[i] + momentum * in.c[i];
    });
    rig.expect(weight, tabulate(rig.cells, [&](Index i) { return in.b[i] - 0.1 * step[i]; }));
    if (velocity != nullptr) rig.expect(velocity, step);
  }
  float* weight = rig.put(in.b);
  rig.run(Many<SgdUpdate>{
      {{rig.put(in.a), weight, rig.put(in.c), rig.cells, 0.1F, 0.5F, 0, nullptr, true}}, 1});
  rig.expect(weight, tabulate(rig.cells, [&](Index i) {
               return in.b[i] - 0.1 * (in.a[i] + 0.5 * (in.a[i] + 0.5 * in.c[i]));
             }));
}

template <>
void conform<Many<AdamUpdate>>(Rig& rig) {
  const Operands in{rig};
  float* weight = rig.put(in.b);
  float* first = rig.put(in.c);
  float* second = rig.put(Floats(rig.cells, 2));
  rig.run(Many<AdamUpdate>{{{rig.put(in.a), weight, first, second, rig.cells, 0.3F, 0.5F, 0.1F,
                             0.2F, 0.01F, 0.05F, 0.9F, rig.put(Floats{0.5F})}},
                           1});
  const Doubles g = tabulate(rig.cells, [&](Index i) { return 0.5 * in.a[i] + 0.05 * in.b[i]; });
  const Doubles m = tabulate(rig.cells, [&](Index i) { return 0.9 * in.c[i] + 0.1 * g[i]; });
  const Doubles v = tabulate(rig.cells, [&](Index i) { return 0.8 * 2 + 0.2 * g[i] * g[i]; });
  rig.expect(first, m);
  rig.expect(second, v);
  rig.expect(weight, tabulate(rig.cells, [&](Index i) {
               return 0.9 * in.b[i] - 0.3 * m[i] / (std::sqrt(v[i]) / 0.5 + 0.01);
             }));
}

}  // namespace overspill::test
