// What operator files share. Each file holds an operator's shape rule, nodes, gradient and cost.
#pragma once

#include <optional>
#include <string>

#include "graph/tape.hpp"
#include "overspill/layers.hpp"

namespace overspill::operators {

using graph::Access;
using graph::Binding;
using graph::Forward;
using graph::Layout;
using graph::SlotId;
using graph::Tape;
using graph::TensorType;
using kernels::Index;
using Operands = std::vector<SlotId>;

/// An operator's view of its operand, whose checks name the operator, its place and the shape.
class Operand {
 public:
  /// Checks that `x` holds floats.
  Operand(std::string operation, const Tensor& x);

  [[nodiscard]] const TensorType& type() const { return type_; }
  void require(bool holds, const std::string& need) const;
  /// Checks that the channels are innermost in memory, and the rank unless it is zero.
  [[nodiscard]] TensorType channels_last(std::size_t rank = 0) const;

 private:
  std::string operation_;
  std::string place_;
  TensorType type_;
};

/// The parameters of a linear layer or a convolution.
struct Weights {
  std::size_t weight;
  std::optional<std::size_t> bias;
};

Weights declare_weights(const Tensor& x, const std::string& name, const Shape& shape, bool bias,
                        Init init);

/// The address of a slot that may be absent.
template <class Element = float>
Element* address_or_null(const Binding& b, std::optional<SlotId> slot) {
  return slot ? b.as<Element>(*slot) : nullptr;
}

/// The slots that are present.
Operands present(std::initializer_list<std::optional<SlotId>> slots);

/// Room for an activation's mask over `rows` of a sample. Evaluation needs none.
std::optional<SlotId> add_mask(Tape& tape, Index rows, Index columns);

/// Takes `dy` back through an activation, by its mask.
SlotId emit_activation_gradient(Tape& tape, SlotId mask, SlotId dy, Index columns, float slope);

/// What follows a product in the same task and the same memory: a bias, then an activation.
class Epilogue {
 public:
  /// Adds its operands to `node`, whose result is `y`. A tiled bias has a row for each equal group
  /// of rows, and takes no activation.
  Epilogue(Tape& tape, graph::Node& node, SlotId y, Index columns, std::optional<SlotId> bias,
           float slope);

  void run(const Binding& b) const;
  /// Hands the bias its gradient, and returns the product's.
  SlotId backward(Tape& tape, SlotId dy) const;

 private:
  SlotId y_;
  Index rows_;
  Index columns_;
  std::optional<SlotId> bias_;
  Index rows_per_bias_ = 0;  ///< Zero if one serves all.
  float slope_;
  std::optional<SlotId> mask_;
};

/// [rows, inputs] of `x`, times the transpose of `weight`, with an Epilogue.
Forward emit_product(Tape& tape, SlotId x, SlotId weight, std::optional<SlotId> bias, Index inputs,
                     float slope);

/// Adds a node with one new result, like `of`, and hands that result to `of` as a gradient.
/// `run` takes the binding and the result's address. Does nothing unless `of` wants a gradient.
template <class Run>
void emit_gradient(Tape& tape, SlotId of, graph::Node node, Run run) {
  if (!tape.wants_gradient(of)) return;
  const SlotId gradient = tape.like(of);
  node.writes = {gradient};
  node.run = [=](const Binding& b) { run(b, b[gradient]); };
  tape.emit(std::move(node));
  tape.add_gradient(of, gradient);
}

}  // namespace overspill::operators
