#include "kernels/references.hpp"

namespace overspill::test {

using namespace kernels;

namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// A step of three sequences, which lie two steps apart in the tensors that hold whole ones.
struct CellCase {
  Rig& rig;
  bool is_lstm;
  Index width = rig.columns;
  Index gates = (is_lstm ? 4 : 3) * width;
  Index units = 3 * width;
  CellShape shape{is_lstm, 3, width, 2 * gates, 2 * width};
  Floats from_input = random_floats(6 * gates, 1);
  Floats from_hidden = random_floats(3 * gates, 2);
  Floats bias = random_floats(gates, 3);
  Floats memory = random_floats(units, 4);

  /// Each unit's output, and then each one's cell state.
  [[nodiscard]] Doubles results(const Doubles& input, const Doubles& hidden,
                                const Doubles& before) const {
    Doubles out(2 * units);
    for (Index i = 0; i < units; ++i) {
      const auto x = [&](Index gate) {
        return input[i / width * 2 * gates + gate * width + i % width];
      };
      const auto h = [&](Index gate) {
        return hidden[i / width * gates + gate * width + i % width] +
               bias[gate * width + i % width];
      };
      const auto open = [&](Index gate) { return sigmoid(x(gate) + h(gate)); };
      if (is_lstm) {
        out[units + i] = open(1) * before[i] + open(0) * std::tanh(x(2) + h(2));
        out[i] = open(3) * std::tanh(out[units + i]);
      } else {
        out[i] = (1 - open(1)) * std::tanh(x(2) + open(0) * h(2)) + open(1) * before[i];
      }
    }
    return out;
  }

  [[nodiscard]] RecurrentCell run() const {
    const RecurrentCell call{shape,
                             rig.put(from_input),
                             rig.put(from_hidden),
                             rig.put(bias),
                             rig.put(memory),
                             rig.result(units),
                             rig.result(units),
                             rig.result(CellShape::kSaved * units),
                             rig.put(Floats(2 * units))};
    rig.run(call);
    return call;
  }
};

/// Minus the logarithm of the chance of all the paths that spell `labels`, tried one by one.
double ctc_by_paths(const Doubles& logits, Index steps, Index classes, Index blank,
                    const std::vector<Index>& labels) {
  Doubles chances(steps * classes);
  for (Index i = 0; i < steps * classes; ++i) {
    double total = 0;
    for (Index c = 0; c < classes; ++c) total += std::exp(logits[i / classes * classes + c]);
    chances[i] = std::exp(logits[i]) / total;
  }
  double sum = 0;
  for (Index path = 0; path < std::llround(std::pow(classes, steps)); ++path) {
    std::vector<Index> spelt;
    double chance = 1;
    for (Index t = 0, rest = path, last = blank; t < steps; ++t, rest /= classes) {
      const Index symbol = rest % classes;
      if (symbol != blank && symbol != last) spelt.push_back(symbol);
      chance *= chances[t * classes + symbol];
      last = symbol;
    }
    if (spelt == labels) sum += chance;
  }
  return -std::log(sum);
}

}  // namespace

template <>
void conform<RecurrentCell>(Rig& rig) {
  for (const bool is_lstm : {false, true}) {
    const CellCase cell{rig, is_lstm};
    const RecurrentCell call = cell.run();
    const Doubles expected =
        cell.results(widened(cell.from_input), widened(cell.from_hidden), widened(cell.memory));
    rig.expect(call.hidden, {expected.begin(), expected.begin() + cell.units});
    if (is_lstm) rig.expect(call.next_cell, {expected.begin() + cell.units, expected.end()});
    rig.expect(call.output, tabulate(2 * cell.units, [&](Index i) {
                 return i / cell.width % 2 == 0
                            ? expected[i / (2 * cell.width) * cell.width + i % cell.width]
                            : 0;
               }));
  }
}

