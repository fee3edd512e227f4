// Operators that only rearrange elements.
#include <algorithm>
#include <stdexcept>

#include "operators/fusable.hpp"

namespace overspill {
namespace {

using namespace operators;

/// The same bytes under another shape.
Tensor view(const Tensor& x, TensorType type) {
  return Access::apply({x}, std::move(type), [](Tape&, const Operands& in) {
    return Forward{in[0], {}};
  });
}

/// The columns of a concatenation that one operand fills.
struct Band {
  SlotId slot;
  Index first;
  Index columns;
};

}  // namespace

Forward Concat::operator()(Tape& tape, const Operands& in) const {
  std::vector<Band> bands;
  Index width = 0;
  for (const SlotId slot : in) {
    bands.push_back({slot, width, tape.elements(slot) / rows});
    width += bands.back().columns;
  }
  const SlotId y = tape.tiled(rows * width);
  const auto join = [=, *this](const Binding& b) {
    for (const Band& band : bands) {
      b.launch(kernels::CopyColumns{b[band.slot], band.columns, b[y] + band.first, width,
                                    b.samples * rows, band.columns});
    }
  };
  tape.emit({.name = "concat", .reads = in, .writes = {y}, .run = join});
  return {y, [=, *this](Tape& back, SlotId dy) {
            for (const Band& band : bands) {
              emit_gradient(
                  back, band.slot, {.name = "concat gradient", .reads = {dy}},
                  [=, *this](const Binding& b, float* dx) {
                    b.launch(kernels::CopyColumns{b[dy] + band.first, width, dx, band.columns,
                                                  b.samples * rows, band.columns});
                  });
            }
          }};
}

Tensor channels_first(const Tensor& x) {
  const Operand operand("channels_first", x);
  Shape shape = operand.type().shape;
  operand.require(operand.type().layout == Layout::contiguous || shape.size() == 2,
                  "finds the channels on axis 1 already");
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return view(x, {shape, Layout::channels_last});
}

Tensor fold_frames(const Tensor& x) {
  const Operand operand("fold_frames", x);
  Shape shape = operand.type().shape;
  operand.require(shape.size() > 2 && operand.type().layout == Layout::contiguous,
                  "needs [B, T, ...], before channels_first");
  shape[1] *= shape[0];
  shape.erase(shape.begin());
  return view(x, {shape});
}

Tensor unfold_frames(const Tensor& x) {
  const TensorType type = Operand("unfold_frames", x).channels_last(2);
  return view(x, {{1, type.shape[0], type.channels()}});
}

Tensor flatten(const Tensor& x) {
  const TensorType type = Operand("flatten", x).type();
  const Index matrices = type.shape[0];
  const Index channels = type.channels();
  const Index positions = type.rows() / matrices;
  const TensorType flat{{matrices, channels * positions}};
  if (type.layout == Layout::contiguous || positions == 1) return view(x, flat);
  return Access::apply({x}, flat, [=](Tape& tape, const Operands& in) -> Forward {
    const SlotId y = tape.like(in[0]);
    tape.emit(
        {.name = "flatten", .reads = in, .writes = {y}, .run = [=](const Binding& b) {
           b.launch(kernels::Transpose{b[in[0]], b[y], b.samples * matrices, positions, channels});
         }});
    return {
        y, [=](Tape& back, SlotId dy) {
          emit_gradient(
              back, in[0], {.name = "flatten gradient", .reads = {dy}},
              [=](const Binding& b, float* dx) {
                b.launch(kernels::Transpose{b[dy], dx, b.samples * matrices, channels, positions});
              });
        }};
  });
}

Tensor concat(const std::vector<Tensor>& parts) {
  if (parts.empty()) throw std::invalid_argument("concat needs at least one tensor");
  if (parts.size() == 1) return parts.front();
  const TensorType first = Operand("concat", parts.front()).channels_last();

  Index width = 0;
  for (const Tensor& part : parts) {
    const Operand operand("concat", part);
    const TensorType type = operand.channels_last();
    operand.require(type.with_channels(first.channels()).shape == first.shape,
                    "cannot join it to " + first.describe() + ": only axis 1 may differ");

    width += type.channels();
  }
  return Access::apply(parts, first.with_channels(width), Concat{first.rows()});
}

}  // namespace overspill
