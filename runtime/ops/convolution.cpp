// Convolution of any rank, with groups, dilation and a padding for each side, transposed or not. It
// has no kernel. Each rewrite takes away one thing that `conv2d` lacks, and leaves a simpler
// convolution for the next round.
//
// The input is [images, size..., inputs]. The weight is [outputs, kernel..., inputs / groups], or
// if transposed [inputs, kernel..., outputs / groups].
#include <algorithm>
#include <utility>

#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

Shape framed(Index first, Shape middle, Index last) {
  middle.insert(middle.begin(), first);
  middle.push_back(last);
  return middle;
}

bool all_are(const Shape& values, Index wanted) { return values == Shape(values.size(), wanted); }

struct Convolution {
  explicit Convolution(const NodeView& n)
      : x(n.in(0)),
        weight(n.in(1)),
        bias(n.in(2)),
        size(n.sizes("size")),
        kernel(n.sizes("kernel")),
        stride(n.sizes("stride")),
        dilation(n.sizes("dilation")),
        before(n.sizes("padding_before", 0)),
        after(n.sizes("padding_after", n.flag("transposed") ? -ir::kMostElements : 0)),
        inputs(n.size("inputs")),
        outputs(n.size("outputs")),
        groups(n.size("groups")),
        transposed(n.flag("transposed")) {
    for (const Shape* list : {&kernel, &stride, &dilation, &before, &after})
      n.require(!size.empty() && list->size() == size.size(),
                "needs each list to have a number for each axis");
    images = n.units(0, kSampleFloats, n.product(framed(1, size, inputs)));
  }

  [[nodiscard]] std::size_t rank() const { return size.size(); }
  [[nodiscard]] Index span(std::size_t a) const { return dilation[a] * (kernel[a] - 1) + 1; }
  [[nodiscard]] bool is_depthwise() const {
    return groups > 1 && !transposed && groups == inputs && groups == outputs;
  }
  [[nodiscard]] Shape output_size() const {
    Shape result(rank());
    for (std::size_t a = 0; a < rank(); ++a) {
      const Index room = size[a] + before[a] + after[a] - span(a);
      result[a] = transposed ? (size[a] - 1) * stride[a] + span(a) - before[a] - after[a]
                  : room < 0 ? 0
                             : room / stride[a] + 1;
    }
    return result;
  }
  [[nodiscard]] View x_view() const { return View::of(framed(images, size, inputs)); }
  [[nodiscard]] View y_view() const { return View::of(framed(images, output_size(), outputs)); }
  [[nodiscard]] View weight_view() const {
    return View::of(transposed ? framed(inputs, kernel, outputs / groups)
                               : framed(outputs, kernel, inputs / groups));
  }

  ValueId add_to(Builder& b) const {
    return b.add("convolution", {x, weight, bias},
                 {{"size", size},
                  {"kernel", kernel},
                  {"stride", stride},
                  {"dilation", dilation},
                  {"padding_before", before},
                  {"padding_after", after},
                  {"inputs", inputs},
                  {"outputs", outputs},
                  {"groups", groups},
                  {"transposed", transposed}});
  }
  /// The same with the bias added afterwards, to what `compute` gives without it.
  template <class Compute>
  ValueId add_bias_after(Builder& b, const Compute& compute) {
    const ValueId shift = std::exchange(bias, kAbsent);
    const ValueId y = compute();
    if (shift == kAbsent) return y;
    return b.add("combine", {y, shift},
                 {{"function", "add"},
                  {"sizes", Shape{b.type(y).elements() / outputs, outputs}},
                  {"first", Shape{1, 1}},
                  {"second", Shape{0, 1}}});
  }

  ValueId x, weight, bias;
  Shape size, kernel, stride, dilation, before, after;
  Index inputs, outputs, groups;
  bool transposed;
  Index images = 0;
};

Types infer_convolution(const NodeView& n) {
  const Convolution c(n);
  n.require(c.rank() <= 8, "has over 8 axes");
  n.require(c.inputs % c.groups == 0 && c.outputs % c.groups == 0,
            "has channels that its groups do not divide");
  n.expect(1, kWeights,
           c.transposed ? framed(c.inputs, c.kernel, c.outputs / c.groups)
                        : framed(c.outputs, c.kernel, c.inputs / c.groups));
  if (n.has(2)) n.expect(2, kWeights, {c.outputs});
  return {{framed(c.images, c.output_size(), c.outputs)}};
}

