// The operators that fusion recognises, and those that it makes. Each is defined in the file of
// its layer. Sizes are for one sample.
#pragma once

#include "operators/common.hpp"

namespace overspill::operators {

/// The slope at which an activation changes nothing.
inline constexpr float kNoActivation = 1;

struct Rectifier {
  Index columns;
  float slope;

  Forward operator()(Tape& tape, const Operands& in) const;
};

struct Sum {
  Forward operator()(Tape& tape, const Operands& in) const;
};

struct Linear {
  Weights weights;
  kernels::Range slice;
  Index rows;
  Index inputs;
  float slope = kNoActivation;

  [[nodiscard]] Index outputs() const { return slice.end - slice.begin; }
  Forward operator()(Tape& tape, const Operands& in) const;
};

inline constexpr Index kMostSliceElements = Index{8} << 20U;

/// The rows of a weight's slices. It is cut whatever the budget, so that the budget fixes no sum.
std::vector<kernels::Range> row_slices(Index rows, Index columns);

/// A linear layer on the concatenation of its operands, some of which stand for each of a cloud's
/// points. Those are multiplied once a cloud.
struct BroadcastLinear {
  struct Part {
    Index channels;
    bool per_cloud;
  };

  Linear layer;
  Index clouds;
  std::vector<Part> parts;

  Forward operator()(Tape& tape, const Operands& in) const;
};

struct Convolution {
  Weights weights;
  kernels::ConvShape shape;
  float slope = kNoActivation;

  Forward operator()(Tape& tape, const Operands& in) const;
};

/// Convolution's nodes, for weights from anywhere. If `transposed`, `x` is on the output's side of
/// `shape`.
Forward emit_convolution(Tape& tape, SlotId x, SlotId w, std::optional<SlotId> bias,
                         const kernels::ConvShape& shape, float slope, bool transposed = false);

struct Concat {
  Index rows;

  Forward operator()(Tape& tape, const Operands& in) const;
};

/// Memory as [groups, group, columns], of which the middle axis comes or goes.
struct Axis {
  Index groups = 1;
  Index group = 1;
  Index columns = 1;
};

/// Sums the middle axis of a slot, tiled or shared.
SlotId emit_group_sums(Tape& tape, const char* name, SlotId x, const Axis& a, float scale);

struct Repeat {
  Axis axis;

  Forward operator()(Tape& tape, const Operands& in) const;
};

/// A maximum's values, and where they were found.
struct Picked {
  SlotId values;
  SlotId winners;
};

struct MaxOver {
  Axis axis;

  Forward operator()(Tape& tape, const Operands& in) const;
  /// With `scales`, of x times its channel's scale; see kernels::Extreme.
  Picked pick(Tape& tape, SlotId x, std::optional<SlotId> scales) const;
  Picked add_results(Tape& tape) const;
  [[nodiscard]] kernels::Winners winners(const Binding& b, SlotId slot) const;
  [[nodiscard]] kernels::MaxRowsGradient gradient(const Binding& b, SlotId dy, SlotId won,
                                                  float* dx) const;
};

struct MaxPool {
  Index images;
  kernels::Slide down;
  kernels::Slide across;
  Index channels;

  Forward operator()(Tape& tape, const Operands& in) const;
  Picked pick(Tape& tape, SlotId x, std::optional<SlotId> scales) const;
  [[nodiscard]] kernels::MaxPoolGradient gradient(const Binding& b, SlotId dy, SlotId won,
                                                  float* dx) const;
};

struct NormLayer {
  std::string name;
  std::size_t weight;
  std::size_t bias;
  std::size_t mean;
  std::size_t variance;
  Index rows;
  Index channels;
  float epsilon = 1e-5F;
  float momentum = 0.1F;
};

/// activation(norm(x) + residual). A second operand is the residual.
struct Norm {
  NormLayer layer;
  float slope = kNoActivation;
  std::optional<NormLayer> residual_layer;

  Forward operator()(Tape& tape, const Operands& in) const;
};

/// A maximum of activation(norm(x)), which is applied to the maxima alone.
template <class Maximum>
struct PooledNorm {
  NormLayer layer;
  float slope;
  Maximum maximum;

  Forward operator()(Tape& tape, const Operands& in) const;
};

/// From points and their neighbours.
struct EdgeFeatures {
  kernels::EdgeShape shape;
  bool centre_first = false;

  Forward operator()(Tape& tape, const Operands& in) const;
};

/// From points, the two terms of a linear layer on their edge features; see kernels::EdgeRows.
struct EdgeTerms {
  Weights weights;
  Index inputs;  ///< A point's channels.
  Index outputs;
  bool centre_first;

  Forward operator()(Tape& tape, const Operands& in) const;
};

/// From those terms and the neighbours, that layer's result; then perhaps a norm, an activation
/// after the norm, and the maximum over each point's edges, with which no edge is stored.
struct EdgeConv {
  kernels::EdgeShape shape;
  std::optional<NormLayer> norm;
  float slope = kNoActivation;
  bool takes_maximum = false;

  Forward operator()(Tape& tape, const Operands& in) const;
};

}  // namespace overspill::operators
