// The region rule of `gather` and `scatter`: transposing, padding, cropping and slicing. Slabs have
// some positions of one of the view's axes. In the viewed tensor, the axes with greater strides
// then choose a block, and those with lesser ones stay within a row.
#include <algorithm>
#include <numeric>

#include "ops/shared.hpp"

namespace overspill::ops {
namespace {

/// The axis that is cut, and the size of the viewed tensor's blocks.
struct Along {
  std::size_t axis = 0;
  Index block = 0;
};

/// Makes two axes of one, the outer with `blocks` positions. Returns the inner.
std::size_t split_axis(View& view, std::size_t axis, Index blocks) {
  if (blocks == 1) return axis;
  const auto place = static_cast<std::ptrdiff_t>(axis);
  view.sizes[axis] /= blocks;
  view.strides.insert(view.strides.begin() + place, view.strides[axis] * view.sizes[axis]);
  view.sizes.insert(view.sizes.begin() + place, blocks);
  return axis + 1;
}

std::optional<Along> following_dense(View& view, Index elements, Index blocks) {
  const Nest nest(view.sizes, {Shape(view.sizes.size(), 1)}, Wish{0, {blocks}});
  if (!nest.region()) return std::nullopt;
  Along along{split_axis(view, nest.axis(), nest.blocks()), elements};
  for (const Index stride : view.strides) {
    if (stride > view.strides[along.axis]) along.block = std::gcd(along.block, stride);
  }
  return along;
}

std::optional<Along> following_viewed(View& view, Index block) {
  std::optional<std::size_t> found;
  for (std::size_t a = 0; a < view.sizes.size(); ++a) {
    const Index stride = view.strides[a];
    if (view.sizes[a] > 1 && stride < block && stride > (found ? view.strides[*found] : 0))
      found = a;
  }
  if (!found) return std::nullopt;
  const Index span = view.sizes[*found] * view.strides[*found];
  const bool crosses_blocks = span % block == 0 && block % view.strides[*found] == 0;
  return Along{split_axis(view, *found, crosses_blocks ? span / block : 1), block};
}

}  // namespace

MaybeRegion view_region(View view, Index elements, bool gathers, const Wish& wish) {
  const std::optional<Along> along = wish.operand == (gathers ? 1 : 0)
                                         ? following_dense(view, elements, wish.cut.blocks)
                                         : following_viewed(view, elements / wish.cut.blocks);
  if (!along || view.sizes.size() > kMostViewAxes) return std::nullopt;
  const std::size_t axis = along->axis;
  const Index block = along->block;
  const Index stride = view.strides[axis];
  const Index count = view.sizes[axis];
  const Index blocks =
      std::accumulate(view.sizes.begin(), view.sizes.begin() + axis, Index{1}, std::multiplies());
  Reach dense{Reach::Kind::rows, {blocks, count}};
  if (stride == 0) {  // Every slab repeats all of the input.
    return Region{count, {{}, dense}, [=](ir::Node& slab, Range own) {
                    slab.attributes["sizes"] = view.sliced(axis, 0, own.size()).sizes;
                    slab.attributes["strides"] = view.strides;
                  }};
  }

  const Index start = view.offset % block;
  Index last_in_row = start % stride;
  for (std::size_t a = 0; a < view.sizes.size(); ++a) {
    if (view.strides[a] < stride) last_in_row += view.strides[a] * (view.sizes[a] - 1);
    if (view.strides[a] > stride && view.strides[a] % block != 0) return std::nullopt;
  }
  const Index first_row = start / stride;
  if (last_in_row >= stride || (first_row + count - 1) * stride + last_in_row >= block)
    return std::nullopt;

  // A gather's rows are the view's, and a scatter's those of its result.
  const Index block_rows = kernels::ceil_div(block, stride);
  const auto in_view = [=](Range own) -> Range {
    if (gathers) return own;
    return {std::clamp<Index>(own.begin - first_row, 0, count),
            std::clamp<Index>(own.end - first_row, 0, count)};
  };
  const auto in_block = [=](Range own) -> Range {
    const Index shift = gathers ? first_row : 0;
    return {(own.begin + shift) * stride, std::min((own.end + shift) * stride, block)};
  };
  const Index unit = std::gcd(block, stride);
  Reach viewed{Reach::Kind::rows, {elements / block, block / unit}};
  if (!gathers && count != block_rows) dense.of = in_view;
  if (unit != stride || (gathers && count != block_rows))
    viewed.of = [=](Range own) {
      return Range{in_block(own).begin / unit, in_block(own).end / unit};
    };
  Region region{gathers ? count : block_rows, {gathers ? viewed : dense, gathers ? dense : viewed}};
  region.narrow = [=](ir::Node& slab, Range own) {
    if (in_view(own).size() == 0) {
      slab.op = "fill";
      return;
    }
    const Range part = in_block(own);
    View piece = view.sliced(axis, in_view(own).begin, in_view(own).size());
    piece.offset = view.offset / block * part.size() + piece.offset % block - part.begin;
    for (Index& other : piece.strides) other = other > stride ? other / block * part.size() : other;
    slab.attributes["sizes"] = piece.sizes;
    slab.attributes["strides"] = piece.strides;
    slab.attributes["offset"] = piece.offset;
    if (!gathers) slab.attributes["elements"] = elements / block * part.size();
  };
  return region;
}

}  // namespace overspill::ops