/// Writes zeros around the input, and takes them off the padding.
void pad_input(Convolution& c, Builder& b, std::size_t a, Index front, Index back) {
  if (front + back == 0) return;
  const Index length = std::exchange(c.size[a], front + c.size[a] + back);
  c.x = add_scatter(b, c.x, c.x_view().sliced(a + 1, front, length),
                    ir::element_count(c.x_view().sizes));
  c.before[a] -= front;
  c.after[a] -= back;
}

/// The positions that a dilated window can reach make an image of their own, for each phase.
ValueId split_phases(Convolution c, Builder& b) {
  const Shape wanted = c.output_size();
  // Two axes at once take the most that a view can have.
  const std::size_t first =
      std::find_if(c.dilation.begin(), c.dilation.end(), [](Index d) { return d > 1; }) -
      c.dilation.begin();
  const std::size_t end = c.rank() == 2 && c.images == 1 ? 2 : first + 1;
  Shape phases(c.rank(), 1);
  for (std::size_t a = first; a < end; ++a) {
    phases[a] = c.dilation[a];
    const Index length = c.before[a] + c.size[a] + c.after[a];
    pad_input(c, b, a, c.before[a], c.after[a] + (phases[a] - length % phases[a]) % phases[a]);
    c.after[a] = 0;
  }
  // [images, phases..., positions..., channels], of a tensor in which the phases take turns.
  const auto by_phase = [&](const View& whole) {
    View view = whole;
    for (std::size_t a = c.rank(); a-- > 0;)
      view = view.sliced(a + 1, 0, whole.sizes[a + 1] / phases[a], phases[a]);
    view.sizes.insert(view.sizes.begin() + 1, phases.begin(), phases.end());
    view.strides.insert(view.strides.begin() + 1, whole.strides.begin() + 1,
                        whole.strides.end() - 1);
    return view;
  };
  Convolution dense = c;
  dense.x = add_gather(b, c.x, by_phase(c.x_view()));
  for (std::size_t a = first; a < end; ++a) {
    dense.size[a] /= phases[a];
    dense.dilation[a] = dense.stride[a] = 1;
  }
  Shape joined = dense.output_size();
  for (std::size_t a = first; a < end; ++a) joined[a] *= phases[a];
  View all = View::of(framed(c.images, joined, c.outputs));
  const ValueId y = add_scatter(b, dense.add_to(b), by_phase(all), ir::element_count(all.sizes));
  for (std::size_t a = first; a < end; ++a) all = all.sliced(a + 1, 0, wanted[a], c.stride[a]);
  return add_gather(b, y, all);
}

/// Zeros between the weight's taps.
ValueId dilate_weight(Convolution c, Builder& b, std::size_t a) {
  const Index taps = std::exchange(c.kernel[a], c.span(a));
  c.weight = add_scatter(b, c.weight,
                         c.weight_view().sliced(a + 1, 0, taps, std::exchange(c.dilation[a], 1)),
                         ir::element_count(c.weight_view().sizes));
  return c.add_to(b);
}

/// A transposed convolution without padding on an axis, cut or filled to its size afterwards.
ValueId crop_output(Convolution c, Builder& b, std::size_t a) {
  const Index wanted = c.output_size()[a];
  const Index front = std::exchange(c.before[a], 0);
  const Index back = std::exchange(c.after[a], 0);
  return c.add_bias_after(b, [&] {
    const ValueId whole = c.add_to(b);
    const Index length = c.output_size()[a];
    c.after[a] = std::min<Index>(back, 0);
    const View room = c.y_view();
    return add_gather(
        b, add_scatter(b, whole, room.sliced(a + 1, 0, length), ir::element_count(room.sizes)),
        room.sliced(a + 1, front, wanted));
  });
}

void drop_first_axis(Convolution& c) {
  for (Shape* list : {&c.size, &c.kernel, &c.stride, &c.dilation, &c.before, &c.after})
    list->erase(list->begin());
}

