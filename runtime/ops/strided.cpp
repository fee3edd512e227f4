// Copies between a dense tensor and a view of another: `gather` and `scatter`. Each is the other's
// gradient. A gather that is `spread` gives each sample a copy of what the batch shares.
#include <algorithm>
#include <utility>

#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

using kernels::Stride;

/// Of a tensor of `elements`.
View read_view(const NodeView& n, Index elements) {
  View view{walked_sizes(n), n.extents("strides", 0), n.extent("offset", 0)};
  n.require(view.strides.size() == view.sizes.size(), "needs a stride for each axis");
  std::vector<std::pair<Index, Index>> axes;
  for (std::size_t i = 0; i < view.sizes.size(); ++i) {
    if (view.strides[i] > 0 && view.sizes[i] > 1) axes.emplace_back(view.strides[i], view.sizes[i]);
  }
  std::sort(axes.begin(), axes.end());
  Index reach = 0;
  for (const auto& [stride, size] : axes) {
    n.require(stride > reach, "takes a view whose windows overlap");
    reach += n.product({stride, size - 1});
  }
  n.require(view.offset + reach < elements, "takes a view past the end of its tensor");
  return view;
}

Attributes as_attributes(const View& view) {
  return {{"sizes", view.sizes}, {"strides", view.strides}, {"offset", view.offset}};
}

bool is_all_of(const View& view, Index elements) {
  return ir::element_count(view.sizes) == elements && view.merged().strides == Shape{1};
}

/// Each axis as `first`, beside the dense tensor as `second`, in words.
std::vector<Stride> beside_dense(const Launch& k, Index words) {
  const Shape& sizes = k.sizes("sizes");
  const Shape& strides = k.sizes("strides", 0);
  std::vector<Stride> axes(sizes.size());
  Index dense = words;
  for (std::size_t i = axes.size(); i-- > 0; dense *= sizes[i])
    axes[i] = {sizes[i], words * strides[i], dense};
  if (words > 1) axes.push_back({words, 1, 1});
  return axes;
}

void rearrange(const Launch& k, kernels::Reals from, kernels::MutableReals to,
               std::vector<Stride> axes) {
  axes.insert(axes.begin(),
              {k.copies(k.result()), k.type(0).is_per_sample() ? k.type(0).words() : 0,
               k.result().words()});
  k(kernels::Rearrange{from, to, kernels::Walk(axes)});
}

Types infer_gather(const NodeView& n) {
  return {{read_view(n, n.units(0, kAnyNumbers)).sizes, n.type(0).element,
           n.flag("spread") ? Scope::sample : n.type(0).scope}};
}

void run_gather(const Launch& k) {
  const Index words = k.result().words() / k.result().elements();
  rearrange(k, k.from(0) + words * k.size("offset", 0), k.to(), beside_dense(k, words));
}

void gather_gradient(const NodeView& n, Backward& back) {
  const View view = read_view(n, n.type(0).elements());
  View distinct{.offset = view.offset};
  for (std::size_t i = 0; i < view.sizes.size(); ++i) {
    if (view.strides[i] == 0) continue;
    distinct.sizes.push_back(view.sizes[i]);
    distinct.strides.push_back(view.strides[i]);
  }
  const ValueId sums =
      add_unbroadcast(back, back.gradient(n.out()), view.sizes, view.strides, n.type(0).scope);
  back.add_gradient(n.in(0), add_scatter(back, sums, distinct, n.type(0).elements()));
}

Types infer_scatter(const NodeView& n) {
  const View view = read_view(n, n.extent("elements"));
  n.require(std::count(view.strides.begin(), view.strides.end(), 0) == 0, "cannot repeat");
  n.expect(0, n.real("fill") == 0 ? kAnyNumbers : kAnyFloats, view.sizes);
  return {{{n.extent("elements")},
           n.type(0).element == Element::i64 ? Element::i64 : Element::f32,
           n.type(0).scope}};
}

ValueId decompose_scatter(const NodeView& n, Builder& /*unused*/) {
  return is_all_of(read_view(n, n.extent("elements")), n.extent("elements")) ? n.in(0) : kAbsent;
}

void run_scatter(const Launch& k) {
  const Index words = k.result().words() / k.result().elements();
  std::vector<Stride> axes = beside_dense(k, words);
  for (Stride& axis : axes) std::swap(axis.first, axis.second);
  std::stable_sort(axes.begin(), axes.end(),
                   [](const Stride& a, const Stride& b) { return a.second > b.second; });
  if (axes.back().second != 1) axes.emplace_back();
  if (k.type(0).elements() < k.result().elements())
    k(kernels::Fill{k.to(), words * k.count(k.result()), k.real("fill")});
  rearrange(k, k.from(0), k.to() + words * k.size("offset", 0), axes);
}

void scatter_gradient(const NodeView& n, Backward& back) {
  back.emit(n.in(0), "gather", {back.gradient(n.out())},
            as_attributes(read_view(n, n.extent("elements"))));
}

MaybeRegion strided_region(const NodeView& n, const MaybeWish& wish) {
  const bool gathers = n.node.op == "gather";
  const Index elements = (gathers ? n.type(0) : n.result()).elements();
  return wish ? view_region(read_view(n, elements), elements, gathers, *wish) : std::nullopt;
}

}  // namespace

const Shape& walked_sizes(const NodeView& n) {
  const Shape& sizes = n.extents("sizes");
  n.require(!sizes.empty() && sizes.size() <= kMostViewAxes, "needs 1 to 5 axes");
  return sizes;
}

View View::of(const Shape& sizes, const Shape& layout) {
  View view{sizes, Shape(sizes.size())};
  Index stride = 1;
  for (std::size_t i = sizes.size(); i-- > 0;) {
    const std::size_t axis = layout.empty() ? i : layout[i];
    view.strides[axis] = std::exchange(stride, stride * sizes[axis]);
  }
  return view;
}

View View::sliced(std::size_t axis, Index first, Index count, Index step) const {
  View view{sizes, strides, offset + first * strides[axis]};
  view.sizes[axis] = count;
  view.strides[axis] *= step;
  return view;
}

View View::merged() const {
  View view{.offset = offset};
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 1) continue;
    if (view.sizes.empty() || view.strides.back() != sizes[i] * strides[i]) {
      view.sizes.push_back(1);
      view.strides.push_back(0);
    }
    view.sizes.back() *= sizes[i];
    view.strides.back() = strides[i];
  }
  return view.sizes.empty() ? View{{1}, {1}, offset} : view;
}

ValueId add_gather(Builder& b, ValueId x, const View& view) {
  return is_all_of(view, b.type(x).elements()) ? x
                                               : b.add("gather", {x}, as_attributes(view.merged()));
}

ValueId add_scatter(Builder& b, ValueId x, const View& view, Index elements) {
  if (is_all_of(view, elements)) return x;
  return b.add("scatter", {x},
               with(as_attributes(view.merged()), {{"elements", elements}, {"fill", 0}}));
}

Operators strided_ops() {
  return {{"gather", infer_gather, gather_gradient, run_gather, any_format, strided_region},
          {"scatter", infer_scatter, decompose_scatter, scatter_gradient, run_scatter, any_format,
           strided_region}};
}

}  // namespace overspill::ops
