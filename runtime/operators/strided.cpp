// Copies between a dense tensor and a view of another. Each direction is the other's gradient.
#include <algorithm>

#include "kernels/trees.hpp"
#include "operators/general.hpp"

namespace overspill::operators {
namespace {

using kernels::Stride;

/// Each axis of a view as `first`, beside the dense tensor as `second`.
std::vector<Stride> beside_dense(const View& view) {
  std::vector<Stride> axes(view.sizes.size());
  Index dense = 1;
  for (std::size_t i = axes.size(); i-- > 0; dense *= view.sizes[i])
    axes[i] = {view.sizes[i], view.strides[i], dense};
  return axes;
}

SlotId emit_gather(Tape& tape, SlotId x, const View& view, bool spread) {
  const Index count = graph::element_count(view.sizes);
  const SlotId y = spread ? tape.tiled(count) : tape.like(x, count);
  std::vector<Stride> axes = beside_dense(view);
  axes.insert(axes.begin(), {1, tape.is_tiled(x) ? tape.elements(x) : 0, count});
  tape.emit({.name = "gather",
             .reads = {x},
             .writes = {y},
             .run = [=, offset = view.offset, copies = tape.copies(y)](const Binding& b) {
               std::vector<Stride> all = axes;
               all.front().size = copies(b.samples);
               b.launch(kernels::Rearrange{b[x] + offset, b[y], kernels::Walk(all)});
             }});
  return y;
}

SlotId emit_scatter(Tape& tape, SlotId x, const View& view, Index elements, float fill) {
  std::vector<Stride> axes = beside_dense(view);
  const bool covers = tape.elements(x) == elements;
  if (covers && std::all_of(axes.begin(), axes.end(),
                            [](const Stride& axis) { return axis.first == axis.second; }))
    return x;
  for (Stride& axis : axes) std::swap(axis.first, axis.second);
  std::stable_sort(axes.begin(), axes.end(),
                   [](const Stride& a, const Stride& b) { return a.second > b.second; });
  if (axes.empty() || axes.back().second != 1) axes.emplace_back();
  axes.insert(axes.begin(), {1, tape.elements(x), elements});
  const SlotId y = tape.like(x, elements);
  tape.emit({.name = "scatter",
             .reads = {x},
             .writes = {y},
             .run = [=, offset = view.offset, copies = tape.copies(y)](const Binding& b) {
               std::vector<Stride> all = axes;
               all.front().size = copies(b.samples);
               if (!covers) b.launch(kernels::Fill{b[y], copies(b.samples) * elements, fill});
               b.launch(kernels::Rearrange{b[x], b[y] + offset, kernels::Walk(all)});
             }});
  return y;
}

}  // namespace

SlotId emit_unbroadcast(Tape& tape, SlotId x, const Shape& sizes, const Shape& strides,
                        bool shared) {
  Index kept = 1;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (strides[i] != 0) {
      kept *= sizes[i];
    } else if (sizes[i] > 1) {
      x = emit_group_sums(tape, "broadcast gradient", x,
                          {kept, sizes[i], tape.elements(x) / kept / sizes[i]}, 1);
    }
  }
  if (!shared || !tape.is_tiled(x)) return x;
  const SlotId total = tape.shared(kept);
  tape.emit({.name = "sum over samples",
             .reads = {x},
             .writes = {total},
             .workspace =
                 [=](Index samples) {
                   return kernels::tree_floats(samples, kept) * kernels::kFloatBytes;
                 },
             .run =
                 [=](const Binding& b) {
                   kernels::sum_all_rows(
                       b.launcher,
                       {b[x], b[total], b.samples, b.samples, kept, 1.0F, b.accumulate()},
                       b.scratch());
                 }});
  return total;
}

Forward Gather::operator()(Tape& tape, const Operands& in) const {
  const SlotId x = in[0];
  return {emit_gather(tape, x, view, spread), [=, *this](Tape& back, SlotId dy) {
            View distinct{.offset = view.offset};
            for (std::size_t i = 0; i < view.sizes.size(); ++i) {
              if (view.strides[i] == 0) continue;
              distinct.sizes.push_back(view.sizes[i]);
              distinct.strides.push_back(view.strides[i]);
            }
            const SlotId sums =
                emit_unbroadcast(back, dy, view.sizes, view.strides, !back.is_tiled(x));
            back.add_gradient(x, emit_scatter(back, sums, distinct, back.elements(x), 0));
          }};
}

Forward Scatter::operator()(Tape& tape, const Operands& in) const {
  const SlotId y = emit_scatter(tape, in[0], view, elements, fill);
  if (y == in[0]) return {y, {}};
  return {y, [=, *this](Tape& back, SlotId dy) {
            back.add_gradient(in[0], emit_gather(back, dy, view, false));
          }};
}

Forward GroupSum::operator()(Tape& tape, const Operands& in) const {
  return {emit_group_sums(tape, "sum", in[0], axis, scale), [=, *this](Tape& back, SlotId dy) {
            emit_gradient(back, in[0], {.name = "sum gradient", .reads = {dy}},
                          [=, *this, copies = back.copies(dy)](const Binding& b, float* dx) {
                            b.launch(kernels::RepeatRows{
                                b[dy], dx, copies(b.samples) * axis.groups * axis.group, axis.group,
                                axis.columns, scale});
                          });
          }};
}

}  // namespace overspill::operators