template <>
void conform<RecurrentCellGradient>(Rig& rig) {
  for (const bool is_lstm : {false, true}) {
    const CellCase cell{rig, is_lstm};
    const RecurrentCell forward = cell.run();
    const Floats d_output = random_floats(2 * cell.units, 5);
    const Floats d_hidden = random_floats(cell.units, 6);
    const Floats d_cell = random_floats(cell.units, 7);
    const RecurrentCellGradient call{cell.shape,
                                     forward.saved,
                                     forward.memory,
                                     rig.put(d_output),
                                     rig.put(d_hidden),
                                     rig.put(d_cell),
                                     rig.put(Floats(6 * cell.gates)),
                                     rig.result(3 * cell.gates)};
    rig.run(call);
    const auto probed = [&](const Doubles& input, const Doubles& hidden, const Doubles& before) {
      const Doubles out = cell.results(input, hidden, before);
      double sum = 0;
      for (Index i = 0; i < cell.units; ++i) {
        sum += out[i] * (double{d_hidden[i]} + d_output[i + i / cell.width * cell.width]) +
               out[cell.units + i] * d_cell[i];
      }
      return sum;
    };
    const Doubles x = widened(cell.from_input);
    const Doubles h = widened(cell.from_hidden);
    const Doubles m = widened(cell.memory);
    rig.expect(call.d_from_input,
               numeric_gradient(x, [&](const Doubles& v) { return probed(v, h, m); }));
    rig.expect(call.d_from_hidden,
               numeric_gradient(h, [&](const Doubles& v) { return probed(x, v, m); }));
    rig.expect(is_lstm ? call.d_cell : call.d_hidden,
               numeric_gradient(m, [&](const Doubles& v) { return probed(x, h, v); }));
    if (is_lstm) CHECK(rig.get(call.d_hidden) == Floats(cell.units));
  }
}

template <>
void conform<Ctc>(Rig& rig) {
  constexpr Index kSteps = 5;
  constexpr Index kClasses = 3;
  const Index blank = rig.columns % 2 == 0 ? 0 : 2;
  const Index other = 2 - blank;
  // The steps that count, and the labels: repeated, as many as fit, just one, and none.
  const std::vector<std::pair<Index, std::vector<Index>>> sequences{
      {5, {1, 1, other}}, {5, {1, other, 1, other, 1}}, {3, {other, other}}, {1, {1}}, {4, {}}};
  const Index count = std::ssize(sequences);
  Floats log_probabilities;
  Floats targets(count * (2 + kSteps));
  Doubles losses;
  Doubles slopes;
  for (Index s = 0; s < count; ++s) {
    const Index used = sequences[s].first;
    const std::vector<Index>& labels = sequences[s].second;
    targets[s * (2 + kSteps)] = static_cast<float>(used);
    targets[s * (2 + kSteps) + 1] = static_cast<float>(labels.size());
    std::ranges::copy(labels, targets.begin() + s * (2 + kSteps) + 2);
    const Doubles logits = widened(random_floats(kSteps * kClasses, s));
    for (Index i = 0; i < kSteps * kClasses; ++i) {
      const double* step = &logits[i / kClasses * kClasses];
      log_probabilities.push_back(static_cast<float>(
          logits[i] - std::log(std::exp(step[0]) + std::exp(step[1]) + std::exp(step[2]))));
    }
    const auto loss = [&](const Doubles& v) {
      return ctc_by_paths(v, used, kClasses, blank, labels);
    };
    losses.push_back(loss(logits));
    std::ranges::copy(numeric_gradient(logits, loss), std::back_inserter(slopes));
  }
  const Ctc call{rig.put(log_probabilities),
                 rig.put(targets),
                 rig.result(count),
                 rig.result(count * kSteps * kClasses),
                 rig.result(count * Ctc::scratch_floats(kSteps)),
                 count,
                 kSteps,
                 kClasses,
                 blank};
  rig.run(call);
  rig.expect(call.losses, losses);
  rig.expect(call.gradient, slopes);
}

}  // namespace overspill::test
