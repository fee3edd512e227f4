// One direction of one GRU or LSTM layer, through all of time in one task. Its inputs are the
// input's share of the gates, [sequences, steps, gates]; the hidden weight and bias; the first
// hidden state; and an LSTM's first cell state. Its result is [sequences, steps, width], with an
// LSTM's last cell state as one more step.
//
// Its other outputs are for the gradient: the hidden states, what each cell saved, and an LSTM's
// cell states. They lie in the order of the turns, with all of a tile's sequences together, so that
// each turn is one matrix product.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

using kernels::CellShape;
using kernels::MatMul;

constexpr Index kProductBytes = MatMul::kLeastWorkspace;

struct Recurrence {
  explicit Recurrence(const NodeView& n, Index samples = 1)
      : is_lstm(n.choice("cell", {"gru", "lstm"}) == 1),
        reversed(n.flag("reversed")),
        sequences(samples * n.size("sequences")),
        steps(n.size("steps")),
        width(n.size("width")) {}

  [[nodiscard]] Index time_of(Index turn) const { return reversed ? steps - 1 - turn : turn; }
  [[nodiscard]] CellShape cells() const {
    return {is_lstm, sequences, width, steps * gates, output_steps * width};
  }

  bool is_lstm;
  bool reversed;
  Index sequences;
  Index steps;
  Index width;
  Index gates = (is_lstm ? 4 : 3) * width;
  Index output_steps = steps + (is_lstm ? 1 : 0);
  Index units = sequences * width;
};

Types infer_recurrent(const NodeView& n) {
  const Recurrence r(n);
  n.require(r.width % 4 == 0, "needs a width that is a multiple of 4");
  n.expect(0, kSampleFloats, {r.sequences, r.steps, r.gates});
  n.expect(1, kWeights, {r.gates, r.width});
  n.expect(2, kWeights, {r.gates});
  for (std::size_t state = 3; state < (r.is_lstm ? 5 : 4); ++state)
    n.expect(state, kSampleFloats, {r.units});
  Types types{{{r.sequences, r.output_steps, r.width}},
              {{r.steps + 1, r.units}},
              {{r.steps, CellShape::kSaved, r.units}}};
  if (r.is_lstm) types.push_back(types[1]);
  return types;
}

Cost recurrent_cost(const NodeView& n) {
  const Recurrence r(n);
  return {2.0 * static_cast<double>(r.steps * r.units) * static_cast<double>(r.gates)};
}

Index recurrent_workspace(const NodeView& n, Index samples) {
  const Recurrence r(n, samples);
  return kProductBytes + (n.node.op == "recurrent" ? r.sequences * r.gates * kFloatBytes : 0);
}

void run_recurrent(const Launch& k) {
  const Recurrence r(k, k.samples);
  const Index w = r.width;
  const kernels::Workspace room{k.workspace.data, kProductBytes};
  float* from_hidden = k.scratch() + kProductBytes / kFloatBytes;
  float* hidden = k.y(1);
  float* memory = k.y(r.is_lstm ? 3 : 1);
  k(kernels::CopyColumns{k.x(3), w, hidden, w, r.sequences, w});
  if (r.is_lstm) k(kernels::CopyColumns{k.x(4), w, memory, w, r.sequences, w});
  for (Index turn = 0; turn < r.steps; ++turn, hidden += r.units, memory += r.units) {
    k(MatMul{hidden, false, k.x(1), true, from_hidden, r.sequences, r.gates, w, false, room});
    k(kernels::RecurrentCell{r.cells(), k.x(0) + r.time_of(turn) * r.gates, from_hidden, k.x(2),
                             memory, memory + r.units, hidden + r.units,
                             k.y(2) + turn * CellShape::kSaved * r.units,
                             k.y() + r.time_of(turn) * w});
  }
  if (r.is_lstm)
    k(kernels::CopyColumns{memory, w, k.y() + r.steps * w, r.output_steps * w, r.sequences, w});
}

void recurrent_gradient(const NodeView& n, Backward& back) {
  const Recurrence r(n);
  // By the gates from the input, by those from the hidden state, and by the first states.
  Types types{n.type(0), n.type(0), {{r.units}}};
  if (r.is_lstm) types.push_back(types[2]);
  const Values d = back.add_all(
      "recurrent_gradient", {back.gradient(n.out()), n.out(2), n.out(r.is_lstm ? 3 : 1), n.in(1)},
      n.node.attributes, types);
  back.add_gradient(n.in(0), d[0]);
  back.add_gradient(n.in(3), d[2]);
  if (r.is_lstm) back.add_gradient(n.in(4), d[3]);
  back.emit(n.in(1), "linear_weight_gradient", {d[1], n.out(1)},
            {{"inputs", r.width}, {"outputs", r.gates}});
  if (back.wants_gradient(n.in(2)))
    back.add_gradient(n.in(2), add_unbroadcast(back, d[1], {r.sequences * r.steps, r.gates}, {0, 1},
                                               Scope::batch));
}

void run_recurrent_gradient(const Launch& k) {
  const Recurrence r(k, k.samples);
  const Index w = r.width;
  k(kernels::Fill{k.y(2), r.units, 0});
  if (r.is_lstm)
    k(kernels::CopyColumns{k.x(0) + r.steps * w, r.output_steps * w, k.y(3), w, r.sequences, w});
  for (Index turn = r.steps; turn-- > 0;) {
    float* d_gates = k.y(1) + turn * r.sequences * r.gates;
    k(kernels::RecurrentCellGradient{r.cells(), k.x(1) + turn * CellShape::kSaved * r.units,
                                     k.x(2) + turn * r.units, k.x(0) + r.time_of(turn) * w, k.y(2),
                                     k.y(3), k.y(0) + r.time_of(turn) * r.gates, d_gates});
    k(MatMul{d_gates, false, k.x(3), false, k.y(2), r.sequences, w, r.gates, true, k.workspace});
  }
}

}  // namespace

Operators recurrent_ops() {
  return {{"recurrent", infer_recurrent, recurrent_gradient, run_recurrent, recurrent_workspace,
           recurrent_cost},
          {"recurrent_gradient", run_recurrent_gradient, recurrent_workspace, recurrent_cost}};
}

}  // namespace overspill::ops
