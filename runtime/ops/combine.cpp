// A function of two tensors of floats, or of two of integers, with broadcasting. The attributes
// `first` and `second` have a 0 for each axis of `sizes` that the operand is broadcast along.
#include <algorithm>

#include "ops/chain.hpp"
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

using kernels::BinaryOp;

bool compares(const NodeView& n) {
  return binary_op(n) == BinaryOp::greater || binary_op(n) == BinaryOp::equal;
}

const Shape& marks_of(const NodeView& n, std::size_t input) {
  return n.sizes(input == 0 ? "first" : "second", 0);
}

Types infer_combine(const NodeView& n) {
  const Shape& sizes = walked_sizes(n);
  const bool is_exact = n.type(0).element == Element::i64;
  for (const std::size_t input : {0, 1}) {
    Shape own = marks_of(n, input);
    n.require(own.size() == sizes.size(), "needs a mark for each axis");
    for (std::size_t i = 0; i < own.size(); ++i) own[i] = own[i] != 0 ? sizes[i] : 1;
    n.expect(input, is_exact ? kAnyNumbers ^ kFloats : kAnyFloats, own);
  }
  return {{sizes,
           compares(n) ? Element::boolean
           : is_exact  ? Element::i64
                       : Element::f32,
           std::min(n.type(0).scope, n.type(1).scope)}};
}

/// Fusion knows `add`.
ValueId decompose_combine(const NodeView& n, Builder& b) {
  const bool is_plain = binary_op(n) == BinaryOp::add && n.result().element == Element::f32 &&
                        marks_of(n, 0) == Shape{1} && marks_of(n, 1) == Shape{1} &&
                        n.type(0).is_per_sample() && n.type(1).is_per_sample();
  return is_plain ? b.add("add", {n.in(0), n.in(1)}, {}, {n.result()}) : kAbsent;
}

void run_combine(const Launch& k) {
  if (k.type(0).element != Element::i64) return run_step(k);
  const Shape& sizes = k.sizes("sizes");
  const Shape& first = marks_of(k, 0);
  const Shape& second = marks_of(k, 1);
  std::vector<kernels::Stride> axes(sizes.size() + 1);
  kernels::Walk::Place dense{1, 1};
  for (std::size_t i = sizes.size(); i-- > 0;) {
    axes[i + 1] = {sizes[i], first[i] != 0 ? dense.first : 0, second[i] != 0 ? dense.second : 0};
    if (first[i] != 0) dense.first *= sizes[i];
    if (second[i] != 0) dense.second *= sizes[i];
  }
  axes[0] = {k.copies(k.result()), k.type(0).is_per_sample() ? dense.first : 0,
             k.type(1).is_per_sample() ? dense.second : 0};
  k(kernels::CombineIntegers{binary_op(k), k.x<Index>(0), k.x<Index>(1), k.y(),
                             kernels::Walk(axes)});
}

void combine_gradient(const NodeView& n, Backward& back) {
  const BinaryOp op = binary_op(n);
  const Shape& sizes = n.extents("sizes");
  const ValueId dy = back.gradient(n.out());
  for (const std::size_t own : {0, 1}) {
    if (!back.wants_gradient(n.in(own)) || (own == 1 && op == BinaryOp::keep)) continue;
    ValueId term = dy;
    if (op == BinaryOp::multiply || op == BinaryOp::keep) {
      term = back.add("combine", {dy, n.in(1 - own)},
                      with(n.node.attributes,
                           {{"first", Shape(sizes.size(), 1)}, {"second", marks_of(n, 1 - own)}}));
    }
    term = add_unbroadcast(back, term, sizes, marks_of(n, own), n.type(own).scope);
    if (own == 1 && op == BinaryOp::subtract)
      term = back.add("function", {term}, {{"function", "affine"}, {"a", -1}, {"b", 0}});
    back.add_gradient(n.in(own), term);
  }
}

MaybeRegion combine_region(const NodeView& n, const MaybeWish& wish) {
  const Shape& sizes = n.extents("sizes");
  return Nest(sizes, {marks_of(n, 0), marks_of(n, 1), Shape(sizes.size(), 1)}, wish)
      .with([](Attributes& slab, const Shape& own, Range /*rows*/) { slab["sizes"] = own; });
}

}  // namespace

Operators combine_ops() {
  return {{"combine", infer_combine, decompose_combine, combine_gradient, run_combine, any_format,
           combine_region}};
}

}  // namespace overspill::ops
