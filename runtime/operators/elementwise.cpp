#include "operators/fusable.hpp"

namespace overspill {

using namespace operators;

SlotId graph::emit_sum(Tape& tape, SlotId a, SlotId b) {
  const SlotId sum = tape.like(a);
  const Index count = tape.elements(a);
  const bool tiled = tape.is_tiled(a);
  tape.emit({.name = "add", .reads = {a, b}, .writes = {sum}, .run = [=](const Binding& at) {
               at.launch(kernels::Add{at[a], at[b], at[sum], tiled ? at.samples * count : count});
             }});
  return sum;
}

Forward Sum::operator()(Tape& tape, const Operands& in) const {
  return {graph::emit_sum(tape, in[0], in[1]), [in](Tape& back, SlotId dy) {
            for (const SlotId operand : in) back.add_gradient(operand, dy);
          }};
}

Tensor add(const Tensor& a, const Tensor& b) {
  const Operand left("add", a);
  const Operand right("add", b);
  left.require(left.type().shape == right.type().shape,
               "cannot take " + right.type().describe() + " as well: the shapes differ");
  left.require(left.type().channels_innermost() == right.type().channels_innermost(),
               "needs both operands to have the same layout in memory");
  return Access::apply({a, b}, left.type(), Sum{});
}

Tensor dropout(const Tensor& x, double probability) {
  const Operand operand("dropout", x);
  const auto chance = static_cast<float>(probability);
  operand.require(chance >= 0 && chance < 1, "needs a probability of at least 0 and below 1");
  const TensorType& type = operand.type();
  const bool by_channel = type.layout == Layout::channels_last;
  const Index columns = by_channel ? type.channels() : type.elements();
  const Index rows = type.elements() / columns;
  const Index column_stride = by_channel ? rows / type.shape[0] : 1;
  return Access::apply({x}, type, [=](Tape& tape, const Operands& in) -> Forward {
    if (!tape.is_training() || chance == 0) return {in[0], {}};
    const auto mask = [=, id = tape.operator_id()](const Binding& b, SlotId from, float* to) {
      const auto key = kernels::derive_key(kernels::derive_key(b.step.seed, b.step.number), id);
      b.launch(kernels::Dropout{b[from], to, b.samples * rows, columns, rows, column_stride,
                                b.first_sample, key, chance});
    };
    const SlotId y = tape.like(in[0]);
    tape.emit({.name = "dropout", .reads = in, .writes = {y}, .run = [=](const Binding& b) {
                 mask(b, in[0], b[y]);
               }});
    return {y, [=](Tape& back, SlotId dy) {
              emit_gradient(back, in[0], {.name = "dropout gradient", .reads = {dy}},
                            [=](const Binding& b, float* dx) { mask(b, dy, dx); });
            }};
  });
}

}  // namespace overspill
