// Copies between slabs, which only the `slabs` pass makes. `join` takes `counts` elements from each
// of the `blocks` of each input, from `firsts` on, and puts them side by side, between zeros if it
// `has_zeros`. A `halo` is the same copy of a slab's edge, so that its neighbour need not wait for
// all of it to be on the device. `fill` is a slab that nothing is scattered to.
#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

void run_join(const Launch& k) {
  const Index blocks = k.size("blocks");
  const Index rows = k.copies(k.result()) * blocks;
  const Index words = k.result().words() / k.result().elements();
  const Index width = k.result().words() / blocks;
  if (k.flag("has_zeros")) k(kernels::Fill{k.to(), rows * width, 0});
  const Shape& firsts = k.extents("firsts", 0);
  const Shape& counts = k.extents("counts");
  Index done = words * k.or_zero("zeros_before");
  for (std::size_t i = 0; i < k.node.inputs.size(); ++i) {
    const Index first = words * firsts[i];
    const Index count = words * counts[i];
    const Index stride = k.type(i).words() / blocks;
    if (k.result().element == Element::u8) {
      k(kernels::CopyBytes{k.x<std::uint8_t>(i) + first, stride, k.y<std::uint8_t>() + done, width,
                           rows, count});
    } else {
      k(kernels::CopyColumns{k.from(i) + first, stride, k.to() + done, width, rows, count});
    }
    done += count;
  }
}

void run_fill(const Launch& k) {
  k(kernels::Fill{k.to(), k.samples * k.result().words(), k.real("fill")});
}

}  // namespace

bool copies_between_slabs(const ir::Node& node) { return node.op == "halo" || node.op == "join"; }

Operators halo_ops() { return {{"halo", run_join}, {"join", run_join}, {"fill", run_fill}}; }

}  // namespace overspill::ops
