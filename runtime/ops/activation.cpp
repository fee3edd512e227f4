// ReLU and leaky ReLU, on their own or after a product.
#include <cmath>

#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

using std::uint8_t;

Types infer_relu(const NodeView& n) {
  const Index columns = n.size("columns");
  n.require(n.real("slope") >= 0 && std::isfinite(n.real("slope")), "needs a slope of 0 or more");
  return with_mask(n, {{n.units(0, kSampleFloats, columns), columns}}, columns);
}

void run_relu(const Launch& k) {
  const Index columns = k.size("columns");
  k(kernels::Rectify{k.from(0), nullptr, k.to(), k.y<uint8_t>(1), k.count(k.type(0)) / columns,
                     columns, k.slope()});
}

ValueId through_mask(const NodeView& n, Backward& back, Index columns) {
  const ValueId dy = back.gradient(n.out());
  if (n.out(1) == kAbsent) return dy;
  return back.add("relu_gradient", {n.out(1), dy}, {{"columns", columns}, {"slope", n.slope()}},
                  {n.result()});
}

void relu_gradient(const NodeView& n, Backward& back) {
  back.add_gradient(n.in(0), through_mask(n, back, n.size("columns")));
}

void run_relu_gradient(const Launch& k) {
  const Index columns = k.size("columns");
  k(kernels::RectifyGradient{k.x<uint8_t>(0), k.from(1), k.to(), k.count(k.result()) / columns,
                             columns, k.slope()});
}

/// A bias for each sample has a row for each equal group of the product's rows.
Index rows_per_bias(const Type& product, const Type& bias, Index samples) {
  return product.elements() / bias.elements() * (bias.is_per_sample() ? 1 : samples);
}

Index bias_gradient_workspace(const NodeView& n, Index samples) {
  const Index group = rows_per_bias(n.type(0), n.result(), samples);
  return n.result().is_per_sample() ? groups_workspace(n, samples * n.type(0).elements(), group)
                                    : columns_workspace(group, n.size("columns"));
}

void run_bias_gradient(const Launch& k) {
  const Index columns = k.size("columns");
  const Index rows = k.count(k.type(0)) / columns;
  if (!k.result().is_per_sample())
    return k(kernels::SumColumns{k.from(0), k.y(), {rows, columns, k.scratch()}, k.accumulate()});
  sum_groups(k, rows_per_bias(k.type(0), k.result(), k.samples), columns, 1);
}

MaybeRegion relu_region(const NodeView& n, const MaybeWish& wish) {
  return by_rows(n, wish, n.result().elements() / n.size("columns"), {},
                 n.node.op == "relu" ? n.out(1) : n.in(0));
}

MaybeRegion bias_gradient_region(const NodeView& n, const MaybeWish& wish) {
  const Index rows = n.type(0).elements() / n.size("columns");
  if (!n.result().is_per_sample()) return by_rows(n, wish, rows);
  const Index groups = n.result().elements() / n.size("columns");
  return Nest({groups, rows / groups}, {{1, 1}, {1, 0}}, wish).region();
}

}  // namespace

Types with_mask(const NodeView& n, const Type& type, Index columns) {
  const Index rows = type.elements() / columns;
  if (n.slope() == kNoActivation) return {type};
  return {type, {{kernels::ceil_div(rows, kernels::kMaskRows), columns}, Element::u8}};
}

void run_epilogue(const Launch& k, Index columns) {
  const Index rows = k.count(k.result()) / columns;
  if (k.slope() != kNoActivation) {
    k(kernels::Rectify{k.to(), k.x(2), k.to(), k.y<uint8_t>(1), rows, columns, k.slope()});
  } else if (k.has(2)) {
    k(kernels::AddBias{k.x(2), k.to(), rows, rows_per_bias(k.result(), k.type(2), k.samples),
                       columns});
  }
}

ValueId epilogue_gradient(const NodeView& n, Backward& back, Index columns) {
  const ValueId dy = through_mask(n, back, columns);
  back.emit(n.in(2), "bias_gradient", {dy}, {{"columns", columns}});
  return dy;
}

Operators activation_ops() {
  return {{"relu", infer_relu, relu_gradient, run_relu, OptionalMask(), any_format, relu_region},
          {"relu_gradient", run_relu_gradient, any_format, relu_region},
          {"bias_gradient", run_bias_gradient, bias_gradient_workspace, any_format,
           bias_gradient_region}};
}

}  // namespace overspill::ops
