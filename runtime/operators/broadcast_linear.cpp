#include <array>

#include "operators/fusable.hpp"

namespace overspill::operators {
namespace {

/// By whether it is per cloud.
template <class T>
using Both = std::array<T, 2>;

/// Copies each part's columns between the layer's weight and the weight of its own kind.
void move_columns(const Binding& b, const BroadcastLinear& linear, Both<Index> widths, float* whole,
                  Both<float*> split, bool to_whole) {
  const Index rows = linear.layer.outputs();
  for (const BroadcastLinear::Part& part : linear.parts) {
    float*& own = split[part.per_cloud ? 1 : 0];
    const Index width = widths[part.per_cloud ? 1 : 0];
    b.launch(
        to_whole
            ? kernels::CopyColumns{own, width, whole, linear.layer.inputs, rows, part.channels}
            : kernels::CopyColumns{whole, linear.layer.inputs, own, width, rows, part.channels});
    own += part.channels;
    whole += part.channels;
  }
}

}  // namespace

Forward BroadcastLinear::operator()(Tape& tape, const Operands& in) const {
  Both<Index> widths{};
  Both<Operands> inputs;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    widths[parts[i].per_cloud ? 1 : 0] += parts[i].channels;
    inputs[parts[i].per_cloud ? 1 : 0].push_back(in[i]);
  }
  const SlotId whole = tape.parameter(layer.weights.weight);
  std::optional<SlotId> bias;
  if (layer.weights.bias) bias = tape.parameter(*layer.weights.bias);
  const Operands split{tape.shared(layer.outputs() * widths[0]),
                       tape.shared(layer.outputs() * widths[1])};
  tape.emit({.name = "split weight",
             .reads = {whole},
             .writes = split,
             .run = [=, *this](const Binding& b) {
               move_columns(b, *this, widths, b[whole], {b[split[0]], b[split[1]]}, false);
             }});
  tape.chain({whole}, split, [=, *this](Tape& back) {
    const Operands terms{back.gradient(split[0]).value(), back.gradient(split[1]).value()};
    emit_gradient(back, whole, {.name = "split weight gradient", .reads = terms},
                  [=, *this](const Binding& b, float* dw) {
                    move_columns(b, *this, widths, dw, {b[terms[0]], b[terms[1]]}, true);
                  });
  });

  const auto product = [&](std::size_t kind, Index rows, std::optional<SlotId> shift) {
    const Operands& own = inputs[kind];
    const SlotId x = own.size() == 1 ? own[0] : tape.chain(own, Concat{rows}(tape, own));
    return tape.chain(present({x, split[kind], shift}),
                      emit_product(tape, x, split[kind], shift, widths[kind], kNoActivation));
  };
  return {product(0, layer.rows, product(1, clouds, bias))};
}

}  // namespace overspill::operators
