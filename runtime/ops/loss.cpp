// Each loss gives its gradient by its first input, and then the batch's loss.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

void sum_losses(const Launch& k, float* terms, Index count, float* scratch) {
  k(kernels::SumColumns{terms, k.y(1), {count, 1, scratch}, k.accumulate()});
}

Index cross_entropy_workspace(const NodeView& n, Index samples) {
  const Index rows = samples * n.type(1).elements();
  return rows * kFloatBytes + columns_workspace(rows, 1);
}

/// From the logits, the labels, and perhaps a weight for each class.
void run_cross_entropy(const Launch& k) {
  const Index rows = k.count(k.type(1));
  k(kernels::CrossEntropy{k.x(0), k.x<std::int32_t>(1), k.scratch(), k.y(0), rows,
                          k.size("classes"), static_cast<float>(k.step.label_smoothing),
                          static_cast<float>(k.step.inverse_label_weight), k.x(2)});
  sum_losses(k, k.scratch(), rows, k.scratch() + rows);
}

Index total_loss_workspace(const NodeView& n, Index samples) {
  return columns_workspace(samples * n.type(0).elements(), 1);
}

/// For a model that computes each sample's loss itself.
void run_total_loss(const Launch& k) {
  k(kernels::Fill{k.y(0), k.count(k.type(0)), 1});
  sum_losses(k, k.x(0), k.count(k.type(0)), k.scratch());
}

/// Multiplies a loss's gradient, so that small ones do not vanish in fp16.
void run_scale_loss(const Launch& k) {
  k(kernels::RepeatRows{k.from(0), k.to(), 1, 1, k.count(k.result()),
                        static_cast<float>(k.step.loss_scale)});
}

MaybeRegion cross_entropy_region(const NodeView& n, const MaybeWish& wish) {
  return by_rows(n, wish, n.type(1).elements());
}

}  // namespace

Operators loss_ops() {
  return {{"cross_entropy", run_cross_entropy, cross_entropy_workspace, cross_entropy_region},
          {"total_loss", run_total_loss, total_loss_workspace, by_elements},
          {"scale_loss", run_scale_loss, any_format, by_elements}};
}

}  // namespace overspill::ops
