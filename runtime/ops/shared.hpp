// What one operator's file offers to others. Each is defined in the file that its comment names.
#pragma once

#include "kernels/trees.hpp"
#include "ops/region.hpp"

namespace overspill::ops {

using kernels::kFloatBytes;

// activation.cpp. A product's third input is its bias, and its second output its activation's mask.

/// `type`, and the mask if the node has an activation.
Types with_mask(const NodeView& n, const Type& type, Index columns);
/// Applies the bias and the activation to a product's result, in place.
void run_epilogue(const Launch& k, Index columns);
/// Hands the bias its gradient, and returns that of the bare product.
ValueId epilogue_gradient(const NodeView& n, Backward& back, Index columns);

// batch_norm.cpp

/// The names of the layers that use the batch's statistics, once for each call. Those
/// that are given their momentum count their calls themselves, and are left out.
std::vector<std::string> measured_norms(const ir::Graph& graph);
/// The layer that a `batch_norm` node is a call of.
std::string norm_name(const NodeView& n);
/// For a sum over `rows` of each sample, `group` at a time, of two numbers for each channel.
Index norm_workspace(const NodeView& n, Index rows, Index group);
/// For a node of moments that has taken over its coefficients: it has their weight and bias as its
/// last inputs, and them as its second output. Otherwise it is empty.
kernels::NormCoefficients joined_coefficients(const Launch& k);
/// From the inputs that hold the coefficients and the gradient's sums.
kernels::NormTotals norm_totals(const Launch& k, std::size_t coefficients, std::size_t sums);
/// The type of a gradient's sums, which stand for the gradient of the coefficients.
Type norm_sums_type(const NodeView& n);

// conv2d.cpp

/// From [input, output, size, stride, padding]. A pooling's last window may hang over the padding.
kernels::Slide read_slide(const NodeView& n, const char* key, bool pools = false);
/// The geometry of one sample, for a node that keeps its channels apart.
kernels::DepthwiseShape read_windows(const NodeView& n, bool pools);

// convert.cpp

kernels::Numbers numbers_of(const Launch& k, std::size_t input);
/// Row numbers counted from `first`, with `beyond` for any that is not among the next `rows`.
ValueId add_indices(Builder& b, ValueId numbers, Index first, Index rows, Index beyond);

// dropout.cpp

kernels::DropoutMask dropout_mask(const Launch& k, Index key, float probability);

// edge_features.cpp

/// Of `samples`, from the attributes `clouds`, `points`, `k` and `channels`.
kernels::EdgeShape edge_shape(const NodeView& n, Index samples = 1);
/// The points whose edges a node works on: all those of `samples`, or a slab's.
Range edge_sources(const NodeView& n, Index samples = 1);
/// Cuts one cloud's edges by the points that they start from. The operands at these places have
/// some for each point, and the others are whole.
MaybeRegion by_sources(const NodeView& n, const MaybeWish& wish,
                       std::initializer_list<std::size_t> places);
/// Adds the two lists over which a gradient gathers: each point's start, and the edges.
Values add_reverse_index(const NodeView& n, Builder& b, ValueId neighbours);

// halo.cpp

bool copies_between_slabs(const ir::Node& node);

// host.cpp

bool is_host_task(const ir::Node& node);

// exchange.cpp
bool is_collective(const ir::Node& node);
/// The room that a tensor takes in a `pack` node's result.
Index packed_elements(const Type& type);

// matmul.cpp

/// For a product of these sizes, whose first operand is the node's.
Index product_workspace(const NodeView& n, const kernels::MatMul& p);

// max.cpp

/// The maxima of [groups, group, columns], and where each was found.
Types maximum_types(Index groups, Index group, Index columns);
kernels::Winners winners_at(const Launch& k, ValueId id);

// strided.cpp

/// With the samples' axis and one more, these fill a kernels::Walk.
inline constexpr std::size_t kMostViewAxes = kernels::Walk::kMostAxes - 2;

/// Some elements of a dense tensor. None is there twice, except along an axis whose stride is zero.
struct View {
  Shape sizes;
  Shape strides;
  Index offset = 0;

  /// All of a tensor. `layout` is as in ir::Type.
  static View of(const Shape& sizes, const Shape& layout = {});
  /// Leaves `count` positions of an axis, from `first` on and `step` apart.
  [[nodiscard]] View sliced(std::size_t axis, Index first, Index count, Index step = 1) const;
  /// The same elements in the fewest axes.
  [[nodiscard]] View merged() const;
};
ValueId add_gather(Builder& b, ValueId x, const View& view);
/// A tensor of `elements` that holds `x` in the view, and zeros elsewhere.
ValueId add_scatter(Builder& b, ValueId x, const View& view, Index elements);
/// The attribute `sizes`, for a kernels::Walk.
const Shape& walked_sizes(const NodeView& n);

// strided_region.cpp

/// For a `gather` from a view of a tensor of `elements`, or else a `scatter` to it.
MaybeRegion view_region(View view, Index elements, bool gathers, const Wish& wish);

// sum.cpp

/// For kernels::sum_groups on so many elements, and for a slab's share of the result.
Index groups_workspace(const NodeView& n, Index elements, Index group);
/// kernels::sum_groups into the node's result, which a later slab adds to.
void sum_groups(const Launch& k, Index group, Index columns, float scale);
/// For a kernels::SumColumns.
Index columns_workspace(Index rows, Index columns);
/// Sums a dense tensor of `sizes` over the axes at which `strides` is zero, and over the samples
/// too if the result is to be of the batch's `scope`.
ValueId add_unbroadcast(Builder& b, ValueId x, const Shape& sizes, const Shape& strides,
                        Scope scope);

}  // namespace overspill::ops
