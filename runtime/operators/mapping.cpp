// Element-wise maths with broadcasting, and functions of whole rows.
#include "operators/general.hpp"

namespace overspill::operators {
namespace {

using kernels::Curve;
using kernels::Pairing;

/// The curve is in the name because the time of a task is looked up by that.
std::string curve_name(Curve curve) {
  return "function " + std::to_string(static_cast<int>(curve));
}

SlotId emit_function(Tape& tape, const kernels::Function& function, SlotId x,
                     std::optional<SlotId> dy = std::nullopt) {
  const SlotId y = tape.like(x);
  tape.emit({.name = curve_name(function.curve) + (dy ? " gradient" : ""),
             .reads = present({x, dy}),
             .writes = {y},
             .run = [=, count = tape.elements(x), copies = tape.copies(x)](const Binding& b) {
               b.launch(kernels::Apply{function, b[x], address_or_null(b, dy), b[y],
                                       copies(b.samples) * count});
             }});
  return y;
}

SlotId emit_combination(Tape& tape, const Combination& pair, SlotId first, SlotId second) {
  const Index count = graph::element_count(pair.sizes);
  const SlotId y = tape.like(tape.is_tiled(first) ? first : second, count);
  const auto sample_stride = [&](SlotId slot) {
    return tape.is_tiled(slot) ? tape.elements(slot) : 0;
  };
  std::vector<kernels::Stride> axes{{1, sample_stride(first), sample_stride(second)}};
  for (std::size_t i = 0; i < pair.sizes.size(); ++i)
    axes.push_back({pair.sizes[i], pair.first_strides[i], pair.second_strides[i]});
  tape.emit({.name = "element-wise",
             .reads = {first, second},
             .writes = {y},
             .run = [=, function = pair.function, copies = tape.copies(y)](const Binding& b) {
               std::vector<kernels::Stride> all = axes;
               all.front().size = copies(b.samples);
               b.launch(kernels::Combine{function, b[first], b[second], b[y], kernels::Walk(all)});
             }});
  return y;
}

}  // namespace

Forward Mapping::operator()(Tape& tape, const Operands& in) const {
  const SlotId x = in[0];
  const SlotId y = emit_function(tape, function, x);
  if (!passes_gradient) return {y, {}};
  return {y, [x, f = function](Tape& back, SlotId dy) {
            if (f.curve != Curve::affine)
              return back.add_gradient(x, emit_function(back, f, x, dy));
            back.add_gradient(x, f.a == 1 ? dy : emit_function(back, {Curve::affine, f.a}, dy));
          }};
}

Forward Combination::operator()(Tape& tape, const Operands& in) const {
  const SlotId y = emit_combination(tape, *this, in[0], in[1]);
  if (function == Pairing::greater || function == Pairing::equal) return {y, {}};
  return {y, [=, *this](Tape& back, SlotId dy) {
            Shape dense(sizes.size(), 1);
            for (std::size_t i = sizes.size(); i-- > 1;) dense[i - 1] = dense[i] * sizes[i];
            for (const bool second : {false, true}) {
              const SlotId own = in[second ? 1 : 0];
              if (!back.wants_gradient(own) || (second && function == Pairing::keep)) continue;
              SlotId term = dy;
              if (function == Pairing::multiply || function == Pairing::keep) {
                term = emit_combination(
                    back, {function, sizes, dense, second ? first_strides : second_strides}, dy,
                    in[second ? 0 : 1]);
              }
              term = emit_unbroadcast(back, term, sizes, second ? second_strides : first_strides,
                                      !back.is_tiled(own));
              if (second && function == Pairing::subtract)
                term = emit_function(back, {Curve::affine, -1}, term);
              back.add_gradient(own, term);
            }
          }};
}

Forward RowNormalization::operator()(Tape& tape, const Operands& in) const {
  const SlotId y = tape.like(in[0]);
  const Index rows = tape.elements(y) / columns;
  const auto copies = tape.copies(y);
  std::optional<SlotId> scales;
  if (kind == kernels::RowNorm::standardize) scales = tape.like(y, rows);
  const std::string name = scales ? "layer_norm" : "softmax";
  tape.emit({.name = name,
             .reads = in,
             .writes = present({y, scales}),
             .run = [=, *this](const Binding& b) {
               b.launch(kernels::NormalizeRows{kind, b[in[0]], b[y], address_or_null(b, scales),
                                               copies(b.samples) * rows, columns, epsilon});
             }});
  return {
      y, [=, *this](Tape& back, SlotId dy) {
        emit_gradient(
            back, in[0], {.name = name + " gradient", .reads = present({y, scales, dy})},
            [=, *this](const Binding& b, float* dx) {
              b.launch(kernels::NormalizeRowsGradient{kind, b[y], address_or_null(b, scales), b[dy],
                                                      dx, copies(b.samples) * rows, columns});
            });
      }};
}

}  // namespace overspill::operators
