// The general operators that imported models are made of. They see tensors as plain memory, and
// sizes are for one sample. An operand is tiled unless it is said that it may be shared.
#pragma once

#include "operators/fusable.hpp"

namespace overspill::operators {

/// With the samples' axis and one more for a scatter, these fill a kernels::Walk.
inline constexpr std::size_t kMostViewAxes = kernels::Walk::kMostAxes - 2;

/// Some elements of a tensor. None is there twice, except along an axis whose stride is zero.
struct View {
  Shape sizes;
  Shape strides;
  Index offset = 0;
};

/// A view's elements, densely. The operand may be shared, and so is then the result unless it is
/// `spread`, which gives each sample a copy.
struct Gather {
  View view;
  bool spread = false;

  Forward operator()(Tape& tape, const Operands& in) const;
};

/// Puts its operand, which may be shared, into a view of a tensor that is otherwise `fill`.
struct Scatter {
  View view;
  Index elements;
  float fill = 0;

  Forward operator()(Tape& tape, const Operands& in) const;
};

/// Sums a dense tensor of `sizes` over the axes at which `strides` is zero, and over the samples
/// too if it is tiled and the result is to be `shared`.
SlotId emit_unbroadcast(Tape& tape, SlotId x, const Shape& sizes, const Shape& strides,
                        bool shared);

/// The operand may be shared.
struct Mapping {
  kernels::Function function;
  bool passes_gradient = true;

  Forward operator()(Tape& tape, const Operands& in) const;
};

/// Of two operands, either of which may be shared. Each is dense but for its strides of zero.
struct Combination {
  kernels::Pairing function;
  Shape sizes;
  Shape first_strides;
  Shape second_strides;

  Forward operator()(Tape& tape, const Operands& in) const;
};

/// The operand may be shared.
struct GroupSum {
  Axis axis;
  float scale;

  Forward operator()(Tape& tape, const Operands& in) const;
};

/// The operand may be shared.
struct RowNormalization {
  kernels::RowNorm kind;
  Index columns;
  float epsilon;

  Forward operator()(Tape& tape, const Operands& in) const;
};

/// `batch` products of [m, k] and [k, n]. A transposed operand is stored the other way.
struct BatchedProduct {
  Index batch;
  Index m;
  Index n;
  Index k;
  bool transpose_first;
  bool transpose_second;

  Forward operator()(Tape& tape, const Operands& in) const;
};

/// From images and shared weights.
struct DepthwiseConvolution {
  kernels::DepthwiseShape shape;

  Forward operator()(Tape& tape, const Operands& in) const;
};

/// From a tensor and two shared tables for kernels::MixRows: the map's, and its transpose's.
struct Resampling {
  Axis axis;
  Index outputs;

  Forward operator()(Tape& tape, const Operands& in) const;
};

/// From a table, which may be shared, and row numbers. The table's rows are numbered from `first`,
/// and other numbers give zeros.
struct RowLookup {
  Index columns;
  Index first;
  Index skipped_row;  ///< It gets no gradient. Negative for none.

  Forward operator()(Tape& tape, const Operands& in) const;
};

SlotId emit_floats(Tape& tape, SlotId integers);
/// See kernels::ToIndices.
SlotId emit_indices(Tape& tape, SlotId numbers, Index first, Index rows, Index beyond);

/// One direction of one layer. It takes the inputs' share of the gates, [sequences, steps, gates];
/// the shared hidden weights and bias; and the first hidden state, then an LSTM's first cell state.
/// It gives [sequences, steps, width], with an LSTM's last cell state as one more step.
struct Recurrence {
  bool is_lstm;
  bool reversed;
  Index sequences;
  Index steps;
  Index width;

  Forward operator()(Tape& tape, const Operands& in) const;
};

/// From the log-probabilities and targets of kernels::Ctc, a sample's loss.
struct CtcLoss {
  Index steps;
  Index classes;
  Index blank;

  Forward operator()(Tape& tape, const Operands& in) const;
};

}  // namespace overspill::operators
