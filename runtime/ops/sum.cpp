// `sum` removes the middle axis of [any, group, columns], and `repeat` adds it. Both then multiply
// by `scale`, so each is the other's gradient. `sum_samples` sums over the batch.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

Types infer_sum(const NodeView& n) {
  const Index groups = n.units(0, n.real("scale") == 1 ? kAnyNumbers : kAnyFloats,
                               n.product({n.extent("group"), n.extent("columns")}));
  return {{{groups, n.extent("columns")},
           n.type(0).element == Element::i64 ? Element::i64 : Element::f32,
           n.type(0).scope}};
}

Index sum_workspace(const NodeView& n, Index samples) {
  return groups_workspace(n, (n.type(0).is_per_sample() ? samples : 1) * n.type(0).elements(),
                          n.extent("group"));
}

void run_sum(const Launch& k) {
  const Index group = k.size("group");
  const Index columns = k.size("columns");
  if (k.result().element != Element::i64) return sum_groups(k, group, columns, k.real("scale"));
  const Index count = k.count(k.result());
  const bool adds = k.node.slab.adding > 0;
  Index* sums = adds ? static_cast<Index*>(k.workspace.data) : k.y<Index>();
  k(kernels::ReduceIntegers{k.x<Index>(0), sums, count / columns, group, columns, false});
  if (adds)
    k(kernels::CombineIntegers{kernels::BinaryOp::add, k.y<Index>(), sums, k.y(),
                               kernels::Walk({{count, 1, 1}})});
}

Types infer_repeat(const NodeView& n) {
  static_cast<void>(n.real("scale"));
  return {{{n.units(0, kAnyFloats, n.extent("columns")), n.extent("group"), n.extent("columns")},
           Element::f32,
           n.type(0).scope}};
}

void run_repeat(const Launch& k) {
  k(kernels::RepeatRows{k.from(0), k.to(), k.count(k.result()) / k.size("columns"), k.size("group"),
                        k.size("columns"), k.real("scale")});
}

void sum_or_repeat_gradient(const NodeView& n, Backward& back) {
  back.emit(n.in(0), n.node.op == "sum" ? "repeat" : "sum", {back.gradient(n.out())},
            n.node.attributes);
}

MaybeRegion sum_or_repeat_region(const NodeView& n, const MaybeWish& wish) {
  const bool sums = n.node.op == "sum";
  const Index groups = (sums ? n.result() : n.type(0)).elements() / n.extent("columns");
  return Nest({groups, n.extent("group"), n.extent("columns")},
              {{1, sums ? 1 : 0, 1}, {1, sums ? 0 : 1, 1}}, wish)
      .with([](Attributes& slab, const Shape& sizes, Range /*rows*/) {
        slab["group"] = sizes[1];
        slab["columns"] = sizes[2];
      });
}

Types infer_sum_samples(const NodeView& n) {
  n.require(!n.has(1), "has too many operands");
  static_cast<void>(n.units(0, kSampleFloats));
  return {{n.type(0).shape, Element::f32, Scope::batch, n.type(0).layout}};
}

void sum_samples_gradient(const NodeView& n, Backward& back) {
  back.emit(n.in(0), "gather", {back.gradient(n.out())},
            {{"sizes", Shape{n.result().elements()}},
             {"strides", Shape{1}},
             {"offset", 0},
             {"spread", true}});
}

Index sum_samples_workspace(const NodeView& n, Index samples) {
  return columns_workspace(samples, n.result().elements());
}

void run_sum_samples(const Launch& k) {
  k(kernels::SumColumns{
      k.from(0), k.y(), {k.samples, k.result().elements(), k.scratch()}, k.accumulate()});
}

/// As under autocast, a sum has 32 bits, and a mean follows its input.
Casting sum_casting(const NodeView& n) {
  return {n.real("scale") == 1 ? Casting::Results::wide : Casting::Results::follow};
}

}  // namespace

Index groups_workspace(const NodeView& n, Index elements, Index group) {
  const Index share = n.node.slab.adding > 0 ? n.result().bytes() + 256 : 0;
  return share + kernels::groups_workspace_bytes(elements, group);
}

void sum_groups(const Launch& k, Index group, Index columns, float scale) {
  kernels::Workspace rest = k.workspace;
  const bool adds = k.node.slab.adding > 0;
  const kernels::MutableReals sums = adds ? rest.take(k.result().elements()) : k.to();
  kernels::sum_groups(k.launcher,
                      {k.from(0), sums, k.count(k.type(0)) / columns, group, columns, scale, false},
                      static_cast<float*>(rest.data));
  if (adds) k(kernels::Add{k.to(), sums, k.to(), k.result().elements()});
}

Index columns_workspace(Index rows, Index columns) {
  return kernels::Tree{rows, columns, nullptr}.scratch_bytes(1);
}

ValueId add_unbroadcast(Builder& b, ValueId x, const Shape& sizes, const Shape& strides,
                        Scope scope) {
  // Leading axes are summed with the samples in one tree, if its rows are wide enough to coalesce.
  const bool joins_samples = b.type(x).scope != scope;
  Index outer = 1;
  Index kept = 1;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (strides[i] != 0) {
      kept *= sizes[i];
    } else if (joins_samples && kept == 1 && i + 1 < sizes.size() && strides.back() != 0 &&
               sizes.back() >= 8) {
      outer *= sizes[i];
    } else if (sizes[i] > 1) {
      const Index columns = b.type(x).elements() / outer / kept / sizes[i];
      x = b.add("sum", {x}, {{"group", sizes[i]}, {"columns", columns}, {"scale", 1}});
    }
  }
  return joins_samples
             ? b.add("bias_gradient", {x}, {{"columns", kept}}, {{{kept}, Element::f32, scope}})
             : x;
}

Operators sum_ops() {
  return {{"sum", infer_sum, sum_or_repeat_gradient, run_sum, sum_workspace, sum_casting,
           sum_or_repeat_region},
          {"repeat", infer_repeat, sum_or_repeat_gradient, run_repeat, any_format,
           sum_or_repeat_region},
          {"sum_samples", infer_sum_samples, sum_samples_gradient, run_sum_samples,
           sum_samples_workspace, any_format}};
}

}  // namespace overspill::ops
