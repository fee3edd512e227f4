// Region rules say how a node's work is cut into slabs, and which part of each operand a slab
// needs. They cannot get a result wrong by disagreeing: where one node makes other parts than the
// next needs, the `slabs` pass copies.
#pragma once

#include <functional>
#include <optional>

#include "ops/operator.hpp"

namespace overspill::ops {

using kernels::Range;

/// A tensor's memory as [blocks, rows, any]. A slab has the same run of rows of each block, and is
/// dense. So a channels-last image has one block, and a channels-first one has one for each
/// channel.
struct Cut {
  Index blocks = 1;
  Index rows = 1;
};

/// An operand is already cut in this way, by another node.
struct Wish {
  std::size_t operand = 0;  ///< Counted through the inputs and then the outputs.
  Cut cut;
};
using MaybeWish = std::optional<Wish>;

/// What a slab of a node does with one operand.
struct Reach {
  enum class Kind : std::uint8_t {
    whole,  ///< It reads all of an input. It adds to an output, and those are the node's last.
    rows,
    mask,  ///< An activation's, for those rows. Its bits are packed, so it cannot be cut anew.
  };
  Kind kind = Kind::whole;
  Cut cut;
  /// The operand's rows for some of the node's, if they differ. An input's may overlap, be empty,
  /// or reach past its ends, where it reads zeros. An output's must cover it exactly once.
  std::function<Range(Range)> of;
};

struct Region {
  Index rows = 1;               ///< The node's work can be cut between any two.
  std::vector<Reach> operands;  ///< For the inputs and then the outputs, absent ones included.
  /// Changes a copy of the node, whose operands are the slab's, so that it does these rows.
  std::function<void(ir::Node&, Range)> narrow = [](ir::Node& /*slab*/, Range /*rows*/) {};
};
using MaybeRegion = std::optional<Region>;

/// A dense loop nest, cut along one axis. Each operand has a mark for each axis, which is zero if
/// it does not follow that axis. What it has beyond those axes stays together.
class Nest {
 public:
  /// An operand with no marks is whole.
  Nest(Shape sizes, const std::vector<Shape>& marks, const MaybeWish& wish);

  /// Empty if the wish cannot be met.
  [[nodiscard]] const MaybeRegion& region() const { return region_; }
  [[nodiscard]] std::size_t axis() const { return axis_; }
  /// The axis has so many blocks of rows.
  [[nodiscard]] Index blocks() const { return blocks_; }
  /// The region, whose slabs get their own sizes from `set`.
  [[nodiscard]] MaybeRegion with(std::function<void(Attributes&, const Shape&, Range)> set) const;

 private:
  Shape sizes_;
  std::size_t axis_ = 0;
  Index blocks_ = 1;
  MaybeRegion region_;
};

/// For a node that treats each of `rows` alike. Its operands for each sample have so many rows,
/// except those that are `whole`.
MaybeRegion by_rows(const NodeView& n, const MaybeWish& wish, Index rows, const Values& whole = {},
                    ValueId mask = kAbsent);
/// The rule of an element-wise node that takes its sizes from its operands.
MaybeRegion by_elements(const NodeView& n, const MaybeWish& wish);

/// For a node whose windows slide by the attributes `deep`, `down` and `across`. The operands in
/// `wide` lie under the windows, and the others for each sample have a row for each window. A
/// second output that is a mask belongs to the first.
MaybeRegion by_windows(const NodeView& n, const MaybeWish& wish, Index images, const Values& wide,
                       ValueId mask = kAbsent);

/// The inputs and then the outputs, absent ones included.
Values places_of(const ir::Node& node);

}  // namespace overspill::ops
