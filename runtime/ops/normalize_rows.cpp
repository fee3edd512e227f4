// Softmax, its logarithm, or the standardisation of a layer norm, over each row of `columns`.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

kernels::RowNorm row_norm(const NodeView& n) {
  return static_cast<kernels::RowNorm>(
      n.choice("function", {"softmax", "log_softmax", "standardize"}));
}

Types infer_normalize_rows(const NodeView& n) {
  const Index rows = n.units(0, kAnyFloats, n.size("columns"));
  n.require(n.real("epsilon") >= 0, "needs no negative epsilon");
  Types types{{{rows, n.size("columns")}, Element::f32, n.type(0).scope}};
  if (row_norm(n) == kernels::RowNorm::standardize)
    types.push_back(types[0].reshaped({rows}));  // Each row's scale.
  return types;
}

void run_normalize_rows(const Launch& k) {
  k(kernels::NormalizeRows{row_norm(k), k.from(0), k.to(), k.y(1),
                           k.count(k.result()) / k.size("columns"), k.size("columns"),
                           k.real("epsilon")});
}

void normalize_rows_gradient(const NodeView& n, Backward& back) {
  back.emit(n.in(0), "normalize_rows_gradient", {back.gradient(n.out()), n.out(0), n.out(1)},
            n.node.attributes);
}

void run_normalize_rows_gradient(const Launch& k) {
  k(kernels::NormalizeRowsGradient{row_norm(k), k.from(1), k.x(2), k.from(0), k.to(),
                                   k.count(k.result()) / k.size("columns"), k.size("columns")});
}

/// The scales stay floats, and as under autocast so does a softmax.
Casting rows_casting(const NodeView& n) {
  const bool follows = row_norm(n) == kernels::RowNorm::standardize && n.result().is_per_sample();
  return {follows ? Casting::Results::follow : Casting::Results::wide, {n.out(1), n.in(2)}, true};
}

MaybeRegion rows_region(const NodeView& n, const MaybeWish& wish) {
  return by_rows(n, wish, n.result().elements() / n.size("columns"));
}

}  // namespace

Operators normalize_rows_ops() {
  return {{"normalize_rows", infer_normalize_rows, normalize_rows_gradient, run_normalize_rows,
           rows_casting, rows_region},
          {"normalize_rows_gradient", run_normalize_rows_gradient, rows_casting, rows_region}};
}

}  // namespace overspill::ops
