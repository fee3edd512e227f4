// The mask is a hash of the seed, the step, the node's `key`, the sample and the element's place in
// [images, channels, positions], so it repeats when it is recomputed. Memory is channels-last.
// `random` gives uniform numbers in the same way, for each sample or, if `shared`, for the batch.
#include <algorithm>

#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

Types infer_dropout(const NodeView& n) {
  n.require(n.real("probability") >= 0 && n.real("probability") < 1,
            "needs a probability of at least 0 and below 1");
  static_cast<void>(
      n.size("key", 0) +
      n.units(0, kSampleFloats, n.product({n.size("positions"), n.extent("channels")})));
  return {{n.type(0).shape, Element::f32, Scope::sample, n.type(0).layout}};
}

void run_dropout(const Launch& k) {
  const Index columns = k.size("channels");
  const Index blocks = std::max<Index>(k.or_zero("blocks"), 1);  // Only a slab has several.
  const Index rows = k.result().elements() / blocks / columns;
  kernels::DropoutMask mask = dropout_mask(k, k.size("key", 0), k.real("probability"));
  for (Index block = 0; block < blocks; ++block) {
    const Index start = block * rows * columns;
    k(kernels::Dropout{k.from(0) + start, k.to() + start, k.samples * rows, columns, rows,
                       k.size("positions"), mask});
    mask.first_index += static_cast<std::uint32_t>(k.or_zero("block_elements"));
  }
}

/// Slabs have any run of a flat tensor's blocks, or some positions of each image.
MaybeRegion dropout_region(const NodeView& n, const MaybeWish& wish) {
  const Index positions = n.size("positions");
  const bool is_flat = positions == 1;
  MaybeRegion region =
      by_rows(n, wish, n.result().elements() / (is_flat ? 1 : n.extent("channels")));
  if (!region || (!is_flat && region->rows != positions)) return std::nullopt;
  const Index blocks = region->operands[0].cut.blocks;
  region->narrow = [=, elements = n.result().elements()](ir::Node& slab, Range rows) {
    slab.attributes.insert(
        {{"blocks", blocks}, {"block_elements", elements / blocks}, {"first_index", rows.begin}});
    if (is_flat) slab.attributes["channels"] = rows.size();
  };
  return region;
}

void dropout_gradient(const NodeView& n, Backward& back) {
  back.emit(n.in(0), "dropout", {back.gradient(n.out())}, n.node.attributes);
}

Types infer_random(const NodeView& n) {
  n.require(n.node.inputs.empty() && n.size("key", 0) >= 0, "has too many operands");
  return {{{n.size("elements")}, Element::f32, n.flag("shared") ? Scope::batch : Scope::sample}};
}

void run_random(const Launch& k) {
  const kernels::DropoutMask mask = dropout_mask(k, k.size("key", 0), 0);
  k(kernels::Uniform{k.y(), k.copies(k.result()), k.result().elements(), mask.first_sample,
                     mask.key});
}

}  // namespace

kernels::DropoutMask dropout_mask(const Launch& k, Index key, float probability) {
  return {k.step.share.first_sample + k.first_sample,
          kernels::derive_key(kernels::derive_key(k.step.seed, k.step.number), key), probability,
          static_cast<std::uint32_t>(k.or_zero("first_index"))};
}

Operators dropout_ops() {
  return {{"dropout", infer_dropout, dropout_gradient, run_dropout, any_format, dropout_region},
          {"random", infer_random, run_random}};
}

}  // namespace overspill::ops
