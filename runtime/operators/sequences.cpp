// Recurrent layers and the CTC loss, each of which runs through all of time in one task.
#include "operators/general.hpp"

namespace overspill::operators {
namespace {

using kernels::CellShape;
using kernels::MatMul;

/// A Recurrence on a tape. What it keeps for itself lies in the order of its turns, with all of a
/// tile's sequences together, so that each turn is one matrix product.
class Unrolled {
 public:
  Unrolled(Tape& tape, const Recurrence& layer, Operands in)
      : layer_(layer),
        in_(std::move(in)),
        gates_((layer.is_lstm ? 4 : 3) * layer.width),
        units_(layer.sequences * layer.width),
        y_(tape.tiled((layer.steps + (layer.is_lstm ? 1 : 0)) * units_)),
        hidden_(tape.tiled((layer.steps + 1) * units_)),
        memory_(layer.is_lstm ? tape.like(hidden_) : hidden_),
        saved_(tape.tiled(layer.steps * CellShape::kSaved * units_)) {}

  SlotId emit_forward(Tape& tape) const {
    graph::Node node = product_node("", in_);
    node.writes = {y_, hidden_, saved_};
    if (layer_.is_lstm) node.writes.push_back(memory_);
    node.workspace = [*this](Index samples) {
      return kProductBytes + samples * layer_.sequences * gates_ * kernels::kFloatBytes;
    };
    node.run = [*this](const Binding& b) { run_forward(b); };
    tape.emit(std::move(node));
    return y_;
  }

  void emit_backward(Tape& tape, SlotId dy) const {
    Gradients d{dy, tape.like(in_[0]), tape.like(in_[0]), tape.tiled(units_)};
    if (layer_.is_lstm) d.cell = tape.tiled(units_);
    graph::Node node = product_node(" gradient", {dy, saved_, memory_, in_[1]});
    node.writes = present({d.from_input, d.from_hidden, d.hidden, d.cell});
    node.workspace = [](Index) { return kProductBytes; };
    node.run = [d, *this](const Binding& b) { run_backward(b, d); };
    tape.emit(std::move(node));
    tape.add_gradient(in_[0], d.from_input);
    tape.add_gradient(in_[3], d.hidden);
    if (d.cell) tape.add_gradient(in_[4], *d.cell);

    const Index rows = layer_.sequences * layer_.steps;
    node = product_node(" weight gradient", {d.from_hidden, hidden_});
    node.workspace = [=, *this](Index samples) {
      return MatMul::workspace_bytes(gates_, layer_.width, samples * rows);
    };
    emit_gradient(tape, in_[1], node, [=, *this](const Binding& b, float* dw) {
      b.launch(MatMul{b[d.from_hidden], true, b[hidden_], false, dw, gates_, layer_.width,
                      b.samples * rows, b.accumulate(), b.workspace});
    });
    if (tape.wants_gradient(in_[2]))
      tape.add_gradient(in_[2],
                        emit_unbroadcast(tape, d.from_hidden, {rows, gates_}, {0, 1}, true));
  }

 private:
  static constexpr Index kProductBytes = MatMul::kLeastWorkspace;

  struct Gradients {
    SlotId y;
    SlotId from_input;
    SlotId from_hidden;
    SlotId hidden;
    std::optional<SlotId> cell;
  };

  [[nodiscard]] graph::Node product_node(const char* suffix, Operands reads) const {
    return {.name = std::string(layer_.is_lstm ? "lstm" : "gru") + suffix,
            .reads = std::move(reads),
            .flops_per_sample =
                2.0 * static_cast<double>(layer_.steps * units_) * static_cast<double>(gates_)};
  }
  [[nodiscard]] CellShape tile(const Binding& b) const {
    return {layer_.is_lstm, b.samples * layer_.sequences, layer_.width, layer_.steps * gates_,
            (layer_.steps + (layer_.is_lstm ? 1 : 0)) * layer_.width};
  }
  [[nodiscard]] Index time_of(Index turn) const {
    return layer_.reversed ? layer_.steps - 1 - turn : turn;
  }

