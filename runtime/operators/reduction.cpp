// Reductions over one axis, and the repetition that is their gradient.
#include "kernels/trees.hpp"
#include "operators/fusable.hpp"

namespace overspill {
namespace {

using namespace operators;

std::function<Index(Index)> workspace_for(const Axis& a) {
  return [a](Index samples) {
    return kernels::groups_workspace_bytes(samples * a.groups * a.group * a.columns, a.group);
  };
}

SlotId emit_repeats(Tape& tape, const char* name, SlotId x, const Axis& a, float scale) {
  const SlotId y = tape.tiled(a.groups * a.group * a.columns);
  tape.emit({.name = name, .reads = {x}, .writes = {y}, .run = [=](const Binding& b) {
               b.launch(kernels::RepeatRows{b[x], b[y], b.samples * a.groups * a.group, a.group,
                                            a.columns, scale});
             }});
  return y;
}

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

SlotId operators::emit_group_sums(Tape& tape, const char* name, SlotId x, const Axis& a,
                                  float scale) {
  const SlotId y = tape.like(x, a.groups * a.columns);
  const auto copies = tape.copies(x);
  tape.emit({.name = name,
             .reads = {x},
             .writes = {y},
             .workspace = [=](Index samples) { return workspace_for(a)(copies(samples)); },
             .run =
                 [=](const Binding& b) {
                   kernels::sum_groups(b.launcher,
                                       {b[x], b[y], copies(b.samples) * a.groups * a.group, a.group,
                                        a.columns, scale, false},
                                       b.scratch());
                 }});
  return y;
}

Picked MaxOver::add_results(Tape& tape) const {
  const Index elements = axis.groups * axis.columns;
  return {tape.tiled(elements),
          tape.tiled_indices(
              elements, axis.group > kernels::Winners::kMostInByte ? sizeof(std::int32_t) : 1)};
}

kernels::Winners MaxOver::winners(const Binding& b, SlotId slot) const {
  return {b.address(slot), axis.group > kernels::Winners::kMostInByte};
}

Picked MaxOver::pick(Tape& tape, SlotId x, std::optional<SlotId> scales) const {
  const Picked picked = add_results(tape);
  tape.emit({.name = "max",
             .reads = present({x, scales}),
             .writes = {picked.values, picked.winners},
             .workspace = workspace_for(axis),
             .run = [=, *this](const Binding& b) {
               kernels::max_groups(b.launcher,
                                   {{b[x]},
                                    address_or_null(b, scales),
                                    b[picked.values],
                                    winners(b, picked.winners),
                                    b.samples * axis.groups,
                                    axis.group,
                                    axis.columns},
                                   b.scratch());
             }});
  return picked;
}

kernels::MaxRowsGradient MaxOver::gradient(const Binding& b, SlotId dy, SlotId won,
                                           float* dx) const {
  return {b[dy], winners(b, won), dx, b.samples * axis.groups, axis.group, axis.columns};
}

Forward MaxOver::operator()(Tape& tape, const Operands& in) const {
  const Picked picked = pick(tape, in[0], std::nullopt);
  return {picked.values, [=, *this](Tape& back, SlotId dy) {
            emit_gradient(back, in[0], {.name = "max gradient", .reads = {dy, picked.winners}},
                          [=, *this](const Binding& b, float* dx) {
                            b.launch(gradient(b, dy, picked.winners, dx));
                          });
          }};
}

Forward Repeat::operator()(Tape& tape, const Operands& in) const {
  return {emit_repeats(tape, "repeat", in[0], axis, 1), [=, *this](Tape& back, SlotId dy) {
            back.add_gradient(in[0], emit_group_sums(back, "repeat gradient", dy, axis, 1));
          }};
}

Tensor max_over(const Tensor& x, int axis) {
  const Reduction reduction = reduce("max_over", x, axis);
  return Access::apply({x}, reduction.result, MaxOver{reduction.axis});
}

Tensor mean_over(const Tensor& x, int axis) {
  const Reduction reduction = reduce("mean_over", x, axis);
  const Axis a = reduction.axis;
  const float scale = 1.0F / static_cast<float>(a.group);
  return Access::apply({x}, reduction.result, [=](Tape& tape, const Operands& in) -> Forward {
    return {emit_group_sums(tape, "mean", in[0], a, scale), [=](Tape& back, SlotId dy) {
              back.add_gradient(in[0], emit_repeats(back, "mean gradient", dy, a, scale));
            }};
  });
}

Tensor repeat_per_point(const Tensor& x, std::int64_t points) {
  TensorType type = Operand("repeat_per_point", x).channels_last(2);
  const Repeat repeat{{type.shape[0], points, type.channels()}};
  type.shape.push_back(points);
  return Access::apply({x}, type, repeat);
}

}  // namespace overspill
