// Element-wise nodes as steps of a kernels::Chain, whether there is one or several have been fused.
#pragma once

#include <functional>

#include "ops/operator.hpp"

namespace overspill::ops {

/// A value as an element-wise node reads it.
struct ChainOperand {
  ValueId value = kAbsent;
  /// Rising distances in the node's result. Up to the first the value follows the result, up to the
  /// second it is repeated, and so on. So a bias for [rows, columns] has {columns}.
  Shape turns;

  [[nodiscard]] bool is_dense() const { return turns.empty(); }
  bool operator==(const ChainOperand&) const = default;
};

struct ChainStep {
  std::string function;  ///< Such as "silu", "silu_gradient", "multiply" or "dropout".
  std::vector<ChainOperand> operands;
  double a = 0;  ///< For dropout, the probability.
  double b = 0;  ///< For dropout, the key.
  ValueId result = kAbsent;
};

/// The node as a step, if it is element-wise and works on floats.
std::optional<ChainStep> as_step(const NodeView& n);

/// A `chain` node for steps whose results have `elements` each, if one kernel can run them. A step
/// reads those before it densely.
std::optional<ir::Node> join_steps(std::span<const ChainStep> steps, Index elements,
                                   const std::function<bool(ValueId)>& is_stored);

/// For a node that `as_step` takes.
void run_step(const Launch& k);

/// Refuses an unknown `function`.
kernels::UnaryOp unary_op(const NodeView& n);
kernels::BinaryOp binary_op(const NodeView& n);

}  // namespace overspill::ops
