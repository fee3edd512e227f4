// [rows, inputs] times the transpose of a weight of [outputs, inputs], with a bias and an
// activation.
#include <array>

#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

using kernels::MatMul;

Types infer_linear(const NodeView& n) {
  const Index outputs = n.size("outputs");
  const Index rows = n.units(0, kSampleFloats, n.size("inputs"));
  n.expect(1, kWeights, {outputs, n.size("inputs")});
  if (n.has(2) && n.type(2).is_per_sample()) {  // A row for each equal group of rows.
    n.require(rows % n.units(2, kSampleFloats, outputs) == 0 && n.slope() == kNoActivation,
              "has a bad bias");
  } else if (n.has(2)) {
    n.expect(2, kWeights, {outputs});
  }
  return with_mask(n, {{rows, outputs}}, outputs);
}

/// The product of the node's first two inputs, for the forward pass or either gradient.
MatMul product_of(const NodeView& n, Index samples) {
  const Index inputs = n.size("inputs");
  const Index outputs = n.size("outputs");
  const Index rows = samples * n.type(0).elements() / (n.node.op == "linear" ? inputs : outputs);
  if (n.node.op == "linear") return {.transpose_b = true, .m = rows, .n = outputs, .k = inputs};
  if (n.node.op == "linear_input_gradient") return {.m = rows, .n = inputs, .k = outputs};
  return {.transpose_a = true, .m = outputs, .n = inputs, .k = rows};
}

Index linear_workspace(const NodeView& n, Index samples) {
  const MatMul p = product_of(n, samples);
  return product_workspace(n, p);
}

Cost linear_cost(const NodeView& n) {
  const MatMul p = product_of(n, 1);
  return {2.0 * static_cast<double>(p.m * p.n) * static_cast<double>(p.k), 0, true};
}

void run_product(const Launch& k) {
  const MatMul p = product_of(k, k.samples);
  k(MatMul{k.from(0), p.transpose_a, k.from(1), p.transpose_b, k.to(), p.m, p.n, p.k,
           p.transpose_a && k.accumulate(), k.workspace});
}

void run_linear(const Launch& k) {
  run_product(k);
  run_epilogue(k, k.size("outputs"));
}

void linear_gradient(const NodeView& n, Backward& back) {
  const ValueId dy = epilogue_gradient(n, back, n.size("outputs"));
  back.emit(n.in(1), "linear_weight_gradient", {dy, n.in(0)}, n.node.attributes);
  back.emit(n.in(0), "linear_input_gradient", {dy, n.in(1)}, n.node.attributes);
}

MaybeRegion linear_region(const NodeView& n, const MaybeWish& wish) {
  const Index rows = n.type(0).elements() / n.size(n.node.op == "linear" ? "inputs" : "outputs");
  if (!n.has(2) || !n.type(2).is_per_sample()) return by_rows(n, wish, rows, {}, n.out(1));
  const Index groups = n.type(2).elements() / n.size("outputs");
  return Nest({groups, rows / groups}, {{1, 1}, {}, {1, 0}, {1, 1}}, wish).region();
}

/// Deals bands of a weight's columns out to two weights, as `sides` says, or gathers them again.
void move_bands(const Launch& k, float* whole, std::array<float*, 2> halves, bool to_whole) {
  const Shape& widths = k.sizes("widths");
  const Shape& sides = k.sizes("sides", 0);
  std::array<Index, 2> strides{};
  for (std::size_t i = 0; i < widths.size(); ++i) strides.at(sides[i]) += widths[i];
  const Index stride = strides[0] + strides[1];
  for (std::size_t i = 0; i < widths.size(); whole += widths[i++]) {
    float*& half = halves.at(sides[i]);
    k(to_whole ? kernels::CopyColumns{half, strides[sides[i]], whole, stride, k.size("outputs"),
                                      widths[i]}
               : kernels::CopyColumns{whole, stride, half, strides[sides[i]], k.size("outputs"),
                                      widths[i]});
    half += widths[i];
  }
}

void run_split_weight(const Launch& k) { move_bands(k, k.x(0), {k.y(0), k.y(1)}, false); }
void run_join_weight(const Launch& k) { move_bands(k, k.y(), {k.x(0), k.x(1)}, true); }

void split_weight_gradient(const NodeView& n, Backward& back) {
  back.emit(n.in(0), "join_weight", {back.gradient(n.out(0)), back.gradient(n.out(1))},
            n.node.attributes);
}

}  // namespace

Operators linear_ops() {
  return {{"linear", infer_linear, linear_gradient, run_linear, linear_workspace, linear_cost,
           OptionalMask(), product_format, linear_region},
          {"linear_weight_gradient", run_product, linear_workspace, linear_cost, product_format,
           linear_region},
          {"linear_input_gradient", run_product, linear_workspace, linear_cost, product_format,
           linear_region},
          {"split_weight", split_weight_gradient, run_split_weight},
          {"join_weight", run_join_weight}};
}

}  // namespace overspill::ops