  void run_forward(const Binding& b) const {
    const CellShape s = tile(b);
    const Index w = s.width;
    const Index all = s.sequences * w;
    float* from_hidden = b.scratch() + kProductBytes / kernels::kFloatBytes;
    b.launch(kernels::CopyColumns{b[in_[3]], w, b[hidden_], w, s.sequences, w});
    if (s.is_lstm) b.launch(kernels::CopyColumns{b[in_[4]], w, b[memory_], w, s.sequences, w});
    for (Index turn = 0; turn < layer_.steps; ++turn) {
      float* hidden = b[hidden_] + turn * all;
      float* memory = b[memory_] + turn * all;
      b.launch(MatMul{hidden,
                      false,
                      b[in_[1]],
                      true,
                      from_hidden,
                      s.sequences,
                      gates_,
                      w,
                      false,
                      {b.workspace.data, kProductBytes}});
      b.launch(kernels::RecurrentCell{
          s, b[in_[0]] + time_of(turn) * gates_, from_hidden, b[in_[2]], memory, memory + all,
          hidden + all, b[saved_] + turn * CellShape::kSaved * all, b[y_] + time_of(turn) * w});
    }
    if (!s.is_lstm) return;
    b.launch(kernels::CopyColumns{b[memory_] + layer_.steps * all, w, b[y_] + layer_.steps * w,
                                  s.output_stride, s.sequences, w});
  }

  void run_backward(const Binding& b, const Gradients& d) const {
    const CellShape s = tile(b);
    const Index w = s.width;
    const Index all = s.sequences * w;
    b.launch(kernels::Fill{b[d.hidden], all, 0});
    if (d.cell)
      b.launch(kernels::CopyColumns{b[d.y] + layer_.steps * w, s.output_stride, b[*d.cell], w,
                                    s.sequences, w});
    for (Index turn = layer_.steps; turn-- > 0;) {
      float* d_gates = b[d.from_hidden] + turn * s.sequences * gates_;
      b.launch(kernels::RecurrentCellGradient{s, b[saved_] + turn * CellShape::kSaved * all,
                                              b[memory_] + turn * all, b[d.y] + time_of(turn) * w,
                                              b[d.hidden], address_or_null(b, d.cell),
                                              b[d.from_input] + time_of(turn) * gates_, d_gates});
      b.launch(MatMul{d_gates, false, b[in_[1]], false, b[d.hidden], s.sequences, w, gates_, true,
                      b.workspace});
    }
  }

  Recurrence layer_;
  Operands in_;
  Index gates_;
  Index units_;  ///< Of one sample.
  SlotId y_;
  SlotId hidden_;  ///< Before each turn and after the last, as is the next.
  SlotId memory_;  ///< An LSTM's cell states, or else the hidden ones.
  SlotId saved_;
};

}  // namespace

Forward Recurrence::operator()(Tape& tape, const Operands& in) const {
  const Unrolled unrolled(tape, *this, in);
  return {unrolled.emit_forward(tape),
          [=](Tape& back, SlotId dy) { unrolled.emit_backward(back, dy); }};
}

Forward CtcLoss::operator()(Tape& tape, const Operands& in) const {
  const SlotId loss = tape.tiled(1);
  const SlotId slopes = tape.like(in[0]);
  const Index count = tape.elements(slopes);
  tape.emit({.name = "ctc",
             .reads = in,
             .writes = {loss, slopes},
             .workspace =
                 [*this](Index samples) {
                   return samples * kernels::Ctc::scratch_floats(steps) * kernels::kFloatBytes;
                 },
             .run =
                 [=, *this](const Binding& b) {
                   b.launch(kernels::Ctc{b[in[0]], b[in[1]], b[loss], b[slopes], b.scratch(),
                                         b.samples, steps, classes, blank});
                 }});
  return {loss, [=](Tape& back, SlotId dy) {
            emit_gradient(
                back, in[0], {.name = "ctc gradient", .reads = {slopes, dy}},
                [=](const Binding& b, float* dx) {
                  b.launch(kernels::Combine{kernels::Pairing::multiply, b[slopes], b[dy], dx,
                                            kernels::Walk({{b.samples, count, 1}, {count, 1, 0}})});
                });
          }};
}

}  // namespace overspill::operators
