// Adaptive average pooling. The attributes `from` and `to` are [images, height, width, channels].
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

Types infer_mean_pool(const NodeView& n) {
  const Shape& from = n.sizes("from");
  const Shape& to = n.sizes("to");
  n.require(from.size() == 4 && to.size() == 4 && from[0] == to[0] && from[3] == to[3],
            "can change only the height and the width");
  n.expect(0, kSampleFloats, from);
  return {{to}};
}

template <class Kernel>
void run_bins(const Launch& k) {
  const Shape& from = k.sizes("from");
  const Shape& to = k.sizes("to");
  k(Kernel{k.from(0), k.to(), k.samples * from[0], {from[1], to[1]}, {from[2], to[2]}, from[3]});
}

void mean_pool_gradient(const NodeView& n, Backward& back) {
  back.emit(n.in(0), "mean_pool_gradient", {back.gradient(n.out())}, n.node.attributes);
}

/// Global pooling is a sum, which slabs can share.
bool mean_pool_stages(const NodeView& n, Builder& b) {
  const Shape& from = n.sizes("from");
  if (n.sizes("to")[1] * n.sizes("to")[2] > 1) return false;
  const Index group = from[1] * from[2];
  b.add_maker(n.node.op == "mean_pool" ? "sum" : "repeat", n.node.inputs,
              {{"group", group}, {"columns", from[3]}, {"scale", 1 / static_cast<double>(group)}},
              n.node.outputs);
  return true;
}

}  // namespace

Operators mean_pool_ops() {
  return {{"mean_pool", infer_mean_pool, mean_pool_gradient, run_bins<kernels::AdaptiveMeanPool>,
           any_format, mean_pool_stages},
          {"mean_pool_gradient", run_bins<kernels::AdaptiveMeanPoolGradient>, any_format,
           mean_pool_stages}};
}

}  // namespace overspill::ops
