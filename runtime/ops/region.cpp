#include "ops/region.hpp"

#include <algorithm>
#include <utility>

namespace overspill::ops {
namespace {

using kernels::Slide;

bool holds(const Values& values, ValueId id) { return std::ranges::count(values, id) > 0; }

/// Gives each operand for each sample the reach of its side.
Region on_two_sides(const NodeView& n, const Values& wide, ValueId mask, const Reach& under_windows,
                    const Reach& by_window) {
  Region region;
  for (const ValueId id : places_of(n.node)) {
    Reach& reach = region.operands.emplace_back();
    if (id == kAbsent || !n.graph.type(id).is_per_sample()) continue;
    reach = holds(wide, id == mask ? n.out() : id) ? under_windows : by_window;
    if (id == mask) reach.kind = Reach::Kind::mask;
  }
  return region;
}

/// Each slab has some of the windows, and reads all that they cover. Or, if the result lies under
/// the windows, it has some strides of that, and reads all the windows that touch them. So no slab
/// adds to a neighbour's rows.
Region along_slide(const NodeView& n, const Values& wide, ValueId mask, const char* key,
                   const Slide& s, Index wide_blocks, Index narrow_blocks) {
  const kernels::Bands bands{
      s, holds(wide, n.out()),
      n.node.op.starts_with("conv2d") && n.graph.hardware != ir::Hardware::cpu};
  const auto inputs = [bands](Range own) { return bands.inputs(own); };
  const auto outputs = [bands](Range own) { return bands.outputs(own); };
  Region region = on_two_sides(n, wide, mask, {Reach::Kind::rows, {wide_blocks, s.input}, inputs},
                               {Reach::Kind::rows, {narrow_blocks, s.output}, outputs});
  region.rows = bands.rows();
  region.narrow = [=](ir::Node& slab, Range own) {
    const Slide part = bands.slide(own);
    slab.attributes[key] = Shape{part.input, part.output, part.size, part.stride, part.padding};
  };
  return region;
}

}  // namespace

Values places_of(const ir::Node& node) {
  Values all = node.inputs;
  all.insert(all.end(), node.outputs.begin(), node.outputs.end());
  return all;
}

Nest::Nest(Shape sizes, const std::vector<Shape>& marks, const MaybeWish& wish)
    : sizes_(std::move(sizes)) {
  if (!wish || marks.at(wish->operand).empty()) return;
  for (blocks_ = wish->cut.blocks; axis_ < sizes_.size(); ++axis_) {
    if (marks[wish->operand][axis_] == 0) continue;
    if (blocks_ % sizes_[axis_] != 0) break;
    blocks_ /= sizes_[axis_];
  }
  if (axis_ == sizes_.size() || sizes_[axis_] % blocks_ != 0) return;
  Region region{sizes_[axis_] / blocks_};
  for (const Shape& own : marks) {
    Reach& reach = region.operands.emplace_back();
    if (own.empty() || own[axis_] == 0) continue;
    reach = {Reach::Kind::rows, {blocks_, region.rows}};
    for (std::size_t a = 0; a < axis_; ++a) reach.cut.blocks *= own[a] != 0 ? sizes_[a] : 1;
  }
  region_ = std::move(region);
}

MaybeRegion Nest::with(std::function<void(Attributes&, const Shape&, Range)> set) const {
  MaybeRegion region = region_;
  if (!region) return region;
  region->narrow = [set = std::move(set), sizes = sizes_, axis = axis_, blocks = blocks_](
                       ir::Node& slab, Range rows) mutable {
    sizes[axis] = blocks * rows.size();
    set(slab.attributes, sizes, rows);
  };
  return region;
}

MaybeRegion by_rows(const NodeView& n, const MaybeWish& wish, Index rows, const Values& whole,
                    ValueId mask) {
  const Values places = places_of(n.node);
  std::vector<Shape> marks;
  for (const ValueId id : places) {
    const bool follows = id != kAbsent && n.graph.type(id).is_per_sample() && !holds(whole, id);
    marks.push_back(follows ? Shape{1} : Shape());
  }
  MaybeRegion region = Nest({rows}, marks, wish).region();
  if (region && mask != kAbsent)
    region->operands[std::ranges::find(places, mask) - places.begin()].kind = Reach::Kind::mask;
  return region;
}

MaybeRegion by_elements(const NodeView& n, const MaybeWish& wish) {
  return by_rows(n, wish, n.type(0).elements());
}

MaybeRegion by_windows(const NodeView& n, const MaybeWish& wish, Index images, const Values& wide,
                       ValueId mask) {
  if (wish && wish->cut.blocks < images) {
    const Index blocks = wish->cut.blocks;
    if (images % blocks != 0) return std::nullopt;
    const Reach alike{Reach::Kind::rows, {blocks, images / blocks}};
    Region region = on_two_sides(n, wide, mask, alike, alike);
    region.rows = alike.cut.rows;
    region.narrow = [=](ir::Node& slab, Range own) {
      slab.attributes["images"] = blocks * own.size();
    };
    return region;
  }
  const bool is_wide = wish && holds(wide, places_of(n.node)[wish->operand]);
  Index wide_blocks = images;
  Index narrow_blocks = images;
  for (const char* key : {"deep", "down", "across"}) {
    if (!n.node.attributes.contains(key)) continue;
    const Shape& v = n.sizes(key, 0);
    const Slide slide{v[0], v[1], v[2], v[3], v[4]};
    const bool is_wished = !wish || wish->cut.blocks == (is_wide ? wide_blocks : narrow_blocks);
    // Wider padding could leave a slab nothing to read.
    if (is_wished && slide.input > 1 && slide.output > 1 && slide.padding < slide.size)
      return along_slide(n, wide, mask, key, slide, wide_blocks, narrow_blocks);
    wide_blocks *= slide.input;
    narrow_blocks *= slide.output;
  }
  return std::nullopt;
}

}  // namespace overspill::ops
