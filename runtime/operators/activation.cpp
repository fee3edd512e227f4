// ReLU and leaky ReLU, on their own or after a product.
#include <cmath>

#include "kernels/trees.hpp"
#include "operators/fusable.hpp"

namespace overspill {
namespace operators {

using std::uint8_t;

std::optional<SlotId> add_mask(Tape& tape, Index rows, Index columns) {
  if (!tape.is_training()) return std::nullopt;
  return tape.tiled_indices(kernels::ceil_div(rows, kernels::kMaskRows) * columns, 1);
}

SlotId emit_activation_gradient(Tape& tape, SlotId mask, SlotId dy, Index columns, float slope) {
  const SlotId dx = tape.like(dy);
  const Index rows = tape.elements(dy) / columns;
  tape.emit(
      {.name = "relu gradient", .reads = {mask, dy}, .writes = {dx}, .run = [=](const Binding& b) {
         b.launch(kernels::RectifyGradient{b.as<uint8_t>(mask), b[dy], b[dx], b.samples * rows,
                                           columns, slope});
       }});
  return dx;
}

Forward Rectifier::operator()(Tape& tape, const Operands& in) const {
  const SlotId y = tape.like(in[0]);
  const Index rows = tape.elements(y) / columns;
  const std::optional<SlotId> mask = add_mask(tape, rows, columns);
  tape.emit({.name = "relu",
             .reads = in,
             .writes = present({y, mask}),
             .run = [=, *this](const Binding& b) {
               b.launch(kernels::Rectify{b[in[0]], nullptr, b[y], address_or_null<uint8_t>(b, mask),
                                         b.samples * rows, columns, slope});
             }});
  return {y, [=, *this](Tape& back, SlotId dy) {
            back.add_gradient(in[0],
                              emit_activation_gradient(back, mask.value(), dy, columns, slope));
          }};
}

Epilogue::Epilogue(Tape& tape, graph::Node& node, SlotId y, Index columns,
                   std::optional<SlotId> bias, float slope)
    : y_(y), rows_(tape.elements(y) / columns), columns_(columns), bias_(bias), slope_(slope) {
  if (bias && tape.is_tiled(*bias)) rows_per_bias_ = tape.elements(y) / tape.elements(*bias);
  if (slope != kNoActivation) mask_ = add_mask(tape, rows_, columns);
  if (bias) node.reads.push_back(*bias);
  node.writes = present({y, mask_});
}

void Epilogue::run(const Binding& b) const {
  const Index all = b.samples * rows_;
  if (slope_ != kNoActivation) {
    b.launch(kernels::Rectify{b[y_], address_or_null(b, bias_), b[y_],
                              address_or_null<uint8_t>(b, mask_), all, columns_, slope_});
  } else if (bias_) {
    b.launch(kernels::AddBias{b[*bias_], b[y_], all, rows_per_bias_ > 0 ? rows_per_bias_ : all,
                              columns_});
  }
}

SlotId Epilogue::backward(Tape& tape, SlotId dy) const {
  if (mask_) dy = emit_activation_gradient(tape, *mask_, dy, columns_, slope_);
  if (!bias_) return dy;
  const auto workspace = [*this](Index samples) {
    if (rows_per_bias_ > 0)
      return kernels::groups_workspace_bytes(samples * rows_ * columns_, rows_per_bias_);
    return kernels::tree_floats(samples * rows_, columns_) * kernels::kFloatBytes;
  };
  emit_gradient(
      tape, *bias_, {.name = "bias gradient", .reads = {dy}, .workspace = workspace},
      [dy, *this](const Binding& b, float* result) {
        const Index all = b.samples * rows_;
        if (rows_per_bias_ > 0) {
          return kernels::sum_groups(
              b.launcher, {b[dy], result, all, rows_per_bias_, columns_, 1.0F, false}, b.scratch());
        }
        kernels::sum_all_rows(b.launcher, {b[dy], result, all, all, columns_, 1.0F, b.accumulate()},
                              b.scratch());
      });
  return dy;
}

}  // namespace operators

Tensor relu(const Tensor& x) { return leaky_relu(x, 0); }

Tensor leaky_relu(const Tensor& x, double slope) {
  const operators::Operand operand("relu", x);
  operand.require(slope >= 0 && std::isfinite(slope), "needs a slope of 0 or more");
  const graph::TensorType& type = operand.type();
  const graph::Index columns = type.channels_innermost() ? type.channels() : type.shape.back();
  return graph::Access::apply({x}, type, operators::Rectifier{columns, static_cast<float>(slope)});
}

}  // namespace overspill
