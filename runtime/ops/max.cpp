// The maximum along the middle axis of [any, group, columns]. With a second input, which is a
// norm's weight, it is the minimum where that is negative; see kernels::Extreme.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

Types infer_max(const NodeView& n) {
  const Index columns = n.size("columns");
  const Index groups = n.units(0, kSampleFloats | kInt64, n.product({n.size("group"), columns}));
  if (n.has(1)) n.expect(1, kWeights, {columns});
  if (n.type(0).element == Element::i64) return {{{groups, columns}, Element::i64}};
  return maximum_types(groups, n.size("group"), columns);
}

Index max_workspace(const NodeView& n, Index samples) {
  return kernels::groups_workspace_bytes(samples * n.type(0).elements(), n.size("group"));
}

void run_max(const Launch& k) {
  const Index group = k.size("group");
  const Index columns = k.size("columns");
  const Index groups = k.count(k.result()) / columns;
  if (k.result().element == Element::i64)
    return k(kernels::ReduceIntegers{k.x<Index>(0), k.y<Index>(), groups, group, columns, true});
  const kernels::Winners winners = winners_at(k, k.out(1));
  kernels::max_groups(k.launcher,
                      {{k.from(0)},
                       k.x(1),
                       k.to(),
                       winners,
                       groups,
                       group,
                       columns,
                       nullptr,
                       1,
                       static_cast<std::int32_t>(k.or_zero("earlier_rows"))},
                      k.scratch());
}

void max_gradient(const NodeView& n, Backward& back) {
  back.emit(n.in(0), "max_gradient", {back.gradient(n.out()), n.out(1)}, n.node.attributes);
}

/// The winners are the input after `dy`.
kernels::MaxRowsGradient to_winners(const Launch& k, std::size_t dy) {
  return {k.from(dy),
          winners_at(k, k.in(dy + 1)),
          k.to(),
          k.count(k.type(dy)) / k.size("columns"),
          k.size("group"),
          k.size("columns"),
          k.or_zero("earlier_rows")};
}

void run_max_gradient(const Launch& k) { k(to_winners(k, 0)); }

void run_max_norm_gradient(const Launch& k) {
  k(kernels::PooledNormGradient<kernels::MaxRowsGradient>{to_winners(k, 1), k.from(0),
                                                          norm_totals(k, 3, 4)});
}

/// Slabs have some of the groups, or the same rows of each.
MaybeRegion max_region(const NodeView& n, const MaybeWish& wish) {
  if (n.result().element == Element::i64) return std::nullopt;
  const Index group = n.size("group");
  const Index elements = (n.node.op == "max" ? n.type(0) : n.result()).elements();
  std::vector<Shape> marks;
  for (const ValueId id : places_of(n.node)) {
    const Type& type = n.graph.type(id);
    marks.push_back(type.is_per_sample() ? Shape{1, type.elements() == elements ? 1 : 0} : Shape());
  }
  const Nest nest({elements / group / n.size("columns"), group}, marks, wish);
  if (nest.axis() == 0) return nest.region();
  if (nest.blocks() > 1) return std::nullopt;
  return nest.with([](Attributes& slab, const Shape& sizes, Range rows) {
    slab["group"] = sizes[1];
    slab["earlier_rows"] = rows.begin;
  });
}

}  // namespace

Types maximum_types(Index groups, Index group, Index columns) {
  return {{{groups, columns}},
          {{groups, columns}, group > kernels::Winners::kMostInByte ? Element::i32 : Element::u8}};
}

kernels::Winners winners_at(const Launch& k, ValueId id) {
  return {k.address(id), k.graph.type(id).element == Element::i32};
}

Operators max_ops() {
  return {{"max", infer_max, max_gradient, run_max, max_workspace, any_format, max_region},
          {"max_gradient", run_max_gradient, any_format, max_region},
          {"max_norm_gradient", run_max_norm_gradient, any_format, max_region}};
}

}  // namespace overspill::ops