/// A sum, over the taps of the first axis, of convolutions on the other axes. That axis has no
/// padding.
ValueId peel_axis(Convolution c, Builder& b) {
  return c.add_bias_after(b, [&] {
    Convolution slab = c;
    drop_first_axis(slab);
    ValueId sum = kAbsent;
    for (Index tap = 0; tap < c.kernel[0]; ++tap) {
      const Index first = tap * c.dilation[0];
      slab.weight = add_gather(b, c.weight, c.weight_view().sliced(1, tap, 1));
      if (!c.transposed)
        slab.x = add_gather(b, c.x, c.x_view().sliced(1, first, c.output_size()[0], c.stride[0]));
      ValueId y = slab.add_to(b);
      if (c.transposed)
        y = add_scatter(b, y, c.y_view().sliced(1, first, c.size[0], c.stride[0]),
                        ir::element_count(c.y_view().sizes));
      sum = sum == kAbsent ? y : b.add("add", {sum, y});
    }
    return sum;
  });
}

/// On one to three axes, with nothing left that the kernels lack.
ValueId to_kernel(Convolution c, Builder& b) {
  const Shape result = c.output_size();
  const auto slide = [&](std::size_t a) {
    return Shape{(c.transposed ? result : c.size)[a], (c.transposed ? c.size : result)[a],
                 c.kernel[a], c.stride[a], c.before[a]};
  };
  Attributes slides{{"down", c.rank() > 1 ? slide(c.rank() - 2) : Shape{1, 1, 1, 1, 0}},
                    {"across", slide(c.rank() - 1)}};
  if (c.rank() == 3) slides["deep"] = slide(0);
  if (c.is_depthwise()) {
    return c.add_bias_after(b, [&] {
      const ValueId by_tap =
          add_gather(b, c.weight, View::of({ir::element_count(c.kernel), c.inputs}, {1, 0}));
      return b.add("depthwise", {c.x, by_tap},
                   with(slides, {{"images", c.images}, {"channels", c.inputs}}));
    });
  }
  if (c.groups == 1 && !c.transposed && all_are(c.kernel, 1) && all_are(c.stride, 1) &&
      all_are(c.before, 0))
    return b.add("linear", {c.x, c.weight, c.bias}, {{"inputs", c.inputs}, {"outputs", c.outputs}});
  if (c.transposed) std::swap(c.inputs, c.outputs);
  Attributes attributes =
      with(slides, {{"inputs", c.inputs}, {"outputs", c.outputs}, {"transposed", c.transposed}});
  if (c.groups > 1) attributes["groups"] = c.groups;
  return b.add("conv2d", {c.x, c.weight, c.bias}, std::move(attributes));
}

ValueId decompose_convolution(const NodeView& n, Builder& b) {
  Convolution c(n);
  if (c.rank() > 2 && c.kernel[0] * c.stride[0] == 1 && c.before[0] == 0 && c.after[0] == 0) {
    drop_first_axis(c);  // Its positions are just more images.
    return c.add_to(b);
  }
  if (c.rank() > (c.is_depthwise() ? 2 : 3)) {
    if (!c.transposed) pad_input(c, b, 0, c.before[0], c.after[0]);
    return c.before[0] != 0 || c.after[0] != 0 ? crop_output(c, b, 0) : peel_axis(c, b);
  }
  if (!c.transposed && !all_are(c.dilation, 1)) return split_phases(c, b);
  for (std::size_t a = 0; a < c.rank(); ++a) {
    const Index even = std::min(c.before[a], c.after[a]);
    if (!c.transposed) pad_input(c, b, a, c.before[a] - even, c.after[a] - even);
    if (c.dilation[a] > 1) return dilate_weight(c, b, a);
    // The kernel can add less than a stride at the end.
    if (c.before[a] < c.after[a] || c.before[a] - c.after[a] >= c.stride[a])
      return crop_output(c, b, a);
  }
  return to_kernel(c, b);
}

}  // namespace

Operators convolution_ops() { return {{"convolution", infer_convolution, decompose_convolution}}; }

}  // namespace overspill::ops
