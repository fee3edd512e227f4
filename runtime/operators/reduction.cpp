// Reductions over one axis, and the repetition that is their gradient.
#include "operators/common.hpp"

namespace overspill {
namespace {

using namespace operators;

/// One sample's memory as [groups, group, columns], of which the middle axis comes or goes.
struct Axis {
  Index groups = 1;
  Index group = 1;
  Index columns = 1;

  [[nodiscard]] kernels::SumRows sum(const Binding& b, SlotId x, float* y, float scale) const {
    return {b[x], y, b.samples * groups * group, group, columns, scale, false};
  }
  [[nodiscard]] kernels::RepeatRows repeat(const Binding& b, SlotId x, float* y,
                                           float scale) const {
    return {b[x], y, b.samples * groups * group, group, columns, scale};
  }
};

struct Reduction {
  Axis axis;
  TensorType result;
};

Reduction reduce(const char* operation, const Tensor& x, int axis) {
  const Operand operand(operation, x);
  const TensorType& type = operand.type();
  const auto rank = static_cast<int>(type.shape.size());
  operand.require(rank > 2 && axis > 0 && axis < rank,
                  "cannot remove axis " + std::to_string(axis) +
                      ": the batch's and at least one other must remain");
  const auto place = [&](int which) {
    return type.layout == Layout::channels_last && which == 1 ? rank : which;
  };
  Reduction reduction{{.group = type.shape[axis]}, type};
  for (int other = 0; other < rank; ++other) {
    if (other == axis) continue;
    (place(other) < place(axis) ? reduction.axis.groups : reduction.axis.columns) *=
        type.shape[other];
  }
  reduction.result.shape.erase(reduction.result.shape.begin() + axis);
  if (axis == 1) reduction.result.layout = Layout::contiguous;
  return reduction;
}

}  // namespace

Tensor max_over(const Tensor& x, int axis) {
  const Reduction reduction = reduce("max_over", x, axis);
  const Axis a = reduction.axis;
  return Access::apply({x}, reduction.result, [=](Tape& tape, const Operands& in) -> Forward {
    const SlotId y = tape.tiled(a.groups * a.columns);
    const SlotId winner = tape.tiled_indices(a.groups * a.columns, sizeof(std::int32_t));
    tape.emit({.name = "max", .reads = in, .writes = {y, winner}, .run = [=](const Binding& b) {
                 b.launch(kernels::MaxRows{b[in[0]], b[y], b.as<std::int32_t>(winner),
                                           b.samples * a.groups, a.group, a.columns});
               }});
    return {y, [=](Tape& back, SlotId dy) {
              emit_gradient(
                  back, in[0], {.name = "max gradient", .reads = {dy, winner}},
                  [=](const Binding& b, float* dx) {
                    b.launch(kernels::MaxRowsGradient{b[dy], b.as<std::int32_t>(winner), dx,
                                                      b.samples * a.groups, a.group, a.columns});
                  });
            }};
  });
}

Tensor mean_over(const Tensor& x, int axis) {
  const Reduction reduction = reduce("mean_over", x, axis);
  const Axis a = reduction.axis;
  const float scale = 1.0F / static_cast<float>(a.group);
  return Access::apply({x}, reduction.result, [=](Tape& tape, const Operands& in) -> Forward {
    const SlotId y = tape.tiled(a.groups * a.columns);
    tape.emit({.name = "mean", .reads = in, .writes = {y}, .run = [=](const Binding& b) {
                 b.launch(a.sum(b, in[0], b[y], scale));
               }});
    return {y, [=](Tape& back, SlotId dy) {
              emit_gradient(
                  back, in[0], {.name = "mean gradient", .reads = {dy}},
                  [=](const Binding& b, float* dx) { b.launch(a.repeat(b, dy, dx, scale)); });
            }};
  });
}

Tensor repeat_per_point(const Tensor& x, std::int64_t points) {
  TensorType type = Operand("repeat_per_point", x).channels_last(2);
  const Axis a{type.shape[0], points, type.channels()};
  type.shape.push_back(points);
  return Access::apply({x}, type, [=](Tape& tape, const Operands& in) -> Forward {
    const SlotId y = tape.tiled(type.elements());
    tape.emit({.name = "repeat", .reads = in, .writes = {y}, .run = [=](const Binding& b) {
                 b.launch(a.repeat(b, in[0], b[y], 1));
               }});
    return {y, [=](Tape& back, SlotId dy) {
              emit_gradient(back, in[0], {.name = "repeat gradient", .reads = {dy}},
                            [=](const Binding& b, float* dx) { b.launch(a.sum(b, dy, dx, 1)); });
            }};
  });
}

}  // namespace overspill
