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

/// Hands a bias the sum of `dy` over its rows.
void emit_bias_gradient(Tape& tape, SlotId bias, SlotId dy);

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
